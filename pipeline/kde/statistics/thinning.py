"""Repeatable samples of values, which guide the search for exact quantiles."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pipeline.kde.arrays import Floats, Ints
from pipeline.kde.jit import jit
from pipeline.kde.points import Points


class Draws(NamedTuple):
    """Sampled values from several slots: slot `slots[k]` has the next `counts[k]` of them.

    With weights, `stands_for` is the weight of the rows that a draw represents; it is negative for
    a row that was certain to be drawn, which adds no uncertainty. Without weights it is empty.
    """

    values: Floats
    stands_for: Floats
    slots: Ints
    counts: Ints


class SortedDraws(NamedTuple):
    """Slot s has the ascending values `starts[s]:starts[s + 1]`."""

    values: Floats
    stands_for: Floats
    starts: Ints

    def of(self, slot: int) -> tuple[Floats, Floats | None]:
        """One slot's values and, if rows have weights, the weight that each stands for."""
        run = slice(self.starts[slot], self.starts[slot + 1])
        return self.values[run], np.abs(self.stands_for[run]) if len(self.stands_for) else None


@jit(inline=True)
def _uniform(counter: int) -> float:
    """A hash of the counter, spread over [0, 1): the SplitMix64 finaliser."""
    bits = np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(bits >> np.uint64(11)) * 2.0**-53


@jit()
def _draw(
    values: Floats,
    weights: Floats | None,
    starts: Ints,
    rates: Floats,
    typical_weights: Floats,
    seed: int,
    drawn: Floats,
    stands_for: Floats,
    counts: Ints,
) -> int:
    """One draw from a random place in each stretch of 1 / rate rows; heavy rows count for more."""
    total = 0
    for slot in range(len(starts) - 1):
        begin, end, rate = starts[slot], starts[slot + 1], rates[slot]
        if begin == end:
            continue
        before, stretch, salt = total, 0, (seed << 24) + begin
        target = _uniform(salt)
        if weights is None:
            if rate >= 1:
                for row in range(begin, end):
                    drawn[total + row - begin] = values[row]
                total += end - begin
            else:
                while target < (end - begin) * rate and total - before < end - begin:
                    drawn[total] = values[min(begin + int(target / rate), end - 1)]
                    total += 1
                    stretch += 1
                    target = stretch + _uniform(salt + stretch)
        else:
            typical = typical_weights[slot] or weights[begin:end].mean()
            per_weight, passed = rate / 2 / typical, 0.0
            for row in range(begin, end):
                chance = 1.0 if rate >= 1 else rate / 2 + per_weight * weights[row]
                share = -1.0
                if chance < 1:
                    share = 0.0
                    passed += chance
                    while target < passed:
                        share += 1 / chance
                        stretch += 1
                        target = stretch + _uniform(salt + stretch)
                if share != 0:
                    drawn[total], stands_for[total] = values[row], share * weights[row]
                    total += 1
        counts[slot] = total - before
    return total


def thin(
    values: Floats,
    weights: Floats | None,
    starts: Ints,
    rates: Floats,
    typical_weights: Floats,
    seed: int,
    first_slot: int,
) -> Draws:
    """Sample each slot's values at its rate; a rate of 1 keeps them all.

    Where the typical weight is 0, the mean weight in this batch serves.
    """
    drawn = np.empty(len(values))
    stands_for = np.empty(0 if weights is None else len(values))
    counts = np.zeros(len(rates), np.int64)
    total = _draw(values, weights, starts, rates, typical_weights, seed, drawn, stands_for, counts)
    (slots,) = counts.nonzero()
    return Draws(drawn[:total].copy(), stands_for[:total].copy(), slots + first_slot, counts[slots])


@jit()
def _file_under_slots(
    source: Floats | Ints, slots: Ints, counts: Ints, free: Ints, target: Floats
) -> None:
    done = 0
    for k, slot in enumerate(slots):
        for i in range(counts[k]):
            target[free[slot] + i] = source[done + i]
        free[slot] += counts[k]
        done += counts[k]


def sort_draws(parts: Sequence[Draws], slots: int) -> SortedDraws:
    starts = np.zeros(slots + 1, np.int64)
    for part in parts:
        starts[part.slots + 1] += part.counts
    starts = starts.cumsum()
    values, stands_for = np.empty(starts[-1]), np.empty(sum(len(p.stands_for) for p in parts))
    for field, target in enumerate((values, stands_for)):
        free = starts.copy()
        for part in parts if len(target) else ():
            _file_under_slots(part[field], part.slots, part.counts, free, target)
    for slot in (starts[1:] - starts[:-1] > 1).nonzero()[0]:
        run = slice(starts[slot], starts[slot + 1])
        if len(stands_for):
            ascending = values[run].argsort()
            values[run], stands_for[run] = values[run][ascending], stands_for[run][ascending]
        else:
            values[run].sort()
    return SortedDraws(values, stands_for, starts)


@dataclass(frozen=True)
class DrawSample:
    """The reduction that samples every column; column c of group g is slot `c * groups + g`."""

    rates: Floats  # Per group.
    size: int = 0

    def start(self) -> list[Draws]:
        return []

    def add(self, state: list[Draws], points: Points) -> None:
        groups, unknown = len(self.rates), np.zeros(len(self.rates))
        state.extend(
            thin(
                values, points.weights, points.starts, self.rates, unknown, points.seed, c * groups
            )
            for c, values in enumerate(points.columns)
        )

    def merge(self, first: list[Draws], second: list[Draws]) -> list[Draws]:
        return first + second
