"""The loss of several charges together, by the dates of a record and the size of a contributor."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import product
from typing import Any

from noisewall.privacy.accounts import worst_case
from noisewall.privacy.budget import Neighbors, exact
from noisewall.privacy.guarantee import Guarantee, Loss, smallest

_PIECES_SHOWN = (1, 2, 5, 10, 100)


def worst_loss(
    guarantees: Iterable[Guarantee],
    neighbors: Neighbors,
    sizes: Mapping[str, Fraction] | None = None,
) -> Loss:
    """Return the most that a unit loses, if it has these `sizes` in the columns that were split.

    In any other column it fits in one piece.
    """
    always, dated = Loss(), []
    for own in guarantees:
        pieces = (
            math.ceil((sizes or {}).get(column, 0) / exact(size)) for column, size in own.splits
        )
        loss = _of_pieces(own.losses[neighbors], max([1, *pieces]))
        if own.scope:
            dated.append((own.scope, loss))
        else:
            always += loss
    rho = worst_case([(period, loss.rho) for period, loss in dated], neighbors)
    pure = [(period, loss.epsilon) for period, loss in dated if loss.epsilon is not None]
    return always + Loss(worst_case(pure, neighbors) if len(pure) == len(dated) else None, rho)


def loss_by_size(
    guarantees: Sequence[Guarantee], neighbors: Neighbors, shown: Callable[[Loss], dict[str, Any]]
) -> dict[str, Any]:
    """Return the key `loss_by_size` of a statement, or nothing if no amount was split.

    A row holds for a unit that is as many pieces large in every column.
    """
    splits, rows = smallest(split for own in guarantees for split in own.splits), []
    for (column, _), pieces in product(splits, _PIECES_SHOWN):
        sizes = {name: pieces * exact(piece) for name, piece in splits}
        loss = shown(worst_loss(guarantees, neighbors, sizes))
        rows.append({"column": column, "size": float(sizes[column]), **loss})
    limits = {row["column"]: row["size"] for row in reversed(rows)}
    return {"holds_up_to": limits, "loss_by_size": rows} if rows else {}


def _of_pieces(loss: Loss, pieces: int) -> Loss:
    pure = loss.epsilon and loss.epsilon * pieces
    return replace(loss, epsilon=pure, unsampled_rho=loss.unsampled_rho * pieces**2)
