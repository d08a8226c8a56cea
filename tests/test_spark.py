"""Spark with two executor processes, on which every task of some stages fails once."""

import base64
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace
from uuid import UUID

import pytest

import noisewall
from noisewall.compute import spark
from noisewall.privacy.vault import Vault
from support import charges, files

pyspark = pytest.importorskip("pyspark")


@pytest.mark.skipif(not shutil.which("java"), reason="needs Java")
def test_spark_gives_the_local_release_though_tasks_fail_and_never_sees_the_secret(
    study, tmp_path, monkeypatch, capfd
):
    monkeypatch.setattr("noisewall.compute.tiles._SMALLEST_TILE", 1000)
    study.spec["budget"] = {"sparse_from": "block"}
    spec = study.write()
    # With one secret for both, a private run is as repeatable as a seeded one.
    secret, read = os.urandom(32), Vault.secret
    monkeypatch.setattr(
        "noisewall.releases.measuring.run.uuid", SimpleNamespace(uuid4=lambda: UUID(int=1))
    )
    monkeypatch.setattr(Vault, "secret", lambda vault, run: read(vault, run) and secret)
    local = noisewall.release(spec, tmp_path / "local", ledger=tmp_path / "local.sqlite")

    seen, attempt = tmp_path / "spark-saw", spark._attempt
    seen.mkdir()

    def failing_once(run, broadcasts, stage, tasks):
        """Fails after its work is done, so that the retry writes everything again."""
        task, tasks = pyspark.TaskContext.get(), list(tasks)
        Path(seen, f"{task.stageId()}.stage").write_bytes(
            b"".join([stage.value, *tasks, *(p.value for p in broadcasts)])
        )
        outcomes = list(attempt(run, broadcasts, stage, tasks))
        if task.attemptNumber() == 0 and (b"Measurer" in stage.value or task.stageId() % 30 == 0):
            Path(seen, f"{task.stageId()}-{task.partitionId()}.failed").touch()
            raise OSError("made to fail")
        return outcomes

    monkeypatch.setattr(spark, "_attempt", failing_once)
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    monkeypatch.setenv(
        "JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
    )  # start fast
    event_log = ("enabled=true", f"dir={seen}", "compress=false")
    settings = " ".join(f"--conf spark.eventLog.{setting}" for setting in event_log)
    monkeypatch.setenv("PYSPARK_SUBMIT_ARGS", f"{settings} pyspark-shell")
    ledger = tmp_path / "spark.sqlite"
    noisewall.release(
        spec, tmp_path / "spark", ledger=ledger, engine="spark", master="local-cluster[2,1,1024]"
    )

    assert files(tmp_path / "spark") == files(local.path)
    assert len(charges(ledger)) == 1
    assert len(list(seen.glob("*.failed"))) >= 4
    everything = b"".join(files(seen).values()) + "".join(capfd.readouterr()).encode()
    assert b'"Executor ID":"1"' in everything and b"made to fail" in everything
    for spelling in (
        secret,
        secret.hex().encode(),
        base64.b64encode(secret),
        repr(secret).encode(),
    ):
        assert spelling not in everything
