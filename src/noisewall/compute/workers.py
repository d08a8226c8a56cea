"""The choice of an engine, and progress bars for its tasks."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import loky  # type: ignore[import-untyped, unused-ignore]
import psutil  # type: ignore[import-untyped, unused-ignore]
import rich.console
import rich.progress

from noisewall.compute import spark
from noisewall.compute.local import Local
from noisewall.errors import InputError, check_among
from noisewall.io.locations import Location

GIGABYTE = 10**9

_PROBES = 8
# In a stage that is over sooner, more threads would mostly fight for the interpreter lock.
_SECONDS_ON_ONE_THREAD = 1.0
_ENGINES = ("local", "spark")
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Resources:
    """What a job may use. None of it changes the result."""

    engine: str = "local"
    master: str | None = None
    workers: int | None = None
    memory: float | None = None  # in gigabytes

    def __post_init__(self) -> None:
        check_among(self.engine, _ENGINES, f'--engine: there is no engine "{self.engine}"')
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
        """Return how many cores to use: by default all that a container's quota allows."""
        return self.workers or loky.cpu_count()

    @property
    def memory_bytes(self) -> int:
        """Return how much memory to use: by default 80% of the machine's or the container's."""
        if self.memory is not None:
            return int(self.memory * GIGABYTE)
        caps = [path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.exists()]
        return int(0.8 * min([psutil.virtual_memory().total, *map(int, filter(str.isdigit, caps))]))

    def workers_within_memory(self, bytes_each: int) -> int:
        """Return how many workers fit into the memory, and at least one."""
        return max(min(self.cores, self.memory_bytes // bytes_each), 1)


class Workers:
    """Runs tasks, on threads until `prepare` starts another engine, and shows their progress."""

    def __init__(self, resources: Resources, bars: rich.progress.Progress | None = None) -> None:
        self.resources, self._bars, self.shares_memory = resources, bars, True
        self._engine: Local | spark.Spark = self._threads(resources.cores)
        self._shared: dict[int, object] = {}

    def prepare(self, large: bool, bytes_each: int) -> None:
        """Start the engine that suits a job, unless an earlier part of it has."""
        if not self.shares_memory:
            return
        if self.resources.engine == "spark":
            self._engine = spark.Spark(self.resources.master)
        else:
            count = self.resources.workers_within_memory(bytes_each)
            self._engine = Local(count, processes=True) if large else self._threads(count)
        self.shares_memory = self.resources.engine == "local" and not large

    def _threads(self, count: int) -> Local:
        """Return an engine of threads, which all start at once only if they were asked for."""
        head_start = 0 if self.resources.workers else _SECONDS_ON_ONE_THREAD
        return Local(count, processes=False, head_start=head_start)

    def check_reach(self, folder: Location, option: str, write: bool = True) -> None:
        """Refuse a folder that Spark's executors do not share with the driver.

        An executor on another machine would write to a folder of that name on its own disk.
        """
        if self.resources.engine != "spark":
            return
        if not all(self.map("Reaching executors", partial(_reaches, write), [folder] * _PROBES)):
            raise InputError(
                f"Spark's executors cannot reach {folder}{', or write there' * write}.\n"
                f"Give {option} a shared folder, or a URI such as hdfs:// or s3://. In a folder, "
                "they must run as the same user as the driver."
            )

    def share(self, *items: object) -> None:
        """Name large objects that many stages refer to, so that a worker gets each only once."""
        self._shared |= {id(item): item for item in items}

    def map(
        self, title: str, work: Callable[[_Task], _Result], tasks: Sequence[_Task]
    ) -> list[_Result]:
        """Return the result of `work` for each task, in order.

        A task may run twice. Unless memory is shared, work and tasks must be picklable.
        """
        if not tasks:
            return []
        results = self._engine.run(work, tasks, [*self._shared.values()])
        return list(self.track(title, results, len(tasks)))

    def track(self, title: str, items: Iterable[_Result], total: int) -> Iterable[_Result]:
        """Return the items, under a progress bar that replaces the last if that took no time."""
        if not (bars := self._bars):
            return items
        if bars.tasks and (bars.tasks[-1].finished_time or 0) < 0.5:
            bars.remove_task(bars.tasks[-1].id)
        return bars.track(items, total, description=title)

    def close(self) -> None:
        """Stop the engine."""
        self._engine.close()


@contextmanager
def workers(progress: bool, resources: Resources | None = None) -> Iterator[Workers]:
    """Yield workers, with progress bars if asked, and stop them on leaving."""
    bars = rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.TaskProgressColumn(),
        rich.progress.TimeElapsedColumn(),
        console=rich.console.Console(stderr=True),
        refresh_per_second=4,
    )
    pool = Workers(resources or Resources(), bars if progress else None)
    with bars if progress else nullcontext(), closing(pool):
        yield pool


def _reaches(write: bool, folder: Location) -> bool:
    if write and isinstance(folder, Path):
        return os.access(folder, os.W_OK | os.X_OK)
    return folder.exists()
