"""The choice of an engine, and progress bars for its tasks."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

import rich.console
import rich.progress

from noisewall.compute.local import Local
from noisewall.errors import InputError, suggestion
from noisewall.io.locations import Location

GIGABYTE = 10**9

_PROBES = 8
_ENGINES = ("local", "spark")
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")


def core_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def machine_memory() -> int:
    if not hasattr(os, "sysconf"):
        return 8 * GIGABYTE
    limits = [path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.exists()]
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical, *(int(limit) for limit in limits if limit.isdigit())])


@dataclass(frozen=True)
class Resources:
    """What a job may use. None of it changes the result."""

    engine: str = "local"
    master: str | None = None
    workers: int | None = None
    memory: float | None = None  # in gigabytes

    def __post_init__(self) -> None:
        if self.engine not in _ENGINES:
            raise InputError(
                f'--engine: there is no engine "{self.engine}".\n'
                f"{suggestion(self.engine, _ENGINES)}"
            )
        if self.master is not None and self.engine != "spark":
            raise InputError("--master names a Spark master.\nAdd --engine spark, or leave it out.")
        if self.workers is not None and not (type(self.workers) is int and 0 < self.workers < 4096):
            raise InputError(f"--workers is {self.workers!r}.\nGive a whole number from 1 to 4095.")
        if self.memory is not None and not (
            isinstance(self.memory, int | float) and 0 < self.memory < 1e9
        ):
            raise InputError(f"--memory is {self.memory!r}.\nGive a number of gigabytes above 0.")

    @property
    def cores(self) -> int:
        return self.workers or core_count()

    @property
    def memory_bytes(self) -> int:
        return int(0.8 * machine_memory() if self.memory is None else self.memory * GIGABYTE)

    def workers_within_memory(self, bytes_each: int) -> int:
        return max(min(self.cores, self.memory_bytes // bytes_each), 1)


class Engine(Protocol):
    shares_memory: bool

    def run(
        self, work: Callable[[Any], Any], tasks: Sequence[Any], shared: Sequence[object]
    ) -> Iterator[Any]:
        """The results in order. Unless memory is shared, work and tasks must be picklable."""

    def close(self) -> None: ...


class Workers:
    """Runs tasks, on threads until it is told to prepare for more, and shows how far they are."""

    def __init__(self, resources: Resources, bars: rich.progress.Progress | None = None) -> None:
        self.resources, self.bars = resources, bars
        self._engine: Engine = Local(resources.cores, processes=False)
        self._shared: list[object] = []

    @property
    def shares_memory(self) -> bool:
        return self._engine.shares_memory

    def prepare(self, large: bool, bytes_each: int) -> None:
        """Start the engine that suits a job, unless an earlier part of it has."""
        if not self.shares_memory:
            return
        if self.resources.engine == "spark":
            from noisewall.compute.spark import Spark

            self._engine = Spark(self.resources.master)
        else:
            self._engine = Local(self.resources.workers_within_memory(bytes_each), processes=large)

    def check_reach(self, folder: Location, option: str, write: bool = True) -> None:
        """An executor on another machine would write to a folder of that name on its own disk."""
        probes = [folder] * _PROBES * (self.resources.engine == "spark")
        if not all(self.map("Reaching executors", partial(_reaches, write), probes)):
            raise InputError(
                f"Spark's executors cannot reach {folder}{', or write there' * write}.\n"
                f"Give {option} a shared folder, or a URI such as hdfs:// or s3://. In a folder, "
                "they must run as the same user as the driver."
            )

    def share(self, *items: object) -> None:
        """Name large objects that many stages refer to."""
        for item in items:
            if not any(item is known for known in self._shared):
                self._shared.append(item)

    def map(
        self, title: str, work: Callable[[_Task], _Result], tasks: Sequence[_Task]
    ) -> list[_Result]:
        if not tasks:
            return []
        bar = _next_bar(self.bars, title, len(tasks)) if self.bars else None
        results = []
        for result in self._engine.run(work, tasks, self._shared):
            results.append(result)
            if self.bars and bar is not None:
                self.bars.advance(bar)
        return results

    def close(self) -> None:
        self._engine.close()


@contextmanager
def workers(progress: bool, resources: Resources | None = None) -> Iterator[Workers]:
    with _bars() if progress else nullcontext() as bars:
        pool = Workers(resources or Resources(), bars)
        try:
            yield pool
        finally:
            pool.close()


def _reaches(write: bool, folder: Location) -> bool:
    if write and isinstance(folder, Path):
        return os.access(folder, os.W_OK | os.X_OK)
    return folder.exists()


def _next_bar(bars: rich.progress.Progress, title: str, tasks: int) -> rich.progress.TaskID:
    """A job has dozens of stages, and those that took no time make way."""
    if bars.tasks and (bars.tasks[-1].finished_time or 0) < 0.5:
        bars.remove_task(bars.tasks[-1].id)
    return bars.add_task(title, total=tasks)


def _bars() -> rich.progress.Progress:
    return rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.TaskProgressColumn(),
        rich.progress.TimeElapsedColumn(),
        console=rich.console.Console(stderr=True),
        refresh_per_second=4,
    )
