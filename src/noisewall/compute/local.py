"""The engine on this machine: threads for a small job, and processes for a large one.

Part of each task holds the interpreter lock, so only processes use every core fully. They come
from loky, because `multiprocessing` would run the caller's script again in each. Every process
has an executor of its own, so that it is sent each shared object exactly once.
"""

import copy
import gc
import multiprocessing.connection
import os
import queue
import signal
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from typing import Any

import loky  # type: ignore[import-untyped, unused-ignore]

from noisewall.compute.interruption import stop_on
from noisewall.compute.pickling import Outcome, Work, dumps, loads, outcome_of, unwrap
from noisewall.errors import NoisewallError

_ENVIRONMENT = {
    "POLARS_MAX_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONSAFEPATH": "1",  # no file in the working folder may stand in for a module
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18",  # loky would replace a worker that has grown
}

_received: list[Any] = []  # in a child: the shared objects, the stage's work, and the task


class Local:
    """Runs tasks on so many workers, of which this process is always one.

    In each stage, the first worker runs alone for the seconds of its `head_start`.
    """

    def __init__(self, workers: int, processes: bool, head_start: float = 0) -> None:
        self._head_start = head_start
        self._workers, self._pickled = workers, 0  # a count of the shared objects
        # For each child, the pickles that it lacks, with their places in its `_received`.
        self._unsent: dict[Any, list[tuple[int, bytes]]] = {}
        if processes:
            self._lifeline = multiprocessing.Pipe(duplex=False)
            self._unsent = {_start_child(self._lifeline[0]): [] for _ in range(workers - 1)}

    def run(self, work: Work, tasks: Sequence[Any], shared: Sequence[object]) -> Iterator[Any]:
        """Yield the result of each task in order. `shared` may only grow from call to call."""
        if len(tasks) == 1 or self._workers == 1:
            yield from map(work, tasks)
            return
        if self._unsent:
            work, tasks = self._dispatcher(work, tasks, shared), range(len(tasks))
        stop, ended, delays = threading.Event(), threading.Event(), iter([0])

        def start_thread() -> None:
            stop_on(stop)
            ended.wait(next(delays, self._head_start))

        threads = ThreadPoolExecutor(self._workers, initializer=start_thread)
        try:
            yield from threads.map(work, tasks)
        except KeyboardInterrupt:
            stop.set()
            self.close()  # or the threads would wait for the children's tasks
            raise
        except BrokenExecutor:
            raise NoisewallError(
                "a worker process was killed or crashed, perhaps for lack of memory.\n"
                "Run the same command again with a lower --memory: it resumes."
            ) from None
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            ended.set()
            threads.shutdown()

    def _dispatcher(self, work: Work, tasks: Sequence[Any], shared: Sequence[object]) -> Work:
        """Return a function that runs the task of a given number on the next idle worker.

        Tasks that run in this process fill caches, and pickling fails on an object that changes.
        So all that the children need is pickled or copied here, before any task runs. Tasks are
        copied because, unlike pickles, copies of data frames take no memory.
        """
        items, idle = [*shared, work], queue.SimpleQueue[Any]()
        new = [(n, dumps(items[n], items[:n])) for n in range(self._pickled, len(items))]
        copies = copy.deepcopy(tasks, {id(item): item for item in shared})
        idle.put(None)  # stands for this process
        for child, unsent in self._unsent.items():
            unsent[:] = [old for old in unsent if old[0] < self._pickled] + new
            idle.put(child)
        self._pickled = len(shared)

        def run_task(number: int) -> Any:
            child = idle.get()
            try:
                if child is None:
                    return work(tasks[number])
                pickles = [*self._unsent[child], (len(items), dumps(copies[number], shared))]
                outcome = child.submit(_run_task, pickles).result()
                self._unsent[child] = []
                return unwrap(outcome)
            finally:
                idle.put(child)

        return run_task

    def close(self) -> None:
        """Kill the child processes."""
        for child in self._unsent:
            child.shutdown(kill_workers=True)


def _start_child(lifeline: Any) -> Any:
    # Python lets no daemon, such as a worker of `multiprocessing.Pool`, have children, because
    # they could be orphaned. These cannot.
    multiprocessing.current_process().daemon = False
    child = loky.ProcessPoolExecutor(1, env=_ENVIRONMENT, initializer=_set_up, initargs=[lifeline])
    child.submit(int)  # starts it now, so that it is ready for the first stage
    return child


def _set_up(lifeline: Any) -> None:
    """Make a child end with its parent, which alone holds the other end of the pipe `lifeline`.

    The worker of a killed run must not write beside the run that resumes it.
    """

    def exit_with_parent() -> None:
        multiprocessing.connection.wait([lifeline])
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C, and ends this one
    gc.set_threshold(500_000, 50, 100)


def _run_task(pickles: list[tuple[int, bytes]]) -> Outcome:
    for place, pickled in pickles:
        _received[place:] = [loads(pickled, _received)]
    return outcome_of(_received[-2], _received.pop())
