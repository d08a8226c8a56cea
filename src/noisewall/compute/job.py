"""Stages of tasks whose results are stored. Run again, a job skips the tasks it has done."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from noisewall.compute.pieces import Pieces
from noisewall.compute.storage import ArrayStore, Bundle
from noisewall.compute.tiles import Tile
from noisewall.compute.workers import Workers

_Task = TypeVar("_Task")


@dataclass(frozen=True)
class Job:
    """Runs stages on `workers`, and keeps their results in `array_store` under `group`."""

    workers: Workers
    array_store: ArrayStore
    group: str = "job"

    def within(self, group: str) -> "Job":
        """Return the same job, with its results stored in a subgroup."""
        return replace(self, group=f"{self.group}/{group}")

    def stage(
        self, name: str, title: str, work: Callable[[Tile], Bundle], tiles: Sequence[Tile]
    ) -> Pieces:
        """Run `work` on each tile whose result is not stored yet, and return all the results.

        At each level, `name` must stand for one `work`, which always gives the same result.
        """
        pieces = Pieces(self.array_store, f"{self.group}/{name}", tuple(tiles))
        self._do(title, work, {pieces.name(tile): tile for tile in tiles})
        return pieces

    def each(
        self, name: str, title: str, work: Callable[[_Task], Bundle], tasks: Sequence[_Task]
    ) -> list[Bundle]:
        """Do the same for tasks that are not tiles, and return copies of the results."""
        named = {f"{self.group}/{name}/{number}": task for number, task in enumerate(tasks)}
        self._do(title, work, named)
        bundles = map(self.array_store.get, named)
        return [{key: np.array(array) for key, array in bundle.items()} for bundle in bundles]

    def _do(self, title: str, work: Callable[[_Task], Bundle], tasks: dict[str, _Task]) -> None:
        missing = [(name, task) for name, task in tasks.items() if not self.array_store.has(name)]
        self.workers.map(title, partial(_keep, work, self.array_store), missing)


def _keep(work: Callable[[_Task], Bundle], store: ArrayStore, named: tuple[str, _Task]) -> None:
    store.put(named[0], work(named[1]))
