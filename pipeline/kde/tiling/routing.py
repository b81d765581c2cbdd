"""Which tiles each row reaches."""

import numpy as np

from pipeline.kde.arrays import Floats, Ints
from pipeline.kde.jit import jit
from pipeline.kde.methods.far_rows import distances_to_grid
from pipeline.kde.model import Model
from pipeline.kde.points import Points
from pipeline.kde.sphere import longitude_reach
from pipeline.kde.tiling.layout import Tiling


def _spans(points: Points, model: Model | None, tiling: Tiling) -> list[tuple[Floats, Floats]]:
    """Per axis, the stretch that each row's kernel covers, in the data's units. A mirror image is
    never nearer to a cell than its row, so images need no thought."""
    if model is None:  # A histogram: only rounding is in doubt.
        return [
            (x - cell, x + cell) for x, cell in zip(points.columns, tiling.grid.cell, strict=True)
        ]
    warp = model.warp if model.warp and model.warp.transformed else None
    warped = warp(points) if warp else points
    further = distances_to_grid(warped, model)
    reach = 1.001 * model.reach + (0.0 if further is None else np.maximum(further, 0))
    radii = [reach * points.per_row(h) for h in model.bandwidth.T]
    if model.grid.sphere:
        radii[0] = np.degrees(longitude_reach(np.radians(radii[1]), np.radians(points.columns[1])))
    spans = [(x - r, x + r) for x, r in zip(warped.columns, radii, strict=True)]
    if warp is None:
        return spans
    groups = points.groups
    low, high = (warp.inverse(np.column_stack(ends), groups) for ends in zip(*spans, strict=True))
    return list(zip(low.T, high.T, strict=True))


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
    """The first tile along one axis and how many follow, going on from the last to the first.

    `length` is the grid's own, which may be less than that of its tiles.
    """
    for i in range(len(low)):
        start, width = low[i] - origin, high[i] - low[i]
        if period:
            start -= period * np.floor(start / period)
            start -= period * (start > length)
        first = min(max(np.floor(start / side), 0.0), count - 1)
        last = (
            min(max(np.floor((start + width) / side), -1.0), count - 1) if start <= length else -1
        )
        if period and start + width >= period:
            last = count + np.floor((start + width - period) / side)
        out[0, i], out[1, i] = first, min(max(last - first + 1, 0), count)


@jit()
def _pair_up(blocks: Ints, reached: Ints, counts: Ints) -> tuple[Ints, Ints]:
    """`reached` always has three axes."""
    total = 0
    for i in range(len(blocks)):
        total += reached[0, 1, i] * reached[1, 1, i] * reached[2, 1, i]
    tiles, rows, done = np.empty(total, np.int64), np.empty(total, np.int64), 0
    for i in range(len(blocks)):
        for a in range(reached[0, 0, i], reached[0, 0, i] + reached[0, 1, i]):
            plane = blocks[i] * counts[0] + a - counts[0] * (a >= counts[0])
            for b in range(reached[1, 0, i], reached[1, 0, i] + reached[1, 1, i]):
                for c in range(reached[2, 0, i], reached[2, 0, i] + reached[2, 1, i]):
                    tiles[done], rows[done] = (plane * counts[1] + b) * counts[2] + c, i
                    done += 1
    return tiles, rows


def route(points: Points, widest: Model | None, tiling: Tiling) -> tuple[Ints, Ints]:
    """Pairs of a tile and a row that reaches it."""
    grid, rows = tiling.grid, int(points.starts[-1])
    places = tiling.groups.searchsorted(np.arange(len(points.starts) - 1))
    blocks = (places // tiling.block).repeat(np.diff(points.starts))
    if tiling.shape == grid.size:
        return blocks, np.arange(rows)
    reached = np.zeros((3, 2, rows), np.int64)
    reached[:, 1] = 1
    for axis, (low, high) in enumerate(_spans(points, widest, tiling)):
        _locate(
            np.ascontiguousarray(low),
            np.ascontiguousarray(high),
            grid.low[axis],
            grid.cell[axis] * tiling.shape[axis],
            tiling.counts[axis + 1],
            grid.high[axis] - grid.low[axis],
            360.0 * (grid.sphere and axis == 0),
            reached[axis],
        )
    return _pair_up(blocks, reached, np.array([*tiling.counts[1:], 1, 1][:3]))
