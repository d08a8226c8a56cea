"""Queries, syntheses, models and streams outlast a kill or a full disk, under one charge."""

import errno
import itertools
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import tomlkit
from sklearn.model_selection import cross_val_score

import noisewall
from account_world import BY_PERSON, BY_TOWN, COUNT, NAME, Steward, people, spec
from noisewall import NoisewallError, StorageError, models, streams
from noisewall.privacy.journal import Journal
from noisewall.privacy.ledger import Ledger
from noisewall.privacy.noise import NoiseSource
from noisewall.privacy.session import MeteredSession
from support import charges, files

# The limit leaves nothing for a second charge.
ONCE = spec(query={"delta_limit": 1e-6, "delta": 1e-6}, rho=2, limit=2)
UNLIMITED = spec(query={"delta_limit": 1e-5}, rho=2)
SQL = "SELECT town, AVG(paid) AS mean, MEDIAN(paid) AS middle FROM data GROUP BY town"


def query(steward, content=ONCE):
    return steward.query(content, SQL, fresh=False).table.rows()


def synthesis(steward, content=ONCE, method="mst"):
    out = steward.folder / "out"
    if not (out / "privacy.json").exists():
        steward.synth(content, out, method=method)
    return {name: found for name, found in files(out).items() if name != ".lock"}


def regression(steward, content=ONCE):
    model = steward.fit(models.LinearRegression, spec=content)
    return model.coef_.tolist(), model.privacy_


def descent(steward, content=ONCE):
    model = steward.fit(spec=content, steps=4, sampling_rate=0.5)
    return model.coef_.tolist(), model.privacy_


MECHANISMS = [query, synthesis, regression, descent]


class KilledError(BaseException):
    pass


@pytest.fixture
def steward(tmp_path, command):
    return Steward(tmp_path / "live", command)


@pytest.fixture
def handed_out(monkeypatch):
    """List the labels whose noise was newly drawn and then handed to the mechanism."""
    labels, answer = [], MeteredSession.answer

    def recorded(session, label, cost, draw):
        drawn = []
        found = answer(session, label, cost, lambda source: drawn.append(label) or draw(source))
        labels.extend(drawn)
        return found

    monkeypatch.setattr(MeteredSession, "answer", recorded)
    return labels


@pytest.fixture
def same_noise(monkeypatch):
    """A run that goes on rightly must then end exactly as an unbroken one does."""
    monkeypatch.setattr(NoiseSource, "fresh", lambda: NoiseSource.from_seed(1))


@contextmanager
def killed_after(answers):
    add, numbers = Journal.add, itertools.count(1)

    def add_and_die(*arguments):
        add(*arguments)
        if next(numbers) == answers:
            raise KilledError

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KilledError):
        patch.setattr(Journal, "add", add_and_die)
        yield


def restored(folder, state):
    for name, content in state.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return Steward(folder)


def journal_of(steward):
    (path,) = steward.folder.rglob("*.journal")
    return path


def states_of(run, steward, handed_out):
    """Return the result, and what a kill at each step would leave, with the labels seen by then."""
    states = []

    def snapshot():
        state = files(steward.folder)
        if states and states[-1][0] == state:
            states.pop()  # The later moment has seen more.
        states.append((state, {*handed_out}))

    def snapshot_around(function):
        def step(*arguments, **options):
            snapshot()
            result = function(*arguments, **options)
            snapshot()
            return result

        return step

    steps = [(os, "fsync"), (os, "replace"), (os, "unlink"), (Journal, "add")]
    with pytest.MonkeyPatch.context() as patch:
        for owner, name in [*steps, (Ledger, "charge"), (Ledger, "finish")]:
            patch.setattr(owner, name, snapshot_around(getattr(owner, name)))
        return run(steward), states


@pytest.mark.parametrize("run", MECHANISMS)
def test_a_kill_at_every_step_ends_with_the_same_answers_and_one_charge(
    steward, tmp_path, handed_out, same_noise, run
):
    finished, states = states_of(run, steward, handed_out)
    labels, kinds = {*handed_out}, set()
    for index, (state, seen) in enumerate(states):
        killed = restored(tmp_path / f"killed-{index}", state)
        before = charges(killed.ledger)
        if run in (regression, descent) and before and before[0].measured:
            continue  # The fit had returned, and a model lives in memory alone.
        handed_out.clear()
        assert run(killed) == finished
        assert seen.isdisjoint(handed_out)
        assert [charge.cost for charge in charges(killed.ledger)] == [2]
        kinds.add((bool(before), bool(seen), seen == labels))
    assert {(False, False, False), (True, False, False), (True, True, False)} <= kinds
    assert not list(steward.folder.rglob("*.journal*"))


class FullDisk:
    """It takes so many writes, and fails all later ones. A journal gets half of its line."""

    def __init__(self, patch, writes):
        self.left, self.has_failed, disk = writes, False, self
        open_path, connect = Path.open, sqlite3.connect

        class Connection(sqlite3.Connection):
            def execute(self, sql, *values):
                if sql == "COMMIT" and disk.is_full():
                    raise sqlite3.OperationalError("database or disk is full")
                return super().execute(sql, *values)

        def opened(path, mode="r", *arguments, **options):
            file = open_path(path, mode, *arguments, **options)
            if path.suffix == ".journal" and mode != "rb":
                file.write = self.failing(file.write, lambda data: data[: len(data) // 2])
            return file

        patch.setattr(Path, "open", opened)
        patch.setattr(os, "fsync", self.failing(os.fsync))
        patch.setattr(sqlite3, "connect", lambda *a, **k: connect(*a, factory=Connection, **k))

    def is_full(self):
        self.left -= 1
        self.has_failed = self.left < 0
        return self.has_failed

    def failing(self, function, part=None):
        def write(argument):
            if not self.is_full():
                return function(argument)
            if part:
                function(part(argument))
            raise OSError(errno.ENOSPC, "No space left on device")

        return write


def failures_of(run, tmp_path):
    """Yield a steward and the error for a disk that fills up at each write in turn."""
    for writes in itertools.count():
        steward = Steward(tmp_path / f"full-{writes}")
        with pytest.MonkeyPatch.context() as patch:
            disk = FullDisk(patch, writes)
            try:
                run(steward)
            except StorageError as error:
                message = str(error)
            else:
                assert not disk.has_failed and writes > 3
                return
        yield steward, message


@pytest.mark.parametrize("run", MECHANISMS)
def test_a_disk_that_fills_up_at_any_write_costs_nothing_more(
    steward, tmp_path, handed_out, same_noise, run
):
    finished = run(steward)
    handed_out.clear()
    for full, message in failures_of(run, tmp_path):
        assert "full" in message
        assert ("No budget was spent" in message) == (not charges(full.ledger))
        assert run(full) == finished
        assert len(handed_out) == len({*handed_out})
        assert [charge.cost for charge in charges(full.ledger)] == [2]
        handed_out.clear()


def stream(steward):
    streams.start("visits", rho=1, periods=8, ledger=steward.ledger)
    for through in (2, 3):
        counts = pl.DataFrame({"period": [1, 2, 3], "count": [50, 60, 70]})
        table = streams.add("visits", counts, through=through, ledger=steward.ledger)
    return table.rows()


def test_a_stream_outlasts_a_kill_or_a_full_disk_at_any_step(steward, tmp_path, same_noise):
    finished, states = states_of(stream, steward, [])
    broken = [restored(tmp_path / f"killed-{n}", state) for n, (state, _) in enumerate(states)]
    broken += [full for full, _ in failures_of(stream, tmp_path)]
    assert len(broken) > 6
    for own in broken:
        assert stream(own) == finished
        assert len(charges(own.ledger)) == 1


def test_aim_goes_on_with_the_choices_that_it_had_made(steward, tmp_path, handed_out, same_noise):
    finished = synthesis(Steward(tmp_path / "unbroken"), method="aim")
    labels = [*handed_out]
    with killed_after(len(labels) - 1):
        synthesis(steward, method="aim")
    handed_out.clear()
    assert synthesis(steward, method="aim") == finished
    assert handed_out == labels[-1:]


def test_the_answers_come_from_the_journal_and_not_from_a_seed(steward, tmp_path, handed_out):
    finished, states = states_of(synthesis, steward, handed_out)
    state = next(state for state, seen in states if seen == {*handed_out})
    assert "out/privacy.json" not in state
    assert synthesis(restored(tmp_path / "killed", state)) == finished


@pytest.mark.parametrize("verb", ["query", "synth", "stream"])
def test_a_place_that_cannot_be_written_is_refused_before_the_charge(steward, verb):
    steward.folder.mkdir()
    (steward.folder / "file").touch()
    out = steward.folder / "file" / "below" / "out.csv"
    with pytest.raises(StorageError, match="cannot write"):
        if verb == "query":
            noisewall.query(ONCE, COUNT, out=out, data=steward.records, ledger=steward.ledger)
        elif verb == "synth":
            steward.synth(ONCE, out)
        else:
            streams.start("visits", rho=1, seed=0, ledger=steward.ledger)
            counts = pl.DataFrame({"period": [1], "count": [5]})
            streams.add("visits", counts, out, through=1, ledger=steward.ledger)
    assert not charges(steward.ledger)
    assert verb != "stream" or streams.show("visits", ledger=steward.ledger).is_empty()


def test_an_answer_that_could_not_be_written_out_is_kept(steward, monkeypatch):
    options = {"out": steward.folder / "n.csv", "data": steward.records, "ledger": steward.ledger}

    def fail(*_):
        raise StorageError("cannot write n.csv.")

    with monkeypatch.context() as patch, pytest.raises(StorageError, match="costs nothing more"):
        patch.setattr("noisewall.sql.session.write_answer", fail)
        noisewall.query(ONCE, COUNT, **options)
    assert noisewall.query(ONCE, COUNT, **options).privacy["repeat"]
    assert options["out"].exists() and len(charges(steward.ledger)) == 1


def test_a_fresh_answer_that_was_stored_before_the_ledger_failed_says_so(steward, monkeypatch):
    def fail(*_):
        raise StorageError("cannot use the ledger.")

    with monkeypatch.context() as patch, pytest.raises(StorageError, match="without --fresh"):
        patch.setattr("noisewall.privacy.ledger.Ledger.finish", fail)
        steward.query(UNLIMITED, SQL, fresh=True)
    assert steward.query(UNLIMITED, SQL, fresh=False).privacy["repeat"]
    assert len(charges(steward.ledger)) == 1


# What may have changed since the kill.


@pytest.mark.parametrize("run", [synthesis, regression, descent])
def test_other_records_pay_anew_and_the_old_ones_can_still_resume(steward, handed_out, run):
    with killed_after(2):
        run(steward, UNLIMITED)
    first, original, steward.records = handed_out[0], steward.records, people(seed=1)
    handed_out.clear()
    run(steward, UNLIMITED)
    assert handed_out[0] == first
    assert [charge.measured for charge in charges(steward.ledger)] == [False, True]
    shutil.rmtree(steward.folder / "out", ignore_errors=True)
    steward.records = original
    handed_out.clear()
    run(steward, UNLIMITED)
    assert first not in handed_out
    assert [charge.measured for charge in charges(steward.ledger)] == [True, True]


@pytest.mark.parametrize("run", [synthesis, regression])
def test_other_records_do_not_get_round_the_limit(steward, run):
    with killed_after(1):
        run(steward)
    steward.records = people(seed=1)
    with pytest.raises(noisewall.BudgetError):
        run(steward)
    assert len(charges(steward.ledger)) == 1


def test_a_query_on_other_records_draws_nothing_twice(steward, handed_out):
    with killed_after(2):
        query(steward)
    seen, steward.records = {*handed_out}, people(seed=1).with_columns(town=pl.lit("Cork"))
    handed_out.clear()
    assert [row[0] for row in query(steward)] == ["Ayr", "Bath"]
    assert seen and seen.isdisjoint(handed_out) and len(charges(steward.ledger)) == 1


@pytest.mark.parametrize("step", [(Ledger, "finish"), (MeteredSession, "sync")])
def test_a_fresh_answer_is_not_an_old_one_from_a_journal(steward, monkeypatch, step):
    """The kill comes just after the answer was stored, or just before."""
    content = spec(rho=1e6)

    def die(*_):
        raise KilledError

    with monkeypatch.context() as patch, pytest.raises(KilledError):
        patch.setattr(*step, die)
        steward.query(content, fresh=False)
    assert steward.query(content, fresh=False).table["n"].item() == 120
    steward.records = people(rows=500)
    assert steward.query(content, fresh=True).table["n"].item() == 500
    assert len(charges(steward.ledger)) == 2


def test_a_dry_run_knows_that_a_killed_query_is_paid_for(steward):
    with killed_after(1):
        query(steward)
    notes = steward.query(ONCE, SQL, fresh=False, dry_run=True).notes
    assert not any("would refuse" in note for note in notes)


@pytest.mark.parametrize("other", [{"rho": 1}, {"analyst": "ann"}, {"sql": BY_TOWN}])
def test_another_question_does_not_ride_on_an_unfinished_charge(steward, other):
    with killed_after(1):
        query(steward, UNLIMITED)
    steward.says("ledger", "allow", NAME, "ann", 2)
    steward.query(UNLIMITED, **{"sql": SQL} | other)
    assert [charge.measured for charge in charges(steward.ledger)] == [False, True]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (None, BY_PERSON),
        (BY_PERSON, None),
        (BY_PERSON, BY_PERSON | {"max_rows": 50}),
        (BY_PERSON, {"id": "home", "max_rows": 3}),
    ],
)
@pytest.mark.parametrize("verb", ["query", "synth", "model", "sparse vector"])
def test_a_run_for_one_unit_of_privacy_is_not_resumed_for_another(steward, verb, before, after):
    steward.records = steward.records.with_columns(home="person")  # The same rows are kept.

    def run(data):
        content, ids = spec(data, rho=1), data and steward.records["person"]
        if verb == "query":
            steward.query(content, "SELECT AVG(paid) FROM data")
        elif verb == "synth":
            steward.synth(content)
        elif verb == "model":
            steward.fit(models.LinearRegression, ids, spec=content)
        else:
            asking = models.SparseVector(
                steward.records, ids=ids, spec=content, ledger=steward.ledger
            )
            asking._finish.detach()  # A kill runs no finaliser.
            with asking._kernel:
                asking.above(is_sick, 1e6)

    with killed_after(1):
        run(before)
    run(after)
    assert len(charges(steward.ledger)) == 2


# The journal.


@pytest.fixture
def unfinished(steward, handed_out):
    with killed_after(3):
        synthesis(steward, UNLIMITED)
    handed_out.clear()
    return journal_of(steward)


def test_a_journal_is_for_its_owner_alone(unfinished):
    assert unfinished.stat().st_mode & 0o77 == unfinished.parent.stat().st_mode & 0o77 == 0


@pytest.mark.parametrize("cut", [1, 20])
def test_a_line_that_was_cut_is_drawn_again_and_the_others_are_not(
    steward, unfinished, handed_out, cut
):
    unfinished.write_bytes(unfinished.read_bytes()[:-cut])
    with killed_after(1):
        synthesis(steward, UNLIMITED)
    labels = [json.loads(line)[0] for line in unfinished.read_bytes().splitlines()[1:]]
    assert labels == ["synth/1", "synth/2", "synth/3"]
    synthesis(steward, UNLIMITED)
    assert handed_out == ["synth/4"]
    assert [charge.measured for charge in charges(steward.ledger)] == [True]


def test_without_its_journal_a_run_pays_again(steward, unfinished):
    unfinished.unlink()
    synthesis(steward, UNLIMITED)
    assert [charge.measured for charge in charges(steward.ledger)] == [False, True]


def test_a_journal_from_a_later_version_is_kept_for_that_version(steward, unfinished, handed_out):
    later = unfinished.read_bytes().replace(b"journal 1", b"journal 2")
    unfinished.write_bytes(later)
    with pytest.raises(noisewall.InputError, match="later noisewall") as refusal:
        synthesis(steward, UNLIMITED)
    assert unfinished.read_bytes() == later and not handed_out
    assert len(charges(steward.ledger)) == 1
    assert "Upgrade" in str(refusal.value)  # Removing it would cost a second charge.


@pytest.mark.parametrize("damage", [bytes(30), b'["synth/2"]', b"\xff\xfe"])
def test_a_damaged_line_is_named_and_draws_nothing(steward, unfinished, handed_out, damage):
    lines = unfinished.read_bytes().split(b"\n")
    unfinished.write_bytes(b"\n".join([*lines[:2], damage, *lines[3:]]))
    with pytest.raises(NoisewallError, match="damaged"):
        synthesis(steward, UNLIMITED)
    assert not handed_out


@contextmanager
def power_cut(folder):
    """On leaving, each journal keeps only what was synced."""
    sync, sizes = os.fsync, {}

    def recorded(descriptor):
        sync(descriptor)
        sizes[os.fstat(descriptor).st_ino] = os.fstat(descriptor).st_size

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", recorded)
        yield
    for path in folder.rglob("*.journal"):
        os.truncate(path, sizes.get(path.stat().st_ino, 0))


def release(steward):
    return noisewall.measure(
        ONCE, steward.folder / "out", data=steward.records, ledger=steward.ledger
    )


@pytest.mark.parametrize("run", [release, query, synthesis, regression])
def test_a_power_cut_just_after_the_charge_costs_nothing_more(steward, run):
    with power_cut(steward.folder), killed_after(1):
        run(steward)
    run(steward)
    assert [charge.measured for charge in charges(steward.ledger)] == [True]


# The sparse vector.


def is_sick(rows):
    return rows["sick"]


def copy_of(steward, folder):
    return Steward(shutil.copytree(steward.folder, folder))


def sparse_vector(steward, kind=models.SparseVector, **terms):
    return kind(steward.records, cutoff=3, account=NAME, ledger=steward.ledger, **terms)


@pytest.mark.parametrize("budget", [{"epsilon": 50}, {"rho": 50}])
def test_a_sparse_vector_goes_on_with_its_threshold_and_its_count(
    steward, tmp_path, handed_out, budget
):
    live = sparse_vector(steward, **budget)
    assert [live.above(is_sick, threshold) for threshold in (0, 1e6)] == [True, False]
    seen, killed = {*handed_out}, copy_of(steward, tmp_path / "killed")
    handed_out.clear()
    resumed = sparse_vector(killed, **budget)
    assert resumed.left == 2
    assert [resumed.above(is_sick, threshold) for threshold in (1e6, 0, 0)] == [False, True, True]
    with pytest.raises(noisewall.BudgetError, match="cutoff"):
        resumed.above(is_sick, 0)
    assert seen.isdisjoint(handed_out)
    assert [charge.measured for charge in charges(killed.ledger)] == [True]


def test_a_threshold_is_on_the_disk_before_any_answer_that_it_decided(steward, tmp_path):
    with power_cut(steward.folder):
        live = sparse_vector(steward, epsilon=1)
        assert not live.above(is_sick, 1e6)
    assert b"threshold 0" in journal_of(steward).read_bytes()


def test_a_holdout_goes_on_after_a_kill(steward, tmp_path):
    terms = {"kind": models.ReusableHoldout, "tolerance": 0.05, "epsilon": 1e4}
    truth, live = steward.records["sick"].mean(), sparse_vector(steward, **terms)
    assert live.mean(is_sick, 0) == pytest.approx(truth, abs=0.01)
    killed = copy_of(steward, tmp_path / "killed")
    resumed = sparse_vector(killed, **terms)
    assert [resumed.mean(is_sick, 1) for _ in range(2)] == pytest.approx([truth] * 2, abs=0.01)
    assert resumed.left == 0 and len(charges(killed.ledger)) == 1


def test_a_holdout_of_other_rows_does_not_take_the_old_number_of_rows(steward, tmp_path):
    terms = {"kind": models.ReusableHoldout, "tolerance": 0.05, "epsilon": 1e4}
    live = sparse_vector(steward, **terms)
    killed = copy_of(steward, tmp_path / "killed")
    killed.records = people(rows=1200)
    found = sparse_vector(killed, **terms).mean(is_sick, 0)
    assert found == pytest.approx(killed.records["sick"].mean(), abs=0.01)
    assert live.left == 3


def test_a_kill_during_a_no_uses_up_no_yes(steward, tmp_path):
    live = sparse_vector(steward, epsilon=50)
    with killed_after(2):  # the threshold, and then the question
        live.above(is_sick, 1e9)
    assert sparse_vector(copy_of(steward, tmp_path / "killed"), epsilon=50).left == 3


def full(*_):
    raise StorageError("the disk is full")


def test_a_holdout_that_met_a_full_disk_is_made_again_under_its_charge(steward, monkeypatch):
    terms = {"kind": models.ReusableHoldout, "tolerance": 0.1, "epsilon": 1}
    with monkeypatch.context() as patch, pytest.raises(StorageError):
        patch.setattr(Journal, "add", full)
        sparse_vector(steward, **terms)
    assert sparse_vector(steward, **terms).left == 3
    assert len(charges(steward.ledger)) == 1


def test_a_sparse_vector_goes_on_once_the_disk_has_room(steward, monkeypatch):
    live = sparse_vector(steward, epsilon=50)
    with monkeypatch.context() as patch, pytest.raises(StorageError):
        patch.setattr(Journal, "add", full)
        live.above(is_sick, 0)
    assert live.above(is_sick, -1e9) and live.left == 2


def test_a_second_sparse_vector_never_shares_the_first_ones_charge(steward):
    first, second = (sparse_vector(steward, epsilon=50) for _ in range(2))
    assert first.above(is_sick, 0) and (first.left, second.left) == (2, 3)
    del first, second
    assert sparse_vector(steward, epsilon=50).left == 3
    assert [charge.measured for charge in charges(steward.ledger)] == [True] * 3


# Several at once.


@pytest.mark.parametrize("was_killed", [False, True])
def test_equal_fits_in_threads_pay_one_each(steward, monkeypatch, was_killed):
    if was_killed:
        with killed_after(1):
            regression(steward, UNLIMITED)
    charge, all_charged = MeteredSession.charge, threading.Barrier(3, timeout=100)
    turn = threading.Semaphore()

    def fit(_):
        turn.acquire()  # Each starts while the earlier ones are charged and unfinished.
        try:
            return regression(steward, UNLIMITED)[0][0]
        except threading.BrokenBarrierError:
            return None
        except Exception:
            turn.release()
            all_charged.abort()
            raise

    def charge_and_wait(*arguments):
        charge(*arguments)
        turn.release()
        all_charged.wait()

    monkeypatch.setattr(MeteredSession, "charge", charge_and_wait)
    with ThreadPoolExecutor(3) as pool:
        assert len({*pool.map(fit, range(3))}) == 3
    assert [charge.measured for charge in charges(steward.ledger)] == [True] * 3


def test_cross_validation_on_equal_folds_pays_for_each_fit(steward):
    from joblib import parallel_backend

    model = models.LinearRegression(
        bounds=(0, 100), target_bounds=(0, 1), rho=1, account=NAME, ledger=steward.ledger
    )
    columns = steward.records.select("paid").to_numpy(), steward.records["sick"].to_numpy()
    with parallel_backend("threading"):
        scores = cross_val_score(
            model, *columns, cv=[(np.arange(90), np.arange(90, 120))] * 6, n_jobs=3
        )
    assert len({*scores}) == 6 and steward.total["spent"] == 6


HOLDER = """
import sys, filelock
with filelock.FileLock(sys.argv[1]):
    print("held", flush=True)
    sys.stdin.read()
"""


def test_a_run_that_another_process_holds_is_not_shared(steward, unfinished, handed_out):
    before, pipes = unfinished.read_bytes(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER, f"{unfinished}.lock"], **pipes) as holder:
        assert holder.stdout.readline().strip() == b"held"
        synthesis(steward, UNLIMITED)
    assert handed_out[0] == "synth/1" and unfinished.read_bytes() == before
    assert [charge.measured for charge in charges(steward.ledger)] == [False, True]


SERVER = """
import os, sys
from noisewall.privacy.journal import Journal
from noisewall.sql.server.starting import prepared
add = Journal.add
def add_and_wait(*arguments):
    add(*arguments)
    print("drawn", flush=True)
    sys.stdin.read()
    os._exit(1)
Journal.add = add_and_wait
with prepared(sys.argv[1], None, "127.0.0.1", 0, sys.argv[2]) as (server, listener):
    print(listener.getsockname()[1], flush=True)
    server.run([listener])
"""


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_server_that_is_really_killed_in_mid_query_answers_later_for_free(steward, handed_out):
    httpx = pytest.importorskip("httpx")
    pytest.importorskip("uvicorn")
    steward.folder.mkdir()
    steward.records.write_csv(steward.folder / "people.csv")
    path = steward.folder / "spec.toml"
    path.write_text(tomlkit.dumps(ONCE | {"data": {"path": "people.csv"}}))
    token = steward.says("token", path, "ann", "--allow", 2).strip()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([sys.executable, "-c", SERVER, path, steward.ledger], **pipes) as server,
        ThreadPoolExecutor(1) as pool,
    ):
        try:
            reply = pool.submit(
                httpx.post,
                f"http://127.0.0.1:{int(server.stdout.readline())}/api/query",
                json={"sql": SQL, "rho": 2},
                headers={"Authorization": f"Bearer {token}"},
                trust_env=False,
                timeout=100,
            )
            reply.add_done_callback(lambda _: server.kill())  # so that a refusal cannot hang this
            assert server.stdout.readline() == "drawn\n"
        finally:
            server.kill()
        assert isinstance(reply.exception(), httpx.TransportError)
    assert server.returncode == -signal.SIGKILL
    assert [charge.measured for charge in charges(steward.ledger)] == [False]
    answer = noisewall.query(path, SQL, analyst="ann", ledger=steward.ledger)
    assert answer.table["town"].to_list() == ["Ayr", "Bath"] and "groups" not in handed_out
    assert [(own.measured, own.analyst) for own in charges(steward.ledger)] == [(True, "ann")]
