"""The engine on this machine: threads for a small job, and processes for a large one.

Part of each task holds the interpreter lock, so only processes use every core fully. They are
started as plain programs: `multiprocessing` would run the caller's script again in each.
"""

import gc
import os
import queue
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from noisewall.compute.pickling import Outcome, Packer, Unpacker
from noisewall.errors import NoisewallError

_SINGLE_THREADED = dict.fromkeys(("POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class Local:
    """This process is one of the workers."""

    def __init__(self, workers: int, processes: bool) -> None:
        self._workers = workers
        self._processes = [_Process() for _ in range(workers - 1)] if processes else []
        self.shares_memory = not processes

    def run(
        self, work: Callable[[Any], Any], tasks: Sequence[Any], shared: Sequence[object]
    ) -> Iterator[Any]:
        if len(tasks) == 1 or self._workers == 1:
            yield from map(work, tasks)
            return
        # Tasks fill caches in these objects, so they are packed before any task runs here.
        sent = min((process.shared for process in self._processes), default=len(shared))
        parcels = {
            n: Packer.pack(("shared", shared[n]), shared[:n]) for n in range(sent, len(shared))
        }
        stage = Packer.pack(("work", work), shared) if self._processes else b""
        idle: queue.SimpleQueue[_Process | None] = queue.SimpleQueue()
        for worker in [None] * (self._workers - len(self._processes)) + self._processes:
            idle.put(worker)

        def dispatch(task: Any) -> Any:
            worker = idle.get()
            try:
                return work(task) if worker is None else worker.run(parcels, stage, task, shared)
            finally:
                idle.put(worker)

        pool = ThreadPoolExecutor(self._workers)
        try:
            yield from pool.map(dispatch, tasks)
        finally:
            pool.shutdown(cancel_futures=True)

    def close(self) -> None:
        for process in self._processes:
            process.close()


class _Process:
    def __init__(self) -> None:
        paths = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | _SINGLE_THREADED | paths,
            start_new_session=True,  # Ctrl-C is for the main process, which then ends this one
        )
        self.shared = 0  # how many of the shared objects it has
        self._stage = b""

    def run(
        self, parcels: dict[int, bytes], stage: bytes, task: Any, shared: Sequence[object]
    ) -> Any:
        try:
            while self.shared < len(shared):
                self._send(parcels[self.shared])
                self.shared += 1
            if stage is not self._stage:
                self._send(stage)
                self._stage = stage
            self._send(Packer.pack(("task", task), shared))
            outcome: Outcome = Unpacker(self._process.stdout, ()).load()
        except (EOFError, BrokenPipeError):
            raise NoisewallError(
                f"a worker process ended with code {self._process.wait()}, perhaps for lack of "
                "memory.\nRun the same command again with a lower --memory: it resumes."
            ) from None
        return outcome.unwrap()

    def _send(self, parcel: bytes) -> None:
        self._process.stdin.write(parcel)
        self._process.stdin.flush()

    def close(self) -> None:
        self._process.kill()
        with suppress(OSError, ValueError):
            self._process.communicate()


def serve() -> None:
    """A worker's life: answer on standard output what comes on standard input."""
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    threading.Thread(target=_die_with, args=(os.getppid(),), daemon=True).start()
    gc.set_threshold(200_000, 50, 100)
    shared: list[object] = []
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        kind, item = Unpacker(sys.stdin.buffer, shared).load()
        if kind == "shared":
            shared.append(item)
        elif kind == "work":
            work = item
        else:
            try:
                outcome = Outcome.of(work, item)
            except Exception:
                outcome = Outcome(error=RuntimeError(f"in a worker:\n{traceback.format_exc()}"))
            Packer(answers, ()).dump(outcome)
            answers.flush()


def _die_with(parent: int) -> None:
    """The worker of a killed run must not write beside the run that resumes it."""
    while os.getppid() == parent:
        time.sleep(0.1)
    os._exit(1)
