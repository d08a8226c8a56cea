"""The fast paths of general computing, each against the slow and obvious way."""

import subprocess
import sys
import threading

import numpy as np
import pytest

from noisewall.compute.arrays import rank
from noisewall.compute.local import Local
from noisewall.compute.storage import ArrayStore
from noisewall.errors import InputError
from noisewall.releases.estimation.uncertainty import SparseValues, Variances

KERNEL = """
import sys
from typing import NamedTuple
import numpy as np
from noisewall.compute.compiled import kernel

class {name}(NamedTuple):
    size: int

@kernel
def zeros(shape):
    return np.zeros(shape.size)

print(len(zeros({name}(3))), sum(zeros.stats.cache_hits.values()), "scipy.linalg" in sys.modules)
"""


def test_a_release_of_the_histogram_loads_no_scipy(study):
    script = "import sys, noisewall; noisewall.release(*sys.argv[1:], seed=0); print(*sys.modules)"
    for _ in range(2):  # The first run may have to compile.
        command = [sys.executable, "-c", script, study.write(), study.new_out()]
        modules = subprocess.check_output(command, text=True).split()
    assert "numba" in modules
    assert "scipy.linalg" not in modules


def test_a_cached_kernel_loads_without_scipy_and_survives_a_renamed_type(tmp_path):
    def run():
        command = [sys.executable, "-c", "import own"]
        return subprocess.check_output(command, cwd=tmp_path, text=True).split()

    for name in ("Old", "Renamed"):
        (tmp_path / "own.py").write_text(KERNEL.format(name=name))
        assert run()[:2] == ["3", "0"]
    assert run() == ["3", "1", "False"]


@pytest.mark.parametrize("size, largest", [(0, 1), (100, 10), (100, 5000), (100, 10**12)])
def test_ranks_are_those_of_sorting(size, largest):
    keys = np.random.default_rng(0).integers(largest, size=size)
    places, distinct = rank(keys)
    assert distinct.tolist() == sorted(set(keys.tolist()))
    assert distinct[places].tolist() == keys.tolist()


def test_stored_arrays_come_back_as_they_were(tmp_path):
    arrays = {
        "odd length": np.arange(3, dtype=np.int8),
        "scalar": np.array(2.5),
        "empty": np.zeros((0, 4), np.int32),
        "transposed": np.arange(6).reshape(2, 3).T,
        "large": np.arange(100_000.0),
        "flags": np.array([True, False]),
    }
    (store := ArrayStore(tmp_path)).put("group/one", arrays)
    found = store.get("group/one")
    assert list(found) == list(arrays)
    for name, array in arrays.items():
        np.testing.assert_array_equal(found[name], array, strict=True)
        assert found[name].flags.aligned


@pytest.mark.parametrize("kept", [0, 5, 400, -1])
def test_a_working_file_that_is_cut_short_is_named(tmp_path, kept):
    (store := ArrayStore(tmp_path)).put("one", {"values": np.arange(100)})
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"cannot read the working file .*one"):
        store.get("one")


def test_other_threads_join_a_stage_only_after_the_head_start():
    alone = Local(3, processes=False, head_start=1000)
    assert len({*alone.run(lambda _: threading.get_ident(), range(50), [])}) == 1
    meeting, joined = threading.Barrier(3), Local(3, processes=False, head_start=0.01)
    assert sorted(joined.run(lambda _: meeting.wait(60), range(3), [])) == [0, 1, 2]


def test_the_variances_of_areas_are_those_of_the_full_covariance():
    random, rows = np.random.default_rng(0), 3
    parents = [None, np.array([0, 0, 0]), np.repeat([0, 1, 2], [4, 1, 5])]
    area_of_leaf = np.array([2, 2, 2, 2, 0, 0, -1, 3, 0, 2])
    alone = [random.uniform(0.1, 2, (units, rows)) for units in (1, 3, 10)]
    alone[2][[1, 7], 1] = 0
    levels = [
        Variances(rows, SparseValues(np.flatnonzero(own), own[own > 0]), above)
        for own, above in zip(alone, parents, strict=True)
    ]
    found, shares = levels[2].leaves_in(area_of_leaf)
    for level in levels[1::-1]:
        more, shares = level.lift(shares)
        found = SparseValues.joined((found, more))

    for row in range(rows):
        covariance = alone[0][:, [row]]
        for own, above in zip(alone[1:], parents[1:], strict=True):
            sums, prior = np.eye(above.max() + 1)[:, above], np.diag(own[:, row])
            gain = prior @ sums.T @ np.linalg.inv(sums @ prior @ sums.T)
            covariance = prior - gain @ sums @ prior + gain @ covariance @ gain.T
        members = area_of_leaf == np.arange(4)[:, None]
        expected = np.diag(members @ covariance @ members.T)
        assert found.at(np.arange(4) * rows + row) == pytest.approx(expected)
