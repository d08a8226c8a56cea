"""Worker processes start from any program, end with it, and share objects that tasks change."""

import os
import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from functools import partial
from types import SimpleNamespace

import psutil
import pytest

import noisewall
from noisewall.compute.local import Local
from noisewall.compute.workers import Resources

# The parent's task waits until the child has taken the other one.
TASKS = """
import os, sys, time
from pathlib import Path

def work(task):
    folder, parent, seconds = task
    if os.getpid() != parent:
        Path(folder, "started").touch()
        print(os.getpid(), flush=True)
        time.sleep(seconds)
    while not Path(folder, "started").exists():
        time.sleep(0.01)
    return os.getpid()
"""
SCRIPT = """
import multiprocessing, os, sys
from noisewall.compute.local import Local
from own_tasks import work

def count_processes():
    engine = Local(2, processes=True)
    try:
        return len(set(engine.run(work, [(".", os.getpid(), {seconds})] * 2, [])))
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        engine.close()

print("processes:", {call})
"""
posix_only = pytest.mark.skipif(os.name != "posix", reason="forks, or signals a process group")


@contextmanager
def program(folder, seconds=0, call="count_processes()", source="script.py"):
    """Start the script, and yield it with its worker once that is at work."""
    (folder / "own_tasks.py").write_text(TASKS)
    (script := folder / "script.py").write_text(SCRIPT.format(seconds=seconds, call=call))
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "bufsize": 1}
    with (
        script.open() as typed,
        subprocess.Popen(
            [sys.executable, source], cwd=folder, stdin=typed, start_new_session=True, **streams
        ) as main,
    ):
        try:
            yield main, int(main.stdout.readline())
        finally:
            main.kill()


@pytest.mark.parametrize("source", ["script.py", "-"], ids=["unguarded", "as in a notebook"])
def test_workers_start_without_running_the_program_again(tmp_path, source):
    with program(tmp_path, source=source) as (main, _):
        assert (main.stdout.read(), main.stderr.read()) == ("processes: 2\n", "")


@posix_only
def test_workers_start_from_a_daemon(tmp_path):
    call = 'multiprocessing.get_context("fork").Pool(1).apply(count_processes)'
    with program(tmp_path, call=call) as (main, _):
        assert main.stdout.readline() == "processes: 2\n"


def test_workers_end_with_a_process_that_is_killed(tmp_path):
    with program(tmp_path, seconds=600) as (main, _):
        main.kill()
        assert main.communicate(timeout=60)[0] == ""  # a live worker would hold the pipe open


@posix_only
def test_ctrl_c_waits_for_no_worker(tmp_path):
    with program(tmp_path, seconds=600) as (main, worker):
        os.killpg(main.pid, signal.SIGINT)
        assert main.communicate(timeout=60) == ("", "")
        assert main.returncode == 130 and not psutil.pid_exists(worker)


def test_a_killed_worker_is_reported_with_advice(tmp_path):
    with program(tmp_path, seconds=600) as (main, worker):
        psutil.Process(worker).kill()
        message = main.communicate(timeout=60)[1]
    assert noisewall.NoisewallError.__name__ in message and "lower --memory" in message


class Cache:
    """Tasks fill it, as they fill a schema's. It refuses to be pickled once one has begun."""

    def __init__(self):
        self.users = set()

    def __reduce_ex__(self, protocol):
        assert not self.users, "pickled while a task could change it"
        return Cache, ()


def fill(in_work, task):
    number, *caches = task
    for cache in (in_work, *caches):
        cache.users.add(number)
    time.sleep(0.02)
    return number, os.getpid()


def test_nothing_is_pickled_while_a_task_could_change_it():
    shared, processes = [], set()
    with closing(Local(2, processes=True)) as engine:
        while len(processes) < 2 or len(shared) < 3:
            shared.append(Cache())
            in_tasks = Cache()
            tasks = [(number, in_tasks, *shared) for number in range(20)]
            numbers, used = zip(*engine.run(partial(fill, Cache()), tasks, shared), strict=True)
            assert numbers == tuple(range(20))
            processes.update(used)


@pytest.mark.parametrize(("limit", "expected"), [("max", 8e9), ("5000000000", 4e9), (None, 8e9)])
def test_memory_is_the_least_of_the_machines_and_the_containers(
    tmp_path, monkeypatch, limit, expected
):
    if limit:
        (tmp_path / "memory.max").write_text(limit + "\n")
    monkeypatch.setattr("noisewall.compute.workers._CONTAINER_LIMITS", [tmp_path / "memory.max"])
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=10**10))
    assert Resources().memory_bytes == expected
