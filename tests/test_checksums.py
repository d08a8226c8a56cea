"""Damage to stored measurements is named, and never changes a published number."""

import json
import re
import shutil
import zlib
from pathlib import Path

import pytest
from pyarrow.fs import LocalFileSystem

import noisewall
from households import link
from noisewall.compute.workers import Resources, Workers
from noisewall.io.locations import Remote
from noisewall.privacy.noise import NoiseSource
from noisewall.releases.measurements.store import Measurements
from support import files

STORED = Path(__file__).parent / "stored"


def refused(path):
    return pytest.raises(
        noisewall.InputError, match=re.escape(f"{path} is damaged") + ".*\nRestore"
    )


def with_byte_changed(content, place, bits=1):
    return content[:place] + bytes([content[place] ^ bits]) + content[place + 1 :]


def test_a_change_to_any_byte_and_any_truncation_is_noticed(study):
    study.spec |= {"budget": {"levels": {"all": 1}}, "bounds": [], "impossible": []}
    study.of_kind("histogram")
    study.spec |= {"attributes": {"adult": [0, 1]}, "tables": {"total": []}}
    study.spec["geography"] |= {"levels": ["region"], "areas": []}
    study.blocks = study.blocks[["region"]].unique()
    out, workers = study.measure(), Workers(Resources(workers=1))
    for path in (out / "measurements").iterdir():
        content = path.read_bytes()
        for place in range(len(content)):
            for damaged in (with_byte_changed(content, place, 1 << place % 8), content[:place]):
                path.write_bytes(damaged)
                with refused(path):
                    Measurements.completed(out).verify(workers)
        path.write_bytes(content)


@pytest.mark.parametrize("kinds", [{"cells", "chosen", "sizes", "joined"}, {"level", "invariant"}])
def test_no_kind_of_file_is_estimated_from_when_damaged(study, kinds):
    if "cells" in kinds:
        link(study).spec["budget"] = {"sparse_from": "block"}
    else:
        study.of_kind("wide")
    out = study.measure()
    paths = sorted((out / "measurements").iterdir())
    assert kinds <= {path.name.split("-")[0] for path in paths}
    for path in paths:
        content = path.read_bytes()
        path.write_bytes(with_byte_changed(content, len(content) - 9))
        with refused(path):
            noisewall.estimate(out, study.new_out())
        path.write_bytes(content)
    assert [*study.folder.glob("out-*")] == [out]


@pytest.mark.parametrize("version", ["3", "5"])
def test_a_damaged_format_number_does_not_turn_the_checks_off(study, version):
    path = study.measure() / "measurements" / "manifest.json"
    path.write_text(path.read_text().replace('"format": 4', f'"format": {version}'))
    with refused(path):
        noisewall.estimate(path.parents[1])


def test_a_file_in_the_place_of_another_is_refused(study):
    release = study.release().path
    path = release / "measurements" / "invariant-0.npy"
    shutil.copy(path.with_name("level-3-from-0.npy"), path)
    with refused(path):
        noisewall.tabulate(release, study.blocks, column="ward")


def test_a_run_resumes_only_once_its_damaged_file_is_restored(study, monkeypatch):
    study.spec["budget"], out = {"sparse_from": "block"}, study.new_out()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(NoiseSource, "noisy_at", lambda *_: 1 / 0)
        study.release(out)
    path = out / "measurements" / "level-2-from-0.npy"
    content = path.read_bytes()
    path.write_bytes(with_byte_changed(content, 130))
    with refused(path):
        study.release(out)
    path.write_bytes(content)
    assert study.release(out).privacy["private"] and len(study.charges()) == 1


@pytest.mark.parametrize("name", ["manifest.json", "geography.parquet", "level-3-from-0.npy"])
def test_a_cut_file_of_an_older_format_is_named(tmp_path, name):
    release = shutil.copytree(STORED / "format-1" / "finished", tmp_path / "stored")
    path = release / "measurements" / name
    path.write_bytes(path.read_bytes()[:150])
    with refused(path):
        noisewall.estimate(release, tmp_path / "again")


def test_worker_processes_check_a_remote_folder(study, monkeypatch):
    monkeypatch.setattr("noisewall.releases.strategy.needs._MAX_LEAVES_OF_A_SMALL_JOB", 0)
    out = study.measure()
    path = out / "measurements" / "invariant-0.npy"
    path.write_bytes(path.read_bytes()[:-1])
    with refused(f"far://{path}"):
        noisewall.estimate(Remote(LocalFileSystem(), str(out), "far:///"), workers=2)


def test_the_hidden_files_of_a_copy_are_not_taken_for_damage(study):
    out = study.measure()
    (out / "measurements" / "._level-3-from-0.npy").write_bytes(b"resource fork")
    assert noisewall.estimate(out).privacy["private"]


def test_checksums_are_as_documented(study):
    stored = files(study.measure() / "measurements")
    manifest = json.loads(text := stored.pop("manifest.json"))
    assert int(manifest["checksum"], 16) == zlib.crc32(text.split(b"\n", 1)[1])
    assert int(manifest["geography_checksum"], 16) == zlib.crc32(stored.pop("geography.parquet"))
    for name, content in stored.items():
        assert int(content[-8:], 16) == zlib.crc32(name.encode() + content[:-8])


def test_the_sample_of_format_4_gives_its_release_again(tmp_path):
    sample = shutil.copytree(STORED / "format-4", tmp_path / "stored")
    stored = noisewall.Release(sample / "finished")
    again = noisewall.estimate(stored.path, tmp_path / "again")
    assert again.microdata().equals(stored.microdata())


def test_the_killed_sample_of_format_4_resumes_with_its_own_noise(tmp_path):
    sample = shutil.copytree(STORED / "format-4", tmp_path / "stored")
    out = noisewall.measure(
        sample / "spec.toml", sample / "killed", ledger=sample / "ledger.sqlite"
    )
    drawn = (out / "measurements" / "level-3-from-0.npy").read_bytes()
    assert drawn == (sample / "last-part.npy").read_bytes()
