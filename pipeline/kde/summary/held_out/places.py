"""Merge a map's rows into distinct places, none of which may outweigh the others."""

from typing import NamedTuple

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.compiled.jit import jit
from pipeline.kde.compiled.simd import bits_of_float
from pipeline.kde.summary.reductions.sample import uniform

_MOST_SHARE = 0.01  # Of the weight, for one place. A pile of placeholders counts for no more.
_INDEX_BITS = 22  # A sample has fewer rows than this many bits can count.


class Places(NamedTuple):
    """Places come in a random order that does not depend on the order of the rows."""

    x: Floats
    y: Floats
    weights: Floats
    rows: Floats  # How many were drawn at each.
    repeated: Floats  # The share of each one's weight that remains if one row is held out.

    @classmethod
    def of(cls, x: Floats, y: Floats, weights: Floats, weights_are_counts: bool) -> "Places":
        keys, merged = np.empty(len(x), np.int64), np.zeros((4, len(x)))
        _hash(x, y, keys)
        keys.sort()
        x, y, weights, rows = merged[:, : _merge(x, y, weights, keys, merged)]
        repeated = 1 - 1 / np.maximum(weights if weights_are_counts else rows, 1)
        if weights.max() > _MOST_SHARE * weights.sum():
            typical = np.median(weights)
            for _ in range(8):  # Each round lowers the total, and with it the cap.
                weights = np.minimum(weights, max(_MOST_SHARE * weights.sum(), typical))
        return cls(x, y, weights / weights.sum(), rows, repeated)

    def by_weight(self, count: int) -> tuple[Ints, Floats]:
        """Return up to so many places, and the share of the weight that each stands for."""
        if len(self.x) <= count:
            return np.arange(len(self.x)), self.weights
        ends = self.weights.cumsum()
        drawn = ends.searchsorted((np.arange(count) + 0.5) / count * ends[-1])
        chosen, times = np.unique(drawn, return_counts=True)
        return chosen, times / count


@jit()
def _hash(x: Floats, y: Floats, keys: Ints) -> None:
    """Write keys that have a hash of the place in their high bits, and the row in the low ones."""
    for row in range(len(x)):
        scrambled = int(uniform(bits_of_float(x[row] + 0.0)) * 2.0**53)
        share = uniform(scrambled + bits_of_float(y[row] + 0.0))
        keys[row] = (int(share * 2.0 ** (63 - _INDEX_BITS)) << _INDEX_BITS) + row


@jit()
def _merge(x: Floats, y: Floats, weights: Floats, keys: Ints, merged: Floats) -> int:
    place, last = -1, -1
    for key in keys:
        row = np.uint64(key & ((1 << _INDEX_BITS) - 1))
        place += key >> _INDEX_BITS != last
        last = key >> _INDEX_BITS
        merged[0, place], merged[1, place] = x[row], y[row]
        merged[2, place] += weights[row]
        merged[3, place] += 1
    return place + 1
