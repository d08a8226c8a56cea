"""Reports on files and devices, as users make and read them."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from benchmarks.local_accuracy import vectors
from noisewall import InputError, local
from noisewall.local import Survey, aggregating
from noisewall.privacy.local import reports
from support import SHARED, needs_shared
from test_docs import blocks

STORED = Path(__file__).parent / "stored" / "reports-1"
ASK = ["--column", "vote", "--values", "yes,no,NA", "--epsilon", 2]


@pytest.fixture(autouse=True)
def votes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    answers = ["yes"] * 1500 + [" No"] * 400 + [None] * 100
    frame = pl.DataFrame({"person": range(2000), "vote": answers, "hours": np.arange(2000) % 50})
    frame.with_columns(lat=40.7, lon=-74.0).write_csv("answers.csv")
    return frame


def lines_of(path):
    return Path(path).read_text().splitlines()


def test_the_contract(command):
    assert command("local", "randomize", "answers.csv", *ASK, "--out", "r.parquet")[0] == 0
    code, said, notes = command("local", "aggregate", "r.parquet", "--out", "counts.csv")
    assert (code, notes) == (0, "") and "2,000 reports" in said
    table = pl.read_csv("counts.csv")
    assert table.columns == ["value", "count", "low", "high"]
    assert table["value"].to_list() == ["yes", "no", "NA"] and table["count"].sum() == 2000
    assert np.abs(table["count"] - pl.Series([1500, 400, 100])).max() < 150
    assert (table["low"] < table["count"]).all() and (table["count"] < table["high"]).all()
    assert command("local", "aggregate", "r.parquet", "--out", "answers.csv")[0] == 2


def test_order_ids_and_lengths_say_nothing(votes, monkeypatch):
    monkeypatch.setattr(reports, "_RUN_BYTES", 1000)
    monkeypatch.setattr("noisewall.io.table.ROWS_IN_A_BATCH", 300)
    survey = Survey(epsilon=50, values=["yes", "no", "NA"])
    for out, frame, seed in (("a", votes, 1), ("b", votes.reverse(), 1), ("c", votes, None)):
        local.randomize(frame, survey, "vote", out, seed=seed)
    local.randomize(votes, survey, "vote", "d")
    a, b, c, d = ([line[8:24] for line in lines_of(out)[1:]] for out in "abcd")
    assert a == b == sorted(set(a)) and len(a) == 2000 and not set(c) & set(d)
    lines = lines_of("a")[1:]
    assert len(set(map(len, lines))) == 1
    assert 690 < sum(line.endswith("00") for line in lines[:1000]) < 810  # not the first 1,000
    found = local.aggregate("a")
    assert found.table["count"].to_list() == [1500, 400, 100] and "NOT PRIVATE" in found.table
    assert "NOT PRIVATE" in lines_of("a")[0] and "NOT PRIVATE" not in local.aggregate("c").table


@pytest.mark.parametrize("protocol", ["response", "unary", "hashing"])
def test_bad_reports_are_counted_and_set_aside(protocol, command, monkeypatch):
    for name, size in (("_BYTES_AT_ONCE", 1000), ("_LONGEST_LINE", 500)):
        monkeypatch.setattr(aggregating, name, size)
    monkeypatch.setattr(reports, "_RUN_BYTES", 5000)
    command("local", "randomize", "answers.csv", *ASK, "--protocol", protocol, "--out", "good")
    header, *good = (line.encode() for line in lines_of("good"))
    malformed = [
        b"hello",
        good[0][:-2],
        good[0] + b"00",
        b"\xff\0",
        b"g" + good[0][1:],
        b"0" * 9000,
    ]
    others = [good[0][:8].ljust(len(good[0]), b"f"), b"00000000" + good[0][8:], header, b""]
    lines = [
        b"\xef\xbb\xbf" + header,
        *good[:50],
        *malformed,
        *others,
        *good[:40:-1],
        good[0].upper(),
    ]
    Path("bad").write_bytes(b"\r\n".join(lines))
    found = local.aggregate("bad")
    assert found.table.equals(local.aggregate("good").table) and found.reports == 2000
    assert found.set_aside == {
        "malformed": 6,
        "out of range": 1,
        "of another survey": 1,
        "duplicate": 10,
    }
    code, _, note = command("local", "aggregate", "bad")
    assert code == 0 and "Set aside 18 reports" in note and "range (first on line 58)" in note


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: "", "header is missing"),
        (lambda text: "[1]\n" + text, "header is missing"),
        (lambda text: text.replace('"epsilon": 2.0', '"epsilon": 1.0'), "was changed"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "later noisewall"),
        (lambda text: text.splitlines()[0] + "\nnonsense", "1 malformed (first on line 2)"),
    ],
)
def test_files_that_cannot_be_aggregated(change, message, command):
    survey = Survey(epsilon=2, values=["a", "b"])
    Path("reports").write_text(change(f"{survey.header}\n{survey.report('a')}\n"))
    code, _, error = command("local", "aggregate", "reports", "--out", "counts.csv")
    assert code == 2 and message in error and not Path("counts.csv").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--column vote --values yes,no", "the empty value on line 1,902"),
        ("--column vote --values yes,yes", "listed twice"),
        ("--column vote --values yes", "list of 2 to"),
        ("--column vot --values yes,no", 'column "vot"'),
        ("--column vote", "exactly one of"),
        ("--column vote --values a,b --epsilon nan", "from 0.001 to 100"),
        ("--column vote --values a,b --protocol hashng", 'Did you mean "hashing"'),
        ("--column vote --values a,b --protocol rappor", "needs an id"),
        ("--column vote --values a,b --protocol rappor --id person", "needs a memory"),
        ("--column vote --values a --protocol rappor --id person --memory answers.csv", "key file"),
        ("--column vote --bounds 0,1", '"yes" on line 2 is not a number'),
        ("--column hours --bounds 5,1", "lower and a higher"),
        ("--column lat --radius 100", "for places two"),
        ("--column person,lon --radius 100", '"91" on line 93 is not a latitude'),
        ("--column lat,lon --radius 1", "from 10 to 50000"),
    ],
)
def test_bad_input_writes_nothing(options, message, command):
    start = ["local", "randomize", "answers.csv", "--epsilon", 1, "--out", "reports"]
    code, _, error = command(*start, *options.split())
    assert code == 2 and message in error
    assert [path.name for path in Path().iterdir()] == ["answers.csv"]


def test_a_wild_estimate_does_not_look_certain(votes):
    local.randomize(votes[:40], Survey(epsilon=0.01, values=["yes", *range(50)]), "vote", "reports")
    table = local.aggregate("reports").table
    assert (table["low"] == 0).all() and (table["high"] == 40).all() and table["count"].sum() == 40


def test_means_are_of_clamped_numbers(votes, caplog):
    local.randomize(votes, Survey(epsilon=6, bounds=(0, 20)), "hours", "reports", seed=0)
    assert "1,160 answers outside the bounds" in caplog.text
    mean, low, high, _ = local.aggregate("reports").table.row(0)
    assert mean == pytest.approx(votes["hours"].clip(0, 20).mean(), abs=0.2)
    assert low < mean < high < low + 0.4


@pytest.mark.parametrize("protocol", ["sketch", "rappor"])
def test_texts_that_were_not_listed_can_be_counted_later(protocol, votes):
    survey = Survey(epsilon=12, values=["yes"], protocol=protocol)
    people = "person" if protocol == "rappor" else None
    local.randomize(votes, survey, "vote", "reports", id=people, seed=0)
    table = local.aggregate("reports", values=["No", "never"], unbiased=True).table
    assert np.abs(table["count"] - pl.Series([400, 0])).max() < (table["high"] - table["low"]).min()
    assert local.aggregate("reports").table["count"][0] < 1800


def test_rappor_remembers_across_calls():
    survey = Survey(epsilon=2, values=["a"], protocol="rappor")

    def rates(memory):
        sent = [bytes.fromhex(Survey.from_header(survey.header).report("a", memory))]
        sent += [bytes.fromhex(survey.report("a", memory)) for _ in range(99)]
        return np.unpackbits(np.array([list(line[13:]) for line in sent], np.uint8), axis=1).mean(0)

    first, again, other = rates("one"), rates("one"), rates("two")
    assert np.corrcoef(first, again)[0, 1] > 0.7 > np.corrcoef(first, other)[0, 1]
    assert Path("one").stat().st_mode & 0o077 == 0


def test_a_device_loads_nothing_heavy():
    script = """if True:
        import sys
        from noisewall.local import Survey
        for protocol in "response", "unary", "hashing", "sketch":
            Survey(epsilon=1, values=["a", "b"], protocol=protocol).report("a")
        Survey(epsilon=1, values=["a"], protocol="rappor").report("a", "memory")
        Survey(epsilon=1, bounds=(0, 1)).report(0.3), Survey(epsilon=1, radius=99).report((90, 180))
        print(*sys.modules)"""
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "numpy" in loaded and not loaded & {"numba", "polars", "pyarrow", "scipy", "pydantic"}


@pytest.mark.parametrize("question", [{"values": [1, 2]}, {"bounds": (0, 1)}, {"radius": 50}])
@pytest.mark.parametrize("answer", ["canary", float("nan"), (91, 0), None])
def test_a_device_refuses_a_bad_answer_without_quoting_it(question, answer):
    survey = Survey(epsilon=1, **question)
    with pytest.raises(InputError, match=r"^the answer is no") as refusal:
        survey.report(answer)
    assert str(answer) not in str(refusal.value)


@needs_shared
def test_taxi_pickups_stay_near_and_on_the_grid():
    trips, columns = SHARED / "data/taxi-2016/trips.csv", ["pickup_latitude", "pickup_longitude"]
    local.randomize(trips, Survey(epsilon=1, radius=200), columns, "reports", seed=0)
    cells = local.aggregate("reports").table
    true = vectors(*pl.read_csv(trips)[columns].to_numpy().T).mean(axis=0)
    noisy = np.average(vectors(cells["latitude"], cells["longitude"]), 0, cells["count"])
    assert cells["count"].sum() == 20_000 and np.linalg.norm(noisy - true) < 10


@pytest.mark.parametrize("path", sorted(STORED.glob("*.reports")), ids=lambda path: path.stem)
def test_stored_reports_give_the_same_estimates(path):
    found = local.aggregate(path, unbiased=True)
    expected = pl.read_csv(path.with_suffix(".csv")).select(pl.selectors.numeric())
    assert not found.set_aside and np.allclose(found.table[expected.columns], expected)


def test_a_stored_memory_gives_the_same_permanent_step(monkeypatch):
    monkeypatch.setattr("secrets.token_bytes", bytes)
    survey = Survey(epsilon=2, values=["a"], protocol="rappor")
    assert survey.report("a", STORED / "memory") == (STORED / "remembered").read_text()


def test_the_examples_in_the_docs(command):
    for page in ("docs/local.md", "docs/trust.md"):
        for line in blocks(page, "sh")[0].splitlines():
            code, said, _ = command(*shlex.split(line)[1:])
            assert code == 0, line
    assert json.loads(said)["epsilon"] < 1
    exec("".join(blocks("docs/local.md", "python")), {})
