"""Draw repeatable samples of values, which guide the search for exact quantiles.

Random numbers come from the finaliser of SplitMix64 (Steele, Lea and Flood, 2014).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.compiled.jit import jit
from pipeline.kde.core.points import Points
from pipeline.kde.core.reduction import Reduction

_BLOCK = 512


class Draws(NamedTuple):
    """Draws are values sampled from several slots: slot `slots[k]` has the next `counts[k]`.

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
        """Return one slot's values and, if rows have weights, the weight that each stands for."""
        run = slice(self.starts[slot], self.starts[slot + 1])
        return self.values[run], np.abs(self.stands_for[run]) if len(self.stands_for) else None


@jit(inline=True)
def uniform(counter: int) -> float:
    """Hash a counter to a number in [0, 1)."""
    bits = np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(bits >> np.uint64(11)) * 2.0**-53


@jit(inline=True)
def _draw_evenly(values: Floats, rate: float, salt: int, drawn: Floats) -> int:
    """Draw one value at random from each stretch of 1 / rate rows, and return how many."""
    stretches, per_rate = math.ceil(len(values) * rate), 1 / rate
    for k in range(stretches):
        row = int((k + uniform(salt + k)) * per_rate) if rate < 1 else k
        drawn[k] = values[np.uint64(min(row, len(values) - 1))]
    past_the_end = stretches - 1 + uniform(salt + stretches - 1) >= len(values) * rate
    return stretches - int(rate < 1 and past_the_end)


@jit(inline=True)
def _draw_by_weight(
    values: Floats,
    weights: Floats,
    rate: float,
    typical: float,
    salt: int,
    drawn: Floats,
    stands_for: Floats,
) -> int:
    """Draw each row independently, by a chance that half follows its weight. Return how many."""
    least, per_weight, total = (1.0 if rate >= 1 else rate / 2), rate / 2 / typical, 0
    chosen, rows = np.empty(_BLOCK, np.bool_), np.empty(_BLOCK, np.uint64)
    for first in range(0, len(values), _BLOCK):
        count, taken = min(_BLOCK, len(values) - first), 0
        for k in range(count):
            chance = least + per_weight * weights[np.uint64(first + k)]
            chosen[k] = uniform(salt + first + k) < chance
        for k in range(count):  # With no branch to mispredict.
            rows[np.uint64(taken)] = first + k
            taken += chosen[k]
        for row in rows[:taken]:
            chance = least + per_weight * weights[row]
            drawn[total] = values[row]
            stands_for[total] = weights[row] / chance if chance < 1 else -weights[row]
            total += 1
    return total


@jit(reorder=True, inline=True)
def _mean(values: Floats) -> float:
    total = 0.0
    for k in range(len(values)):
        total += values[k]
    return total / len(values)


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
    room = len(values)
    if weights is None:
        room = min(room, int(room * rates.max()) + len(rates) + 1)
    drawn, stands_for = np.empty(room), np.empty(0 if weights is None else room)
    counts = np.zeros(len(rates), np.int64)
    total = _draw(values, weights, starts, rates, typical_weights, seed, drawn, stands_for, counts)
    (slots,) = counts.nonzero()
    return Draws(drawn[:total].copy(), stands_for[:total].copy(), slots + first_slot, counts[slots])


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
    total = 0
    for slot in range(len(starts) - 1):
        begin, end, rate = starts[slot], starts[slot + 1], min(rates[slot], 1.0)
        if begin == end:
            continue
        run, salt = values[begin:end], (seed << 24) + begin
        if weights is None:
            counts[slot] = _draw_evenly(run, rate, salt, drawn[total:])
        else:
            w, outputs = weights[begin:end], (drawn[total:], stands_for[total:])
            typical = typical_weights[slot] or _mean(w)
            counts[slot] = _draw_by_weight(run, w, rate, typical, salt, *outputs)
        total += counts[slot]
    return total


@jit()
def _scatter(source: Floats | Ints, slots: Ints, counts: Ints, free: Ints, target: Floats) -> None:
    """Copy each slot's values to its next free places in the target."""
    done = 0
    for k in range(len(slots)):
        for i in range(counts[k]):
            target[free[slots[k]] + i] = source[done + i]
        free[slots[k]] += counts[k]
        done += counts[k]


def sort_draws(batches: Sequence[Draws], slots: int) -> SortedDraws:
    """Gather the draws of all batches by slot, and sort each slot's."""
    starts = np.zeros(slots + 1, np.int64)
    for draws in batches:
        starts[draws.slots + 1] += draws.counts
    starts = starts.cumsum()
    values, stands_for = np.empty(starts[-1]), np.empty(sum(len(d.stands_for) for d in batches))
    for field, target in enumerate((values, stands_for) if len(stands_for) else (values,)):
        free = starts.copy()
        for draws in batches:
            _scatter(draws[field], draws.slots, draws.counts, free, target)
    for slot in (starts[1:] - starts[:-1] > 1).nonzero()[0]:
        run = slice(starts[slot], starts[slot + 1])
        if len(stands_for):
            ascending = values[run].argsort()
            values[run], stands_for[run] = values[run][ascending], stands_for[run][ascending]
        else:
            values[run].sort()
    return SortedDraws(values, stands_for, starts)


@dataclass(frozen=True)
class DrawSample(Reduction[list[Draws]]):
    """This reduction samples every column. Column c of group g is slot `c * groups + g`."""

    rates: Floats  # Per group.

    def start(self) -> list[Draws]:
        return []

    def add(self, state: list[Draws], points: Points) -> None:
        groups, unknown = len(self.rates), np.zeros(len(self.rates))
        for c, values in enumerate(points.columns):
            rows = values, points.weights, points.starts
            state.append(thin(*rows, self.rates, unknown, points.seed, c * groups))

    def merge(self, first: list[Draws], second: list[Draws]) -> list[Draws]:
        return first + second
