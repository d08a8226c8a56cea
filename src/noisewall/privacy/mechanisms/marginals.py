"""Noisy marginals of one table, and the private choice of one. A kept record is in one cell of any
marginal, and an absolute error from a public guess moves by no more than the counts do."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl

from noisewall.compute.arrays import Array, Ints, Mask, narrow
from noisewall.errors import InputError, KernelError
from noisewall.io.records import RECORDS, check_total, counted_batches, sections_at
from noisewall.privacy.budget import Budget, Sensitivity, count_sensitivities
from noisewall.privacy.guarantee import Guarantee
from noisewall.privacy.records.bounding import kept_of_each, report_cut
from noisewall.privacy.records.coding import Coder
from noisewall.privacy.records.keys import hashes
from noisewall.privacy.session import MeteredMechanism, MeteredSession
from noisewall.spec.column import Column
from noisewall.spec.loading import LoadedSpec
from noisewall.spec.synthesis import MAX_ROWS

_MARGINALS_KEPT = 6000  # more than the pairs of a hundred columns


class PrivateMarginals(MeteredMechanism):
    """Making one checks the limit. Then `read`, `charge`, ask and `finish`, within `with`."""

    def __init__(self, loaded: LoadedSpec, name: object) -> None:
        price = Guarantee.of(loaded.spec.row_unit, loaded.request.budget)
        self._loaded, self._session = loaded, MeteredSession(loaded.request, price, name)
        self._change = count_sensitivities(loaded.spec.data.max_rows or 1)
        self._exact = lru_cache(_MARGINALS_KEPT)(self._count)
        self._labels = map("synth/{}".format, itertools.count(1))

    def read(self, columns: Sequence[Column], rules: Sequence[dict[int, Mask]], data: Any) -> None:
        """Code the records. None of them may match a rule."""
        spec, names = self._loaded.spec, [column.name for column in columns]
        own, parts, total = spec.data, [], 0.0
        named = [*columns, own.count, own.id]
        found = sections_at(self._loaded.folder, own, named, data, own.keeps_some)
        for table in counted_batches(found, own.count):
            coder, total = Coder(table, own), total + float(table[RECORDS].sum())
            kinds = (np.int32 if len(column) < 2**31 else np.int64 for column in columns)
            codes: list[Array] = [*map(np.ndarray.astype, map(coder.categories, columns), kinds)]
            codes += hashes(coder.keys(own.id)) if own.id else ()
            coder.forbid(rules, codes, names)
            parts.append(_merged([*codes, table[RECORDS].to_numpy() * coder.fits]))
        check_total(total, table.name)
        if total > MAX_ROWS and spec.synth.rows is None:
            raise InputError(
                f"there are more than {MAX_ROWS:,} records, the most rows that are made.\n"
                "Set rows under [synth], for a smaller table with the same shares."
            )
        *codes, counts = _merged([*map(np.concatenate, zip(*parts, strict=True))])
        if own.id:
            *codes, one, two = codes
            kept = kept_of_each(one, two, codes, counts, own.max_rows or 1)
            report_cut(found, own, one[kept < counts], (counts - kept).sum())
            *codes, counts = _merged([*codes, kept])
        self._codes, self._counts = [*map(narrow, codes)], counts.astype(float)
        self._sizes = [*map(len, columns)]

    def charge(self, purpose: str) -> None:
        self._session.charge(purpose, (own.tobytes() for own in (*self._codes, self._counts)))

    def derive(self, weights: Mapping[int, int], edges: Ints, cells: Ints, period: int = 0) -> int:
        """Add a column, and return its place. The weighted sum of a record's codes, modulo any
        `period`, lies in one of the runs between the `edges`, and `cells` has each run's cell."""
        if not weights or len(cells) != len(edges) + 1 or cells.min() < 0:
            raise KernelError("each run needs a cell, whether or not anyone is in it")
        sums = sum(int(weight) * self._codes[n].astype(np.int64) for n, weight in weights.items())
        runs = np.searchsorted(np.sort(edges), sums % period if period else sums, "right")
        self._codes.append(narrow(cells)[runs])
        self._sizes.append(int(cells.max()) + 1)
        return len(self._sizes) - 1

    def measure(self, clique: tuple[int, ...], budget: Budget) -> Ints:
        noisy = self._session.noisy(next(self._labels), self._exact(clique), self._change, budget)
        return noisy.reshape([self._sizes[column] for column in clique])

    def select(
        self, guesses: Iterable[tuple[tuple[int, ...], Ints, int, int]], budget: Budget
    ) -> int:
        """Return the place of a guess (clique, counts, allowance, weight) with a high score, which
        is weight * (absolute error - allowance)."""
        scores, heaviest = [], 1
        for clique, counts, allowance, weight in guesses:
            if (
                counts.dtype != np.int64
                or counts.shape != self._exact(clique).shape
                or np.abs(counts.astype(float)).sum() + abs(allowance) > 2**50
                or not 0 < weight < 2**10
            ):
                raise KernelError("the score of this guess could overflow")
            scores.append(weight * (int(np.abs(self._exact(clique) - counts).sum()) - allowance))
            heaviest = max(heaviest, weight)
        change = {name: Sensitivity.of_one(heaviest * own.l1) for name, own in self._change.items()}
        return int(self._session.choose(next(self._labels), [np.array(scores)], change, budget)[0])

    def _count(self, clique: tuple[int, ...]) -> Ints:
        """Sums of floats are exact here, being far below 2^53."""
        places, cells = np.zeros(len(self._counts), np.int64), 1
        for column in clique:
            places *= self._sizes[column]
            places += self._codes[column]
            cells *= self._sizes[column]
        return narrow(np.bincount(places, self._counts, cells).astype(np.int64))


def _merged(columns: list[Array]) -> list[Array]:
    """Return the distinct rows in order, with the last column added up, and none for a zero."""
    *keys, count = (frame := pl.DataFrame(columns, orient="col")).columns
    return [
        own.to_numpy() for own in frame.filter(pl.col(count) > 0).group_by(keys).sum().sort(keys)
    ]
