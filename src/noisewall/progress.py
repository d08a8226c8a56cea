"""Progress bars, and work spread over the cores."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import rich.console
import rich.progress

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")


def core_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@dataclass(frozen=True)
class Workers:
    """Runs tasks on threads and shows how far they are."""

    bars: rich.progress.Progress | None = None

    def map(
        self, title: str, work: Callable[[_Task], _Result], tasks: Sequence[_Task]
    ) -> list[_Result]:
        pool = ThreadPoolExecutor(core_count())
        bar = self.bars.add_task(title, total=len(tasks)) if self.bars and tasks else None
        results = []
        try:
            for result in pool.map(work, tasks):
                results.append(result)
                if self.bars and bar is not None:
                    self.bars.advance(bar)
        finally:
            pool.shutdown(cancel_futures=True)
        return results


@contextmanager
def workers(progress: bool) -> Iterator[Workers]:
    if not progress:
        yield Workers()
        return
    with rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.TaskProgressColumn(),
        rich.progress.TimeElapsedColumn(),
        console=rich.console.Console(stderr=True),
        refresh_per_second=4,
    ) as bars:
        yield Workers(bars)
