"""What could count a person twice, or fail after the charge, is dealt with before it."""

import errno
import importlib
import sys
from types import SimpleNamespace

import polars as pl
import pytest

import noisewall
from noisewall import local
from noisewall.compute import spark, workers
from support import charges


@pytest.mark.parametrize("protocol", ["sketch", "rappor"])
def test_one_row_in_another_encoding_changes_no_other_answer(tmp_path, protocol):
    rows = "".join(f"{number},café\n" for number in range(50))
    (path := tmp_path / "answers.csv").write_bytes(f"id,drink\n{rows}".encode() + b"50,th\xe9\n")
    survey = local.Survey(epsilon=50, values=["café", "thé"], protocol=protocol)
    memory = {"id": "id", "memory": tmp_path / "memory"} if protocol == "rappor" else {}
    with pytest.raises(noisewall.InputError, match="as utf-8 text"):
        local.randomize(path, survey, "drink", tmp_path / "mixed", **memory)
    assert not (tmp_path / "mixed").exists()

    def reports(saved_as, **options):
        path.write_bytes(f"id,drink\n{rows}".encode(saved_as))
        local.randomize(path, survey, "drink", tmp_path / saved_as, seed=1, **memory, **options)
        return (tmp_path / saved_as).read_bytes()

    assert reports("cp1252", encoding="cp1252") == reports("utf-8")


def test_a_table_name_of_too_many_bytes_is_refused(study):
    study.spec["tables"] = {"ก" * 79: ["adult"]}
    assert "too long for the name of a file" in study.refusal()
    study.spec["tables"] = {"ก" * 78: ["adult"]}
    assert study.release().table("all", "ก" * 78).height == 2


def test_households_need_no_geography_and_no_attribute(tmp_path):
    spec = {
        "name": "pairs",
        "attributes": {"sex": ["F", "M"]},
        "tables": {"total": []},
        "privacy": {"rho": 1000},
        "households": {"key": "home", "max_size": 4, "tables": {"sizes": ["size"]}},
    }
    data = pl.DataFrame({"home": [n // 2 for n in range(80)], "sex": ["F", "M"] * 40})
    release = noisewall.release(spec, tmp_path / "out", data=data)
    assert release.households()["size"].to_list() == [2] * 40


@pytest.mark.parametrize("trouble", ["full disk", "*.nbi", "*.nbc"])
def test_a_broken_cache_of_kernels_costs_only_time(tmp_path, monkeypatch, trouble):
    source = "from noisewall.compute.compiled import kernel\n"
    source += "@kernel\ndef twice(x):\n    return 2 * x\n"
    (tmp_path / "own_kernel.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))

    def twice(number):
        sys.modules.pop("own_kernel", None)
        return importlib.import_module("own_kernel").twice(number)

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    if trouble == "full disk":
        monkeypatch.setattr("numba.core.caching.IndexDataCacheFile._open_for_write", full)
    else:
        assert twice(1) == 2
        (cached,) = tmp_path.rglob(trouble)
        cached.write_bytes(b"")
    assert twice(4) == 8
    assert all(cached.stat().st_size for cached in tmp_path.rglob("*.nb?"))


class Executors:
    """Stands in for Spark, and keeps what was sent to it."""

    def __init__(self, sent):
        self.sent = sent

    def run(self, work, tasks, shared):
        self.sent += tasks
        return map(work, tasks)

    def close(self):
        pass


def test_spark_is_never_sent_the_rows_of_a_data_frame(study, monkeypatch):
    sent = []
    monkeypatch.setattr(spark, "Spark", lambda _: Executors(sent))
    study.measure(data=study.records, engine="spark")
    assert sent and "Section(" not in repr(sent)
    study.measure(engine="spark")
    assert "Section(" in repr(sent)


def test_executors_that_cannot_write_the_spill_are_refused(study, monkeypatch):
    monkeypatch.setattr(spark, "Spark", lambda _: Executors([]))
    monkeypatch.setattr(workers.os, "access", lambda folder, _: "spill" not in folder.name)
    assert "same user as the driver" in study.refusal(engine="spark")


def test_a_borrowed_session_that_speculates_is_refused(study, monkeypatch):
    running = SimpleNamespace(getConf=lambda: {"spark.speculation": "true"})
    context = SimpleNamespace(_active_spark_context=running, getOrCreate=lambda _: running)
    settings = SimpleNamespace(setAll=lambda _: None)
    stand_in = SimpleNamespace(SparkContext=context, SparkConf=lambda: settings)
    monkeypatch.setitem(sys.modules, "pyspark", stand_in)
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    assert "spark.speculation=false" in study.refusal(engine="spark")
    assert not charges(study.ledger)
