"""Rows merged into the fine cells that they occupy, each cell standing at its rows' centroid.

Only occupied cells are held, in a hash table, so long tails and outliers cost nothing. A centroid
keeps the first moment, which makes the error of any smooth sum second order in the cell's width.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pipeline.kde.arrays import Floats, Ints
from pipeline.kde.jit import jit
from pipeline.kde.points import Points
from pipeline.kde.simd import bits_of_float, float_from_bits

MAX_CELLS = 1 << 20  # In one scan, over all groups: 128 MiB of table.
MAX_COLUMNS = 2
EVEN = 52  # The `digits` of cells that do not widen away from the origin.

# A cell is one cache line. Offsets are from its lower corner, in cell widths.
_GROUP, _I, _J, _WEIGHT, _OWN, _SQUARES, _U, _V = range(8)
_FURTHEST = 1e150


class Cells(NamedTuple):
    """One group's cells, in the order of their coordinates."""

    places: Floats  # By column, then cell: from the origin.
    weights: Floats
    own: Floats  # The weight that leaving out one of its rows takes away, on average.
    scatter: float  # The rows' root mean square distance from their centroids, in cell widths.


@jit(inline=True)
def _find(table: Floats, group: float, i: float, j: float) -> int:
    """The cell's slot, or the empty one where it belongs. Groups are counted from 1."""
    mixed = np.uint64(0)
    for key in (group, j, i):
        bits = np.uint64(bits_of_float(key))
        mixed = (mixed + (bits ^ (bits >> np.uint64(32)))) * np.uint64(0x9E3779B97F4A7C15)
    mask = np.uint64(len(table) - 1)
    slot = (mixed >> np.uint64(38)) & mask
    while table[slot, _GROUP] != 0 and (
        (table[slot, _I] != i) | (table[slot, _J] != j) | (table[slot, _GROUP] != group)
    ):
        slot = (slot + np.uint64(1)) & mask
    return slot  # type: ignore[return-value]


@jit(inline=True)
def _locate(value: float, origin: float, per_width: float, mask: int) -> tuple[float, float]:
    place = min(max((value - origin) * per_width, -_FURTHEST), _FURTHEST)
    corner = float_from_bits(bits_of_float(np.floor(place) + 0.0) & mask)
    return corner, place - corner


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
    """Stops when the table is half full. Returns the next row, and the cells in use."""
    for group in range(len(starts) - 1):
        if not width[group, 0] > 0:
            continue
        mask, label = -1 << (EVEN - digits[group]), group + 1.0
        x0, y0 = origin[group, 0], origin[group, -1]
        per_x, per_y = 1 / width[group, 0], 1 / width[group, -1]
        for row in range(np.uint64(max(starts[group], first_row)), np.uint64(starts[group + 1])):
            i, u = _locate(columns[0][row], x0, per_x, mask)
            j, v = _locate(columns[-1][row], y0, per_y, mask) if len(columns) > 1 else (0.0, 0.0)
            slot = _find(table, label, i, j)
            if table[slot, _GROUP] == 0:
                if 2 * used >= len(table):
                    return np.int64(row), used  # type: ignore[return-value]
                table[slot, _GROUP], table[slot, _I], table[slot, _J] = label, i, j
                used += 1
            weight = 1.0 if weights is None else weights[row]
            table[slot, _WEIGHT] += weight
            table[slot, _OWN] += weight * (min(weight, 1.0) if counts else weight)
            table[slot, _SQUARES] += weight * (u * u + v * v)
            table[slot, _U] += weight * u
            table[slot, _V] += weight * v
    return starts[-1], used


@jit()
def _add_cells(source: Floats, table: Floats) -> int:
    """Returns how many cells are new. The table must have room."""
    new = 0
    for k in range(len(source)):
        if source[k, _GROUP] != 0:
            slot = _find(table, source[k, _GROUP], source[k, _I], source[k, _J])
            new += table[slot, _GROUP] == 0
            for field in range(8):
                table[slot, field] = source[k, field] + table[slot, field] * (field >= _WEIGHT)
    return new


@dataclass
class _Table:
    slots: Floats | None  # None once the cells have passed the limit.
    used: int = 0

    @classmethod
    def holding(cls, cells: int, *parts: "_Table") -> "_Table":
        slots = np.zeros((1 << (2 * cells - 1).bit_length(), 8))
        used = sum(_add_cells(part.slots, slots) for part in parts if part.slots is not None)
        return cls(slots if used <= MAX_CELLS else None, used)


@dataclass(frozen=True)
class CountCells:
    """The reduction, for one or two columns. Arrays are per group, or per group and column."""

    origin: Floats
    width: Floats  # NaN for a group that is not wanted.
    digits: Ints  # Cells further than 2^digits from the origin widen in proportion to the distance.
    weights_are_counts: bool
    size: int = MAX_CELLS

    def start(self) -> _Table:
        return _Table.holding(1024)

    def add(self, state: _Table, points: Points) -> None:
        row = 0
        while state.slots is not None:
            row, state.used = _add_rows(
                points.columns,
                points.weights,
                self.weights_are_counts,
                points.starts,
                row,
                self.origin,
                self.width,
                self.digits,
                state.slots,
                state.used,
            )
            if row == points.starts[-1]:
                return
            room = min(4 * state.used, MAX_CELLS)
            state.slots = _Table.holding(room, state).slots if room > state.used else None

    def merge(self, first: _Table, second: _Table) -> _Table:
        if first.slots is None or second.slots is None:
            return _Table(None)
        return _Table.holding(first.used + second.used + 1, first, second)

    def read(self, state: _Table) -> dict[int, Cells] | None:
        if state.slots is None:
            return None
        filled = state.slots[state.slots[:, _GROUP] != 0]
        fields = filled[np.lexsort(filled.T[_J::-1])].T
        weights, axes = fields[_WEIGHT], self.width.shape[1]
        offsets = fields[_U:] / weights
        scatter = np.maximum(fields[_SQUARES] - (offsets * fields[_U:]).sum(axis=0), 0)
        places, own = (fields[_I : _J + 1] + offsets)[:axes], fields[_OWN] / weights
        labels, firsts = np.unique(fields[_GROUP], return_index=True)
        runs = map(slice, firsts, [*firsts[1:], None])
        return {
            group: Cells(
                places[:, run] * self.width[group, :, None],
                weights[run],
                own[run],
                float(np.sqrt(scatter[run].sum() / weights[run].sum())),
            )
            for group, run in zip((labels.astype(int) - 1).tolist(), runs, strict=True)
        }
