"""Weigh the rows below some brackets, and sample those inside."""

from dataclasses import dataclass

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.compiled.jit import jit
from pipeline.kde.compiled.simd import lowest_set_bit
from pipeline.kde.core.points import Points, read_only
from pipeline.kde.core.reduction import Reduction
from pipeline.kde.summary.reductions.sample import Draws, thin

# A bracket's tally: four weights, then the number of rows strictly inside. Rows equal to an end
# are only weighed, so no number of ties can fill the memory.
BELOW, AT_LOW, INSIDE, AT_HIGH, ROWS_INSIDE = range(5)


@jit(reorder=True, inline=True)
def _compare(
    values: Floats, weights: Floats | None, begin: int, count: int, low: float, high: float
) -> tuple[float, int]:
    """Return the weight below the bracket and a bit for each value in it, for up to 64 values."""
    below, mask = 0.0, 0
    for bit in range(count):
        row = np.uint64(begin + bit)
        below += (1.0 if weights is None else weights[row]) if values[row] < low else 0.0
        mask |= int((values[row] >= low) & (values[row] <= high)) << bit
    return below, mask


@jit(inline=True)
def append_bits(mask: int, first: int, rows: Ints, count: int) -> int:
    """Append `first` plus the place of each 1. `rows` needs a spare entry."""
    for _ in range(2):  # Most masks have no more, and a branch on them could not be predicted.
        rows[np.uint64(count)] = first + lowest_set_bit(mask)
        count, mask = count + (mask != 0), mask & (mask - 1)
    while mask:
        rows[np.uint64(count)] = first + lowest_set_bit(mask)
        count, mask = count + 1, mask & (mask - 1)
    return count


@jit()
def _sift(
    values: Floats,
    weights: Floats | None,
    starts: Ints,
    ends: Floats,
    tallies: Floats,
    inside: Ints,
    inside_starts: Ints,
) -> None:
    count = 0
    brackets = ends.shape[1]
    for group in range(len(starts) - 1):
        for bracket in range(brackets):
            low, high = ends[group, bracket, 0], ends[group, bracket, 1]
            if low <= high:  # An unused bracket is empty.
                below = at_low = within = at_high = 0.0
                before = count
                for begin in range(starts[group], starts[group + 1], 64):
                    left = starts[group + 1] - begin
                    if left >= 64:  # A constant count lets the comparisons unroll.
                        lighter, mask = _compare(values, weights, begin, 64, low, high)
                    else:
                        lighter, mask = _compare(values, weights, begin, left, low, high)
                    below += lighter
                    count = append_bits(mask, begin, inside, count)
                candidates, count = count, before
                for k in range(before, candidates):
                    row = np.uint64(inside[k])
                    weight = 1.0 if weights is None else weights[row]
                    if values[row] == low:
                        at_low += weight
                    elif values[row] == high:
                        at_high += weight
                    else:
                        within += weight
                        inside[count] = row
                        count += 1
                tally = tallies[group, bracket]
                tally[BELOW] += below
                tally[AT_LOW] += at_low
                tally[INSIDE] += within
                tally[AT_HIGH] += at_high
                tally[ROWS_INSIDE] += count - before
            inside_starts[group * brackets + bracket + 1] = count


Sifted = tuple[Floats, list[Draws]]


@dataclass
class Sift(Reduction[Sifted]):
    """Its arrays are per column, group and bracket. The brackets of one series do not overlap."""

    ends: Floats
    rates: Floats
    typical_weights: Floats

    def __post_init__(self) -> None:
        self.size = 5 * self.rates.size

    def start(self) -> Sifted:
        return np.zeros((*self.rates.shape, 5)), []

    def add(self, state: Sifted, points: Points) -> None:
        tallies, draws = state
        slots = self.rates[0].size
        inside, starts = np.empty(points.starts[-1] + 1, np.int64), np.zeros(slots + 1, np.int64)
        for c, values in enumerate(points.columns):
            _sift(values, points.weights, points.starts, self.ends[c], tallies[c], inside, starts)
            rows = inside[: starts[-1]]
            weights = None if points.weights is None else read_only(points.weights[rows])
            rates, typical = self.rates[c].ravel(), self.typical_weights[c].ravel()
            kept = read_only(values[rows])
            draws.append(thin(kept, weights, starts, rates, typical, points.seed, c * slots))

    def merge(self, first: Sifted, second: Sifted) -> Sifted:
        return first[0] + second[0], first[1] + second[1]
