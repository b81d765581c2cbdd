"""Merge rows into the fine cells that they occupy, and place each cell at its rows' centroid.

Only occupied cells are held, in a hash table, so long tails and outliers cost nothing. A centroid
keeps the first moment, which makes the error of any smooth sum second order in the cell's width.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints, aligned_zeros
from pipeline.kde.compiled.jit import jit
from pipeline.kde.compiled.simd import add_row, bits_of_float, float_from_bits
from pipeline.kde.core.points import Points
from pipeline.kde.core.reduction import Reduction

MAX_CELLS = 1 << 20  # In one scan, over all groups: 128 MiB of table.
MAX_COLUMNS = 2
EVEN = 52  # The `digits` of cells that do not widen away from the origin.

# A cell is one cache line. Offsets are from its lower corner, in cell widths.
_GROUP, _I, _J, _LEFT_OUT, _WEIGHT, _SQUARES, _U, _V = range(8)
_FURTHEST = 1e150
_BLOCK = 512
_SCRAMBLE = 0x2545F4914F6CDD1D


class Cells(NamedTuple):
    """These are one group's cells, in the order of their coordinates."""

    places: Floats  # By column, then cell: from the origin.
    weights: Floats
    left_out: Floats  # The weight that leaving out one of its rows takes away, on average.
    scatter: float  # The rows' root mean square distance from their centroids, in cell widths.


def group_runs(groups: Floats) -> list[tuple[int, slice]]:
    """Return each group in an ascending array, with the slice that it fills."""
    labels, firsts = np.unique(groups.astype(int), return_index=True)
    return list(zip(labels.tolist(), map(slice, firsts, [*firsts[1:], None]), strict=True))


@jit(inline=True)
def _hash(group: float, i: float, j: float, digits: int) -> int:
    """Return the slot to try first for a cell.

    Neighbours on the first axis get consecutive slots, so dense cells stay cached and never
    collide.
    """
    shift, even = EVEN - digits, float(1 << digits)
    widened = (bits_of_float(abs(i)) >> shift) - (bits_of_float(even) >> shift) + (1 << digits)
    rank = int(min(abs(i), even)) if abs(i) < even else widened
    line = (bits_of_float(j) >> 26) + bits_of_float(j) + int(group)
    return (rank if i >= 0 else -rank) + ((line * _SCRAMBLE) >> 30)


@jit(inline=True)
def _find(table: Floats, hashed: int, group: float, i: float, j: float) -> int:
    """Return the cell's slot, or the empty one where it belongs. Groups are counted from 1."""
    slot = hashed & (len(table) - 1)
    while (
        (table[np.uint64(slot), _I] != i)
        | (table[np.uint64(slot), _J] != j)
        | (table[np.uint64(slot), _GROUP] != group)
    ) and table[np.uint64(slot), _GROUP] != 0:
        slot = (slot + ((hashed * _SCRAMBLE) >> 30 | 1)) & (len(table) - 1)
    return slot


@jit()
def _locate(
    values: Floats, origin: float, width: float, digits: int, corners: Floats, offsets: Floats
) -> None:
    """Write the lower corner of each value's cell, and the value's offset from it."""
    mask, per_width = -1 << (EVEN - digits), 1 / width
    for k in range(len(values)):
        place = min(max((values[k] - origin) * per_width, -_FURTHEST), _FURTHEST)
        corners[k] = float_from_bits(bits_of_float(np.floor(place) + 0.0) & mask)
        offsets[k] = place - corners[k]


@jit()
def _add_rows(
    columns: tuple[Floats, ...],
    weights: Floats | None,
    counts: bool,
    starts: Ints,
    first_row: int,
    origin: Floats,
    width: Floats,
    digits: Ints,
    table: Floats,
    used: int,
) -> tuple[int, int]:
    """Add rows until the table is half full. Return the next row and the number of cells in use."""
    corners, offsets = np.zeros((2, _BLOCK)), np.zeros((2, _BLOCK))
    hashes = np.empty(_BLOCK, np.int64)
    for group in range(len(starts) - 1):
        if not width[group, 0] > 0:
            continue
        label, precision = group + 1.0, digits[group]
        for begin in range(max(starts[group], first_row), starts[group + 1], _BLOCK):
            count = min(_BLOCK, starts[group + 1] - begin)
            for a in range(len(columns)):
                values, zero = columns[a][begin : begin + count], origin[group, a]
                _locate(values, zero, width[group, a], precision, corners[a], offsets[a])
            for k in range(count):
                hashes[k] = _hash(label, corners[0, k], corners[1, k], precision)
            for k in range(count):
                i, j, u, v = corners[0, k], corners[1, k], offsets[0, k], offsets[1, k]
                slot = _find(table, hashes[k], label, i, j)
                if table[np.uint64(slot), _GROUP] == 0:
                    if 2 * used >= len(table):
                        return begin + k, used
                    table[slot, _GROUP], table[slot, _I], table[slot, _J] = label, i, j
                    used += 1
                weight = 1.0 if weights is None else weights[begin + k]
                left_out = min(weight, 1.0) if counts else weight
                table[np.uint64(slot), _LEFT_OUT] += weight * left_out
                add_row(table, 8 * slot + _WEIGHT, (1.0, u * u + v * v, u, v), weight)
    return starts[-1], used


@jit()
def _add_cells(source: Floats, digits: Ints, table: Floats) -> int:
    """Add one table's cells to another that has room, and return how many are new."""
    new = 0
    for k in range(len(source)):
        group, i, j = source[k, _GROUP], source[k, _I], source[k, _J]
        if group != 0:
            slot = _find(table, _hash(group, i, j, digits[int(group) - 1]), group, i, j)
            new += table[slot, _GROUP] == 0
            for field in range(8):
                table[slot, field] = source[k, field] + table[slot, field] * (field > _J)
    return new


@dataclass
class _Table:
    slots: Floats | None  # None once the cells have passed the limit.
    used: int = 0

    @classmethod
    def holding(cls, cells: int, digits: Ints, *sources: "_Table") -> "_Table":
        """Return a table with room for so many cells, filled with those of the `sources`."""
        slots = aligned_zeros(8 << (2 * cells - 1).bit_length()).reshape(-1, 8)
        used = sum(_add_cells(t.slots, digits, slots) for t in sources if t.slots is not None)
        return cls(slots if used <= MAX_CELLS else None, used)


@dataclass(frozen=True)
class CountCells(Reduction[_Table]):
    """This reduction bins one or two columns. Arrays are per group, or per group and column."""

    origin: Floats
    width: Floats  # NaN for a group to skip.
    digits: Ints  # Cells further than 2^digits from the origin widen in proportion to the distance.
    weights_are_counts: bool
    size: int = MAX_CELLS

    def start(self) -> _Table:
        return _Table.holding(1024, self.digits)

    def add(self, state: _Table, points: Points) -> None:
        batch = points.columns, points.weights, self.weights_are_counts, points.starts
        lattice, row = (self.origin, self.width, self.digits), 0
        while state.slots is not None:
            row, state.used = _add_rows(*batch, row, *lattice, state.slots, state.used)
            if row == points.starts[-1]:
                return
            room = min(4 * state.used, MAX_CELLS)
            grown = _Table.holding(room, self.digits, state) if room > state.used else _Table(None)
            state.slots = grown.slots

    def merge(self, first: _Table, second: _Table) -> _Table:
        if first.slots is None or second.slots is None:
            return _Table(None)
        return _Table.holding(first.used + second.used + 1, self.digits, first, second)

    def read(self, state: _Table) -> dict[int, Cells] | None:
        if state.slots is None:
            return None
        filled = state.slots[state.slots[:, _GROUP] != 0]
        fields = filled[np.lexsort(filled.T[_J::-1])].T
        weights, axes = fields[_WEIGHT], self.width.shape[1]
        offsets = fields[_U:] / weights
        scatter = np.maximum(fields[_SQUARES] - (offsets * fields[_U:]).sum(axis=0), 0)
        places, left_out = (fields[_I : _J + 1] + offsets)[:axes], fields[_LEFT_OUT] / weights
        cells = {}
        for group, run in group_runs(fields[_GROUP] - 1):
            centroids = places[:, run] * self.width[group, :, None]
            rms = float(np.sqrt(scatter[run].sum() / weights[run].sum()))
            cells[group] = Cells(centroids, weights[run], left_out[run], rms)
        return cells
