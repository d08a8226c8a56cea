"""Rendering self-contained HTML pages, in which users' text stays text."""

import math
from functools import cache
from typing import Any

import jinja2


def render(package: str, template: str, **content: Any) -> str:
    """Fill in one of a package's templates, which may extend the shared `page.html`."""
    return _environment(package).get_template(template).render(**content)


@cache
def _environment(package: str) -> jinja2.Environment:
    loaders = [jinja2.PackageLoader(name) for name in (package, "noisewall.io")]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": _number, "percent": _percent, "sqrt": math.sqrt}
    return environment


def _number(value: float | None) -> str:
    if value is None:
        return "\N{EN DASH}"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _percent(value: float | None) -> str:
    return "\N{EN DASH}" if value is None else f"{value:.1%}"
