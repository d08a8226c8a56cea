"""The faults by which other libraries broke their guarantee, each as a test."""

import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
from scipy import stats

import neighbours
import noisewall
from noisewall.privacy.noise import NoiseSource
from noisewall.releases.measurements.store import Measurements
from support import KINDS, LEVELS, files

REAL_NOISY = NoiseSource.noisy


@pytest.mark.parametrize(
    ("privacy", "max_rows"),
    [
        ({"rho": 0.7, "neighbors": "add-remove"}, None),
        ({"epsilon": 0.7, "neighbors": "add-remove"}, 3),
        ({"epsilon": 0.7, "neighbors": "replace"}, None),
        ({"epsilon": 2, "delta": 1e-6, "neighbors": "replace"}, 3),
    ],
)
def test_the_worst_neighbours_lose_all_that_is_charged(study, privacy, max_rows):
    study.spec["budget"] = {"levels": dict.fromkeys([*LEVELS, "ward"], 1)}
    study.spec["budget"]["queries"] = {"town": {"adult": 1, "home*group": 2, "detailed": 3}}
    study.blocks = study.blocks.with_columns(ward="region")
    assert set(neighbours.release(study, privacy, max_rows).values()) == {1}


@pytest.mark.parametrize("kind", KINDS[1:])
@pytest.mark.parametrize(
    ("privacy", "max_rows"),
    [
        ({"rho": 0.7, "neighbors": "add-remove"}, 3),
        ({"epsilon": 0.7, "neighbors": "replace"}, None),
    ],
)
def test_the_worst_neighbours_lose_all_that_a_plan_of_tables_charges(
    study, privacy, max_rows, kind
):
    study.spec["budget"] = {"levels": dict.fromkeys([*LEVELS, "ward"], 1)}
    study.blocks = study.blocks.with_columns(ward="region")
    assert set(neighbours.release(study.of_kind(kind), privacy, max_rows).values()) == {1}


def test_a_record_may_be_replaced_by_one_that_is_dropped(study):
    study.spec["data"]["unknown"] = "drop"
    study.spec |= {"invariants": [], "bounds": []}
    study.spec["attributes"]["group"]["from"] = 2
    assert 0 < neighbours.release(study, {"rho": 1.0, "neighbors": "replace"})["replace"] <= 0.5


@pytest.mark.parametrize(
    ("privacy", "variance"),
    [
        ({"rho": 0.04, "neighbors": "replace"}, 25),
        ({"rho": 0.04, "neighbors": "add-remove"}, 12.5),
        ({"epsilon": 0.5, "neighbors": "replace"}, stats.dlaplace(0.25).var()),
        ({"epsilon": 0.5, "neighbors": "add-remove"}, stats.dlaplace(0.5).var()),
        ({"epsilon": 2.8818280092, "delta": 1e-10, "neighbors": "replace"}, 10),  # rho = 0.1
    ],
)
def test_published_counts_have_the_variance_that_the_budget_calls_for(tmp_path, privacy, variance):
    cells = 40_000
    spec = {
        "name": "flat",
        "data": {"count": "n"},
        "attributes": {"x": {"from": 1, "to": cells}},
        "tables": {"x": ["x"]},
        "privacy": privacy,
        "budget": {"queries": {"all": {"detailed": 1}}},
    }
    data = pl.DataFrame({"x": range(1, cells + 1), "n": 70})
    release = noisewall.release(spec, tmp_path / "out", data=data, seed=1, method="topdown")
    errors = release.table("all", "x")["count"].to_numpy() - 70
    assert (errors**2).mean() == pytest.approx(variance, rel=0.04)  # a scale 5% off is 10% here
    assert release.privacy["levels"]["all"]["variances"]["detailed"] == pytest.approx(variance)


def test_every_stored_query_has_the_variance_of_its_share(study):
    study.spec["attributes"]["group"]["to"] = 3000
    study.spec["budget"] = {
        "levels": {"town": 1, "block": 3},
        "queries": {"town": {"detailed": 1}, "block": {"group": 1, "detailed": 2}},
    }
    noisy, exact = (Measurements.find(study.measure(rho=rho, seed=1)) for rho in (0.1, 1e12))
    for depth, units, variances in ((2, 6, [40]), (3, 24, [40, 20])):
        noise = noisy.read(depth, range(units)) - exact.read(depth, range(units))
        queries = np.split(noise, noisy.layouts[depth].offsets(range(units))[1:, 0])
        assert [query.var() for query in queries] == pytest.approx(variances, rel=0.03)


@pytest.mark.parametrize("kind", [*KINDS, "sparse"])
def test_no_canary_is_published(study, kind):
    if kind == "sparse":
        study.spec["budget"] = {"sparse_from": "town"}
    else:
        study.of_kind(kind)
    canary = "CANARY"
    study.records = study.records.with_row_index("person").with_columns(
        person=pl.format(canary + "{}", "person"),
        note=pl.lit(canary),
        home=pl.when(pl.col("person") == 0).then(pl.lit(canary)).otherwise("home"),
    )
    study.blocks = study.blocks.with_columns(occupants=pl.lit(canary))
    study.records.write_csv(study.folder / f"{canary}.csv")
    study.spec["data"] = {"path": f"{canary}.csv", "id": "person", "unknown": "drop"}
    study.spec["invariants"] = []
    out = study.release(csv=True).path
    for name, content in files(out).items():
        if name.endswith(".parquet"):
            content += pl.read_parquet(out / name).write_csv().encode()
        assert canary.encode() not in content + name.encode()
        assert str(study.folder).encode() not in content


def test_two_runs_and_all_parts_draw_different_noise(study, monkeypatch):
    monkeypatch.setattr("noisewall.releases.measurements.store._VALUES_IN_A_PART", 1)
    study.spec |= {"bounds": [], "invariants": []}
    study.records = study.records.head(1)
    parts = [
        np.load(path).tobytes()
        for _ in range(2)
        for path in study.measure(rho=0.001).rglob("level-*")
    ]
    assert len(set(parts)) == len(parts) == 2 * (1 + 2 + 6 + 24)


@pytest.mark.parametrize("kind", KINDS)
def test_a_seed_is_free_repeatable_and_marked_everywhere(study, kind):
    first = study.of_kind(kind).release(seed=7, csv=True)
    assert files(first.path) == files(study.release(seed=7, csv=True).path)
    assert not first.microdata().equals(study.release(seed=8).microdata())
    assert not study.ledger.exists()
    assert first.privacy["private"] is False
    for name, content in files(first.path).items():
        is_part_of_another = name.endswith((".npy", "SHA256SUMS", "index.html")) or "site" in name
        assert is_part_of_another or b"NOT PRIVATE" in content, name
    assert (
        b"NOT PRIVATE" in pq.read_metadata(first.path / "microdata.parquet").metadata[b"noisewall"]
    )
    assert not any(b"NOT PRIVATE" in content for content in files(study.release().path).values())


def test_the_charge_is_committed_before_any_noise_is_drawn(study, monkeypatch):
    seen = []

    def spy(*arguments):
        seen.append(len(study.charges()))
        return REAL_NOISY(*arguments)

    monkeypatch.setattr(NoiseSource, "noisy", spy)
    study.measure()
    assert set(seen) == {1}


def test_the_secret_is_private_while_it_lives_and_then_gone(study, monkeypatch):
    seen = set()

    def spy(source, *arguments):
        (path,) = study.ledger.parent.rglob("*.secret")
        seen.add((path.read_bytes() == source.secret, path.stat().st_mode & 0o077, source.secret))
        return REAL_NOISY(source, *arguments)

    monkeypatch.setattr(NoiseSource, "noisy", spy)
    study.release()
    ((stored, open_to_others, secret),) = seen
    assert stored and not open_to_others
    for content in files(study.folder).values():
        assert secret not in content and secret.hex().encode() not in content


def test_the_statement_names_the_guarantee_and_its_exceptions(study):
    study.spec["estimate"] = {"size_hint": "homes"}
    release = study.release()
    privacy = json.loads((release.path / "privacy.json").read_text())
    assert (privacy["rho"], privacy["neighbors"], privacy["private"]) == (1, "replace", True)
    assert privacy["invariants"] == [{"table": [], "level": "all"}]
    assert privacy["public_columns"] == {"bounds": ["homes", "hostels"], "size_hint": "homes"}
    geography = pl.read_parquet(release.path / "measurements" / "geography.parquet")
    assert geography.columns == [*LEVELS, "ward", "homes", "hostels"]


def test_no_module_outside_privacy_makes_random_numbers():
    source = Path(noisewall.__file__).parent
    users = {
        path.relative_to(source).as_posix()
        for path in source.rglob("*.py")
        if re.search(r"(?m)^(?! *>>>).*(\b(np|numpy)\.random\b|urandom)", path.read_text("utf-8"))
    }
    invent_records = {
        "starters/demo.py",
        "starters/demo_deaths.py",
        "assessment/planning/stand_in.py",
        "assessment/planning/figures.py",
        "assessment/figure_scores.py",
        "starters/country/draws.py",
    }
    use_noisy_values = {"models/logistic.py"} | {
        f"synthesis/{name}.py"
        for name in ("aim", "columns", "rounding", "roundness", "rows", "swapping", "times")
    }
    draw = (
        "cell_draws",
        "clusters",
        "conditioning",
        "draws",
        "model_error",
        "presence",
        "prior",
        "sizes",
        "totals",
    )
    draw += ("amounts/estimate", "amounts/model")
    of_tables = "descent", "estimate", "fitting", "skeleton"
    use_noisy_values |= {f"releases/estimation/{name}.py" for name in draw}
    use_noisy_values |= {f"releases/estimation/marginals/{name}.py" for name in of_tables}
    hashes_cells = {"protect/tables/cells.py", "publication/verification/fingerprints.py"}
    published = {
        path for path in users if not path.startswith(("audit/", "assessment/evaluation/"))
    }
    seeds_opacus = {"models/opacus.py"}
    assert published == invent_records | use_noisy_values | hashes_cells | seeds_opacus
