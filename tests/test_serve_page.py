"""The page, used in a real browser as an analyst would use it."""

import polars as pl
import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from browser import CHROMIUM
from noisewall.privacy.mechanisms.aggregates import PrivateAggregates
from serve_world import MARKUP, quick_steward

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")

SQL = f'SELECT sector, AVG(items) AS "{MARKUP}" FROM data JOIN shops USING (shop) GROUP BY 1'


class Visitor:
    def __init__(self, page):
        self.page, self.requests, self.errors = page, [], []
        self.alert, self.status = page.get_by_role("alert"), page.get_by_role("status")
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("console", lambda message: self.errors.append(message.text))

    def fill(self, label, text):
        self.page.get_by_label(label, exact=True).fill(text)

    def press(self, name, clicks=1):
        self.page.get_by_role("button", name=name, exact=True).click(click_count=clicks)
        expect(self.page.locator("body")).not_to_have_attribute("aria-busy", "true", timeout=60_000)

    def sees(self, text):
        expect(self.page.get_by_text(text).first).to_be_visible()

    def download(self, name):
        with self.page.expect_download() as download:
            self.press(name)
        return download.value.suggested_filename, download.value.path().read_bytes()

    @property
    def rows(self):
        cells = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
        return self.page.eval_on_selector_all("#answer tr", cells)

    def check_accessible(self):
        found = Axe().run(self.page).response["violations"]
        assert not [(own["id"], own["nodes"][0]["html"][:200]) for own in found]
        assert self.page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.fixture
def visitor():
    with sync_playwright() as playwright:
        only_here = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=[only_here])
        yield (own := Visitor(browser.new_page(viewport={"width": 1280, "height": 800})))
        browser.close()
    # The browser reports each refusal, and would also report any breach of the security policy.
    assert all("responded with a status" in error for error in own.errors), own.errors
    assert all(url.startswith(("http://127.0.0.1:", "blob:")) for url in own.requests)


def test_a_whole_visit(visitor, tmp_path, monkeypatch):
    steward, page = quick_steward(tmp_path, monkeypatch, max_rows=2), visitor.page
    token = steward.token(MARKUP, 1e6)
    with steward.serving(token) as client:
        page.goto(str(client.base_url))
        visitor.fill("Your token", "wrong")
        visitor.press("Sign in")
        expect(visitor.alert).to_contain_text("missing or wrong")
        expect(page.get_by_label("Query", exact=True)).to_be_hidden()
        visitor.check_accessible()
        visitor.fill("Your token", f" {token} ")
        visitor.press("Sign in")
        visitor.sees("100% left")

        # A query is put together from the list of columns, and refused.
        visitor.fill("Query", "SELECT ")
        visitor.fill("Find a column", "PAI")
        expect(page.locator("#columns li")).to_have_text(["paidnumber, -10 to 100"])
        visitor.press("paid")
        page.keyboard.type(" FROM data")
        visitor.press("Run and pay")
        expect(visitor.alert).to_contain_text('"paid" would show a single record')
        visitor.fill("Find a column", "")
        visitor.press("Count by shop")
        visitor.press("Preview for free")
        expect(visitor.status).to_contain_text("would cost 1% of your allowance (rho = 10000)")
        assert visitor.rows[1][0] == "count of rows" and steward.spent == 0

        visitor.fill("Query", SQL)
        visitor.fill("Spend", "40")
        page.get_by_text("Limit what one person contributes").click()
        visitor.fill("Rows in all", "20")
        visitor.press("Run and pay", clicks=2)
        expect(visitor.status).to_contain_text("new answer cost 40%")
        first = client.get("/api/history/1").json()
        assert first["privacy"]["max_rows"] == 20
        header, *shown = visitor.rows
        assert header == ["sector", MARKUP, f"likely range of {MARKUP}"]
        assert [(row[0], float(row[1])) for row in shown] == [
            (row["sector"], pytest.approx(row[MARKUP], abs=1e-3)) for row in first["rows"]
        ]
        page.get_by_text("Check a result from the synthetic data").click()
        visitor.press("Check and pay")
        expect(visitor.status).to_contain_text("your stored answer")
        assert [row[-1] for row in visitor.rows] == ["verdict", "holds", "fails"]
        visitor.check_accessible()

        # The server fails after charging for a fresh answer, which is then finished for free.
        visitor.press("Get a fresh answer", clicks=2)
        visitor.sees("It costs 40% of your allowance")
        visitor.press("Cancel")
        assert steward.spent == 4e5
        visitor.press("Get a fresh answer")
        with monkeypatch.context() as patch:
            patch.setattr(PrivateAggregates, "guarantee", lambda _: 1 / 0)
            visitor.press("Pay again", clicks=2)
        expect(visitor.alert).to_contain_text("could not answer")
        page.get_by_text("Finish", exact=True).click()
        expect(visitor.status).to_contain_text("paid for earlier", timeout=60_000)
        visitor.sees("20% left")
        expect(page.get_by_role("heading", name="Answer 2")).to_be_visible()

        visitor.press("Count all rows")
        visitor.press("Preview for free")
        expect(visitor.status).to_contain_text("would refuse")
        visitor.press("Run and pay")
        expect(visitor.alert).to_contain_text("rho = 200000 left")
        expect(page.locator("#result")).to_be_hidden()

    # On another day, and on a phone, the first answer is still there.
    page.set_viewport_size({"width": 360, "height": 700})
    with steward.serving() as client:
        page.goto(str(client.base_url))
        visitor.fill("Your token", token)
        visitor.press("Sign in")
        expect(page.locator("#history li")).to_contain_text(["Answer 2", "Answer 1"])
        visitor.press("Open answer 1")
        assert visitor.rows == [header, *shown]
        name, content = visitor.download("CSV")
        assert name == "answer-1.csv" and pl.read_csv(content).to_dicts() == first["rows"]
        assert pl.read_parquet(visitor.download("Parquet")[1]).to_dicts() == first["rows"]
        visitor.press("Get a fresh answer")
        expect(visitor.alert).to_contain_text("already have a newer answer")
        visitor.check_accessible()
        assert page.evaluate("document.images.length") == 0
        visitor.press("Sign out")
        expect(page.get_by_label("Your token")).to_be_visible()
        expect(page.locator("#history li")).to_have_count(0)
    assert steward.spent == 8e5
