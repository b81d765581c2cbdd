"""Find which tiles each row reaches."""

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.compiled.jit import jit
from pipeline.kde.core.points import Points
from pipeline.kde.fields.summand import Summand
from pipeline.kde.fields.tiling import Tiling


@jit()
def _locate(
    low: Floats,
    high: Floats,
    origin: float,
    side: float,
    count: int,
    length: float,
    period: float,
    out: Ints,
) -> None:
    """Write the first tile that each span reaches on one axis and how many follow, wrapping round.

    `length` is that of the grid, which may be less than that of its tiles.
    """
    for i in range(len(low)):
        start, width = low[i] - origin, high[i] - low[i]
        if period:
            start -= period * np.floor(start / period)
            start -= period * (start > length)
        first = min(max(np.floor(start / side), 0.0), count - 1)
        last = min(max(np.floor((start + width) / side), -1.0), count - 1)
        last = last if start <= length else -1
        if period and start + width >= period:
            last = count + np.floor((start + width - period) / side)
        out[0, i], out[1, i] = first, min(max(last - first + 1, 0), count)


@jit(inline=True)
def _in_range(tile: int, count: int) -> int:
    return tile - count if tile >= count else tile  # Past the last one, a circle starts again.


@jit()
def _pair_up(blocks: Ints, reached: Ints, counts: Ints) -> tuple[Ints, Ints]:
    """Return every pair of a tile and a row that reaches it. `reached` always has three axes."""
    total = 0
    for i in range(len(blocks)):
        total += reached[0, 1, i] * reached[1, 1, i] * reached[2, 1, i]
    tiles, rows, done = np.empty(total, np.int64), np.empty(total, np.int64), 0
    for i in range(len(blocks)):
        for a in range(reached[0, 0, i], reached[0, 0, i] + reached[0, 1, i]):
            plane = blocks[i] * counts[0] + _in_range(a, counts[0])
            for b in range(reached[1, 0, i], reached[1, 0, i] + reached[1, 1, i]):
                line = plane * counts[1] + _in_range(b, counts[1])
                for c in range(reached[2, 0, i], reached[2, 0, i] + reached[2, 1, i]):
                    tiles[done], rows[done] = line * counts[2] + _in_range(c, counts[2]), i
                    done += 1
    return tiles, rows


def route(points: Points, summand: Summand, tiling: Tiling) -> tuple[Ints, Ints]:
    """Return every pair of a tile and a row that reaches it, as two arrays."""
    grid, rows = tiling.grid, int(points.starts[-1])
    places = tiling.groups.searchsorted(np.arange(len(points.starts) - 1))
    blocks = (places // tiling.block).repeat(np.diff(points.starts))
    if tiling.shape == grid.size:
        return blocks, np.arange(rows)
    reached = np.zeros((3, 2, rows), np.int64)
    reached[:, 1] = 1
    for axis, (low, high) in enumerate(summand.spans(points)):
        low, high = np.ascontiguousarray(low), np.ascontiguousarray(high)
        side, count = grid.cell[axis] * tiling.shape[axis], tiling.counts[axis + 1]
        length, period = grid.high[axis] - grid.low[axis], grid.space.period(axis)
        _locate(low, high, grid.low[axis], side, count, length, period, reached[axis])
    return _pair_up(blocks, reached, np.array([*tiling.counts[1:], 1, 1][:3]))
