import itertools
import json

import numpy as np
import polars as pl
import pytest

import noisewall
from browser import CHROMIUM, in_browser
from support import LEVELS, files, tally


def test_scores_equal_those_of_dense_tables(study):
    release = study.release(rho=0.05, seed=0)
    scores = noisewall.evaluate(study.write(), release.path)["levels"]["block"]
    domains, distances = {"home": ["house", "hostel"], "adult": [0, 1], "group": [1, 2, 3, 4]}, []
    for name, table in study.spec["tables"].items():
        true, found = (
            tally(frame, LEVELS + table) for frame in (study.records, release.microdata())
        )
        rows = [
            row for row in itertools.product(*map(domains.get, table)) if row[:2] != ("hostel", 0)
        ]
        errors = np.array(
            [abs(true[b + r] - found[b + r]) for b in study.blocks[LEVELS].rows() for r in rows]
        )
        distances.append(errors.sum() / 2)
        assert scores["tables"][name]["mae"] == pytest.approx(errors.mean())
        assert scores["tables"][name]["rmse"] == pytest.approx((errors**2).mean() ** 0.5)
        expected = np.percentile(errors, [50, 90, 99], method="inverted_cdf").tolist()
        assert list(scores["tables"][name]["percentiles"].values()) == expected
    assert scores["accuracy"] == pytest.approx(1 - np.mean(distances) / len(study.records))

    held = [
        row["low"]
        <= tally(study.records, LEVELS + table)[tuple(row[c] for c in LEVELS + table)]
        <= row["high"]
        for name, table in study.spec["tables"].items()
        for row in release.table("block", name).iter_rows(named=True)
    ]
    assert scores["coverage"]["covered"] == pytest.approx(np.mean(held))


def test_any_microdata_is_scored_and_its_bias_is_found(study):
    other = study.folder / "other.csv"
    study.records.write_csv(other)
    assert {s["accuracy"] for s in noisewall.evaluate(study.write(), other)["levels"].values()} == {
        1
    }
    study.records.filter(pl.col("group") < 4, home="house").write_csv(other)  # it breaks a bound
    scores = noisewall.evaluate(study.write(), other)["levels"]["all"]
    lost = len(study.records) - len(pl.read_csv(other))
    assert scores["bias_by_size"] == [
        {"size": "250 to 999", "units": 1, "bias": -lost, "mae": lost}
    ]
    assert scores["bias_by_share"][0]["bias"] < -4
    assert scores["coverage"] is None


def test_the_command_writes_confidential_files_outside_the_release_for_free(study, command):
    release, out = study.release(rho=0.05).path, study.folder / "scores"
    before = files(release)
    assert command("evaluate", study.write(), release, "--out", release / "inside")[0] == 2
    assert command("evaluate", study.write(), release, "--out", out, "--method", "bottomup")[0] == 0
    assert all(b"CONFIDENTIAL" in content for content in files(out).values())
    assert (
        json.loads((out / "evaluation.json").read_text())["baseline"]["levels"]["town"]["accuracy"]
        < 1
    )
    assert files(release) == before
    assert len(study.charges()) == 1


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_both_pages_work_in_a_browser(study):
    study.spec["name"] = name = "<script>document.write('x')</script> & co"
    study.blocks = study.blocks.with_columns(
        lat=np.arange(24) // 4 / 10, lon=np.arange(24) % 4 / 10
    )
    release = study.release().path
    noisewall.evaluate(study.write(), release, study.folder / "scores")
    report = in_browser(release / "report.html", study.folder)
    scores = in_browser(study.folder / "scores" / "evaluation.html", study.folder)
    for page in (report, scores):
        assert name in page["headings"][0]
        assert (page["scripts"], page["loaded"]) == (1, 0)
        assert page["overflow"] <= 0
    assert {"The guarantee", "Expected error"} <= set(report["headings"])
    assert len(scores["shapes"]) == 3 and min(scores["shapes"]) >= 1
