"""Which combinations of categories [[impossible]] allows, without a list of all combinations."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from noisewall.compute.arrays import Array, Ints, Mask, classify
from noisewall.errors import InputError

Condition = dict[int, Mask]  # by attribute, the categories of which a record must have one

_MAX_COMBINATIONS = 4_000_000


@dataclass(frozen=True)
class Linked:
    """Attributes that rules tie together. Categories that no rule tells apart form a class."""

    classes: dict[int, Ints]  # by attribute, in order: each category's class
    allowed: Mask  # with an axis for each attribute

    def among(self, attributes: Iterable[int]) -> "Linked":
        """Return what is allowed of some attributes, if the others may have any category."""
        kept = {own: self.classes[own] for own in sorted(self.classes.keys() & set(attributes))}
        others = tuple(axis for axis, own in enumerate(self.classes) if own not in kept)
        return Linked(kept, np.asarray(self.allowed.any(axis=others)))

    def allows(self, codes: Mapping[int, Array]) -> Mask:
        """Return whether each record is possible, as far as the given attributes tell."""
        known = self.among(codes)
        return known.allowed[tuple(own[codes[index]] for index, own in known.classes.items())]

    def mend(self, codes: Mapping[int, Array], attribute: int, order: Ints) -> None:
        """Give each impossible record the first category in `order` that its others allow."""
        wrong = np.flatnonzero(~self.allows(codes))
        firsts = np.unique(self.classes[attribute][order], return_index=True)[1]
        for category in order[np.sort(firsts)]:
            codes[attribute][wrong] = category
            wrong = wrong[~self.allows({index: own[wrong] for index, own in codes.items()})]


def link(rules: Sequence[Condition]) -> tuple[Linked, ...]:
    """Return the sets of attributes that the rules connect, each with what it allows."""
    sets: list[set[int]] = []
    for rule in rules:
        joined = set(rule).union(*(own for own in sets if own & set(rule)))
        sets = [own for own in sets if not own & joined] + [joined]
    return tuple(_linked([rule for rule in rules if set(rule) <= own], own) for own in sets)


def _linked(rules: list[Condition], attributes: set[int]) -> Linked:
    classes, firsts = {}, {}
    for index in sorted(attributes):
        masks = [rule[index] for rule in rules if index in rule]
        classes[index], firsts[index] = classify(masks, len(masks[0]))
    if math.prod(shape := [*map(len, firsts.values())]) > _MAX_COMBINATIONS:
        raise InputError(
            f"[[impossible]]: the rules tie {len(shape)} attributes together, in more than "
            f"{_MAX_COMBINATIONS:,} ways.\nKeep the rules that matter most."
        )
    allowed, grid = np.ones(shape, bool), dict(zip(firsts, np.ix_(*firsts.values()), strict=True))
    for rule in rules:
        allowed &= ~reduce(np.logical_and, (mask[grid[index]] for index, mask in rule.items()))
    if not allowed.any():
        raise InputError("[[impossible]]: every combination is ruled out.\nRemove a rule.")
    return Linked(classes, allowed)


def representatives(
    labellings: Mapping[int, Sequence[Array]], linked: Sequence[Linked]
) -> dict[int, Ints]:
    """Return, by attribute, the categories of a possible record for each combination of labels.

    A combination may come several times, where the rules tell its categories apart.
    """
    firsts = []
    for index, own in labellings.items():
        by_rules = [each.classes[index] for each in linked if index in each.classes]
        firsts.append(classify([*own, *by_rules], len(own[0]))[1])
    grid = np.meshgrid(*firsts, indexing="ij")
    codes = {index: own.ravel() for index, own in zip(labellings, grid, strict=True)}
    possible = np.ones(math.prod(map(len, firsts)), bool)
    for each in linked:
        possible &= each.allows(codes)
    return {index: own[possible] for index, own in codes.items()}
