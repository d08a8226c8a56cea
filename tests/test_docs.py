"""The examples in the docs run, and their links lead somewhere."""

import re
import shlex
import sqlite3
import tomllib
from contextlib import closing
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import formats
import noisewall
from noisewall.releases.estimation import tuning
from publication_world import square, write_features

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "src" / "noisewall"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def test_the_tutorial(tmp_path, monkeypatch, command):
    monkeypatch.setattr("noisewall.starters.demo_deaths._DEATH_RATE", 0.001)
    monkeypatch.chdir(tmp_path)
    for line in "".join(blocks("docs/tutorial.md", "sh")).splitlines():
        assert command(*shlex.split(line)[1:])[0] == 0, line
    for script in blocks("docs/tutorial.md", "python"):
        exec(script)
    assert "spent rho = 1, limit 1, left 0" in command("ledger", "--ledger", "ledger.sqlite")[1]

    excerpt, finished = blocks("docs/tutorial.md", "toml")
    assert excerpt in Path("health/draft.toml").read_text()
    assert finished == Path("health/spec.toml").read_text()
    newborn = pl.read_parquet("public/microdata.parquet").filter(
        pl.col("cause").str.contains("NEW")
    )
    assert set(newborn["age"]) - {None} == {0}


def test_the_example_spec(tmp_path, monkeypatch):
    monkeypatch.setattr("noisewall.starters.demo._SIDE", 26)
    monkeypatch.chdir(tmp_path)
    noisewall.demo("first", inputs="state")
    Path("example.toml").write_text(blocks("docs/spec.md", "toml")[0])
    assert noisewall.release("example.toml", "example").privacy["levels"]["block"]["share"] <= 0.2

    sections = [block for block in blocks("docs/spec.md", "toml") if "causes.csv" not in block]
    (tables,) = (block for block in sections if block.startswith("[tables]"))
    sections.remove(tables)
    finer = "".join(sections).replace("[attributes]", "[attributes]\nhispanic = [false, true]")
    Path("later.toml").write_text(finer)
    assert noisewall.release("later.toml", "later").privacy["consistent_with"]["rho"] == 0.5

    higher = tomllib.loads(sections[0]) | tomllib.loads(tables)
    noisewall.release(higher, "higher")
    assert {path.parent.name for path in Path("higher").glob("tables/*/residence_by_age.*")} == {
        "state",
        "county",
    }


def test_the_demo_of_the_readme(tmp_path, monkeypatch, command):
    monkeypatch.setattr("noisewall.starters.demo._SIDE", 9)
    monkeypatch.chdir(tmp_path)
    assert command(*blocks("README.md", "sh")[0].split("/noisewall ")[1].split())[0] == 0
    assert Path("demo/report.html").exists()
    assert (
        ROOT / re.search('<img src="(.*?)"', (ROOT / "README.md").read_text("utf-8"))[1]
    ).exists()


def test_the_examples_of_publishing(tmp_path, monkeypatch, command):
    monkeypatch.setattr("noisewall.starters.demo._SIDE", 9)
    monkeypatch.setattr("noisewall.starters.demo_deaths._DEATH_RATE", 0.001)
    monkeypatch.chdir(tmp_path)
    for line in "".join(blocks("docs/publishing.md", "sh")).splitlines():
        assert command(*shlex.split(line)[1:])[0] == 0, line
    noisewall.demo("deaths", deaths=True, inputs="health")
    districts = pl.read_csv("health/districts.csv", infer_schema=False)
    districts.with_columns(name="Vale of " + pl.col("district")).write_csv("health/districts.csv")
    spec = Path("health/spec.toml").read_text().partition("[publication]")[0]
    Path("health/worded.toml").write_text(spec + "".join(blocks("docs/publishing.md", "toml")))
    noisewall.export_tables("deaths", "csv", spec="health/worded.toml", tables="by_sex")
    rows = pl.read_csv("csv/tables/district/by_sex.csv")
    assert rows["district_name"][0].startswith("Vale of") and rows["sex_label"][0] == "Women"
    assert "withheld" in rows["flag"]


def test_the_examples_of_boundaries(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shapes, data, grid = map(tomllib.loads, blocks("docs/boundaries.md", "toml"))
    zones = [({"district": "A", "zone": n}, square(-1.7 + n / 10, 53.7, 0.1)) for n in range(3)]
    write_features(tmp_path / "zones.geojson", zones)
    pl.DataFrame({"latitude": [53.75] * 9, "longitude": [-1.55] * 9}).write_csv("calls.csv")
    rest = data | {"name": "calls", "tables": {"total": []}, "privacy": {"rho": 1e6}}
    assert noisewall.release(rest | shapes, "zones").microdata().rows() == [("A", "1")] * 9
    assert noisewall.release(rest | grid, "grid").microdata().rows() == [("N1E2", "N05E09")] * 9


def test_the_examples_of_inference(tmp_path, monkeypatch, command):
    monkeypatch.setattr("noisewall.starters.demo._SIDE", 9)
    monkeypatch.chdir(tmp_path)
    for line in "".join(blocks("docs/inference.md", "sh")).splitlines():
        assert command(*shlex.split(line)[1:])[0] == 0, line
    exec(*blocks("docs/inference.md", "python"), names := {})
    found = noisewall.infer("draws", names["dissimilarity"])
    assert found.values == pytest.approx(names["found"].values)


def made_up_people(size=400):
    random = np.random.default_rng(0)
    days = pl.date_range(date(2019, 1, 1), date(2019, 12, 31), eager=True)
    return pl.DataFrame(
        {
            "sex": random.choice(["f", "m"], size),
            "age": random.integers(101, size=size),
            "date": days.sample(size, with_replacement=True, seed=0),
            "income": np.exp(random.normal(10, 1, size)).round(),
            "person_weight": random.integers(1, 400, size),
            "municipality": random.integers(1, 4, size),
        }
    )


def test_the_examples_of_amounts(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    (people := made_up_people()).write_csv("people.csv")
    incomes, firms, weights = blocks("docs/amounts.md", "toml")
    table = noisewall.release(tomllib.loads(incomes + weights), "incomes").table("all", "income")
    assert {"sum", "mean", "median", "p90", "records"} < {*table.columns}

    people.select(STATE="municipality", TOTREVENUE="income").write_csv("eia.csv")
    pl.DataFrame({"STATE": [1, 2, 3]}).write_csv("states.csv")
    Path("eia.toml").write_text(firms)
    for line in "".join(blocks("docs/amounts.md", "sh")).splitlines():
        code, said, _ = command(*shlex.split(line)[1:])
        assert (code, "ONLY for a contributor" in " ".join(said.split())) == (0, True), line


def test_the_examples_of_rates(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (deaths := made_up_people()).write_csv("deaths.csv")
    places = pl.DataFrame({"municipality": [1, 2, 3], "population": [500, 900, 2000]})
    places.write_csv("municipalities.csv")
    places.join(pl.DataFrame({"age_from": range(0, 85, 5)}), how="cross").write_csv(
        "population.csv"
    )
    spec, shares = map(tomllib.loads, blocks("docs/rates.md", "toml"))
    spec["tables"] |= shares["tables"]
    spec["attributes"]["sex"] = ["f", "m"]
    release = noisewall.release(spec, "rates", rho=1e6)
    standard = np.array(spec["tables"]["deaths"]["per"]["standard"])
    weights = standard[np.minimum(deaths.filter(municipality=1)["age"] // 5, 16)] / standard.sum()
    found = release.table("municipality", "deaths")["standardised_rate"][0]
    assert found == pytest.approx(100_000 * weights.sum() / 500)
    assert release.table("all", "ages")["share"].sum() == pytest.approx(2)


def test_the_example_of_periods(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    made_up_people().write_csv("deaths.csv")
    Path("deaths.toml").write_text(*blocks("docs/periods.md", "toml"))
    exec(*blocks("docs/periods.md", "python"), {})
    assert capsys.readouterr().out == "0.5\n"


def test_the_method_states_the_tuned_constants():
    rows = re.findall(
        r"(?m)^\| `([A-Z_]+)` \| ([\d.]+) ", (ROOT / "docs/method.md").read_text("utf-8")
    )
    constants = {name: value for name, value in vars(tuning).items() if name.isupper()}
    assert {name: float(value) for name, value in rows} == constants
    assert len(constants) <= 12


def released_counts(folder, sections, by):
    """Release a spec's sections with next to no noise, and return the counts by one attribute."""
    rest = f'[tables]\ncounts = ["{by}"]\n[privacy]\nrho = 1000\n'
    (folder / "spec.toml").write_text(f'name = "deaths"\n{sections}\n{rest}')
    release = noisewall.release(folder / "spec.toml", folder / "out", seed=1)
    return dict(release.table("all", "counts").select(by, "count").rows())


def test_the_example_of_a_code_list(tmp_path):
    codes = ["I21,Heart attack,Circulation", "I64,Stroke,Circulation", "J45,Asthma,Breathing"]
    (tmp_path / "causes.csv").write_text("\n".join(["icd10,title,chapter_title", *codes]))
    (tmp_path / "deaths.csv").write_text("cause\n" + "I21\nStroke\nJ45\n" * 10)
    (example,) = (block for block in blocks("docs/spec.md", "toml") if "causes.csv" in block)
    counts = released_counts(tmp_path, f'[data]\npath = "deaths.csv"\n{example}', "chapter")
    assert counts == {"Circulation": 20, "Breathing": 10}
    labels = pl.read_parquet(tmp_path / "out" / "labels.parquet")
    assert ("cause", "I64", "Stroke") in labels.rows()


DEATHS = pl.DataFrame({"year": [2018] * 5 + [2019] * 7, "sex": ["F", "M"] * 6})
SEX = '[attributes]\nsex = ["F", "M"]'


def test_the_example_of_a_workbook(tmp_path):
    sheets = {str(year): DEATHS.filter(year=year) for year in (2018, 2019)}
    formats.excel(tmp_path / "deaths.xlsx", sheets)
    example = blocks("docs/files.md", "toml")[0]
    assert released_counts(tmp_path, example + SEX, "sex") == {"F": 3, "M": 4}


def test_the_example_of_a_database(tmp_path):
    with closing(sqlite3.connect(tmp_path / "registry.db")) as database, database:
        database.execute("CREATE TABLE deaths (year, sex)")
        database.executemany("INSERT INTO deaths VALUES (?, ?)", DEATHS.rows())
    example = re.sub('path = ".*"', 'path = "registry.db"', blocks("docs/files.md", "toml")[1])
    assert released_counts(tmp_path, example + SEX, "sex") == {"F": 3, "M": 4}


def test_the_examples_of_planning(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("noisewall.assessment.planning.prediction._MAX_RUNS", 1)
    for line in "".join(blocks("docs/planning.md", "sh")).replace("100000", "2000").splitlines():
        assert command(*shlex.split(line)[1:])[0] == 0, line
    assert Path("plan.html").exists()
    spec = Path("county/spec.toml")
    spec.write_text(spec.read_text() + blocks("docs/planning.md", "toml")[0])
    assert len(noisewall.plan(spec, "old/persons/*.parquet")["targets"]) == 2


def test_the_example_of_a_large_job(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    for line in blocks("docs/scale.md", "sh")[0].replace("10000000", "10000").splitlines():
        assert command(*shlex.split(line)[1:])[0] == 0, line
    assert Path("people.csv").read_text().count("\n") == 10_001


def test_the_examples_of_the_ledger(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    Path("patients.csv").write_text("sex\n" + "F\nM\n" * 50)
    Path("clinic.toml").write_text(blocks("docs/ledger.md", "toml")[0])
    for line in blocks("docs/ledger.md", "sh")[0].splitlines():
        assert command(*shlex.split(line)[1:])[0] == 0, line
    exec(blocks("docs/ledger.md", "python")[0], names := {})
    assert names["clinic"]["limit"] == 4 and len(names["clinic"]["charges"]) == 2
    page = (ROOT / "docs/ledger.md").read_text("utf-8")
    assert [key for key in names["clinic"] if f"`{key}`" not in page] == []


def listed_for_review():
    """Yield each row's files and its stated number of lines."""
    page = (ROOT / "docs/kernel.md").read_text("utf-8")
    for heading, folder in (("in `privacy/`", "privacy"), ("elsewhere", "")):
        for row in page.split(f"| {heading} |")[1].split("\n\n")[0].splitlines()[2:]:
            _, names, _, lines, _ = row.split("|")
            patterns = (name.replace("/`", "/*`")[1:-1] for name in re.findall("`.*?`", names))
            found = [path for own in patterns for path in (SOURCE / folder).glob(f"{own}.py")]
            yield found, int(lines.replace(",", ""))


def length(paths):
    return sum(len(path.read_text("utf-8").splitlines()) for path in paths)


def test_the_list_for_a_reviewer_has_true_lengths_and_a_small_kernel():
    rows = list(listed_for_review())
    assert [stated for _, stated in rows] == [-(-length(own) // 10) * 10 for own, _ in rows]
    assert length(path for own, _ in rows for path in own if "privacy" in path.parts[-3:]) <= 5100


def test_the_list_for_a_reviewer_has_all_that_the_kernel_imports():
    graph = pytest.importorskip("grimp").build_graph("noisewall", cache_dir=None)
    local = graph.find_descendants("noisewall.privacy.local") | {"noisewall.privacy.local"}
    kernel = graph.find_descendants("noisewall.privacy") - local | {"noisewall.privacy"}
    needed = kernel.union(*map(graph.find_upstream_modules, kernel))
    paths = (path.relative_to(SOURCE.parent) for own, _ in listed_for_review() for path in own)
    listed = {".".join(path.with_suffix("").parts).removesuffix(".__init__") for path in paths}
    assert listed == {name for name in needed if name.split(".")[1] not in ("io", "spec")}


def test_links_lead_to_a_file_and_a_heading():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for name, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
            text = (page.parent / name if name else page).read_text("utf-8")
            headings = re.findall("^#+ (.*)", re.sub(r"[^\w\s#-]", "", text.lower()), re.MULTILINE)
            assert not anchor or anchor in [h.replace(" ", "-") for h in headings], (page, anchor)
