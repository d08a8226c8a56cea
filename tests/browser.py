"""Opening a page in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess

CHROMIUM = (
    shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
)


def in_browser(page, scratch, asked="null"):
    """What a script finds in the rendered page. The page loads nothing, so nothing is blocked."""
    probe = """<script>document.title = JSON.stringify({
        asked: ASKED,
        headings: [...document.querySelectorAll('h1, h2')].map(h => h.innerText),
        scripts: document.scripts.length,
        loaded: performance.getEntriesByType('resource').length,
        overflow: document.documentElement.scrollWidth - innerWidth,
        shapes: [...document.querySelectorAll('svg')].map(svg =>
            [...svg.querySelectorAll('use, image')].filter(s => s.getBBox().width).length),
    })</script></body>"""
    probe = probe.replace("ASKED", asked)
    copy = scratch / "probed.html"
    copy.write_text(page.read_text("utf-8").replace("</body>", probe), "utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom window-size=500,800"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    options = [*(f"--{flag}" for flag in flags.split()), f"--user-data-dir={scratch / 'profile'}"]
    dom = subprocess.run(
        [CHROMIUM, *options, copy.as_uri()], capture_output=True, timeout=90
    ).stdout
    return json.loads(html.unescape(re.search("<title>(.*?)</title>", dom.decode())[1]))
