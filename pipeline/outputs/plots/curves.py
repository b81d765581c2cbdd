"""Draw the curves of one column, over the rows that they came from."""

from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.summary.sampled_column import Sampled
from pipeline.outputs.plots.framing import Picture, occupied
from pipeline.outputs.text.wording import unit

NAMED_CURVES = 20
RUG_ROWS = 500


def visible_cells(curves: Floats) -> slice:
    """Return the cells to show. A long tail that lies flat would only squash the peak."""
    total = curves.sum(axis=0)
    cells, bulk = occupied(total, 0.01 if len(curves) > 1 else 0.005), occupied(total, 0.05)
    (visible,) = (curves >= 0.002 * curves.max(axis=1, keepdims=True)).any(axis=0).nonzero()
    spare = (visible[-1] - visible[0]) // 8 + 2
    first = min(max(cells.start, visible[0] - spare), bulk.start)
    return slice(first, max(min(cells.stop, visible[-1] + spare), bulk.stop))


def draw_curves(axes: Axes, picture: Picture) -> None:
    """Draw a curve for each group, with its quartiles."""
    edges = picture.views[0][0].edges(0)
    curves = np.array([values for _, values in picture.views])
    rows, stepped, legend = picture.rows, picture.stepped, picture.by
    if picture.crop:
        cells = visible_cells(curves)
        edges, curves = edges[cells.start : cells.stop + 1], curves[:, cells]
    x = edges.repeat(2)[1:-1] if stepped else (edges[1:] + edges[:-1]) / 2
    curves = curves.repeat(2, axis=1) if stepped else curves
    colours = mpl.colormaps["tab20"](np.r_[0:20:2, 1:20:2])
    named = len(curves) if len(curves) <= NAMED_CURVES else 10
    axes.plot(x, curves[named:].T, color="0.8", linewidth=0.6)
    handles: list[Any] = [
        axes.plot(x, curve, color=colour, linewidth=2 if rank < 10 else 1.3, zorder=30 - rank)[0]
        for rank, (curve, colour) in enumerate(zip(curves[:named], colours, strict=False))
    ]
    if len(curves) == 1:
        axes.fill_between(x, curves[0], color=colours[0], alpha=0.15, linewidth=0)
    labels, top = picture.labels[:named], float(curves.max()) or 1.0
    if not labels[0]:
        handles, labels = [], []
    if len(rows) == 1:
        entries, tallest = _draw_rows(axes, rows[0], edges[0], edges[-1], with_bars=not stepped)
        handles, labels = handles + list(entries.values()), [*labels, *entries]
        axes.set_ylim(0, 1.05 * min(max(top, tallest), 1.6 * top))
    else:
        axes.set_ylim(-_draw_quartile_bars(axes, rows[:named], colours, top), 1.05 * top)
    if handles:
        beside = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if legend else {"loc": "best"}
        axes.legend(handles, labels, title=legend or None, frameon=False, **beside)
    axes.set_xlim(edges[0], edges[-1])
    axes.set_axisbelow(True)
    axes.grid(axis="y", color="0.92")
    space = picture.views[0][0].space
    axes.set_xlabel(picture.names[0])
    axes.set_ylabel(unit(picture.names, picture.quantity, space, picture.weight))


def _draw_rows(
    axes: Axes, rows: Sampled, low: float, high: float, with_bars: bool
) -> tuple[dict[str, Any], float]:
    """Draw a histogram, quartiles and a rug. Return the legend's entries and the tallest bar."""
    entries: dict[str, Any] = {}
    tallest = 0.0
    if with_bars and (bars := rows.histogram(low, high)):
        label = "histogram" if rows.whole else f"histogram of {len(rows.values):,} sampled rows"
        entries[label] = axes.stairs(*bars, fill=True, color="0.85", zorder=0.9)
        tallest = float(bars[0].max())
    upright = axes.get_xaxis_transform()
    style: dict[str, Any] = {"colors": "0.35", "linestyles": "dotted", "linewidth": 1}
    entries["quartiles"] = axes.vlines(rows.quartiles_drawn, 0, 1, transform=upright, **style)
    if rows.whole and len(rows.values) <= RUG_ROWS:
        axes.vlines(rows.values, 0, 0.025, "0.15", transform=upright, linewidth=0.7, zorder=40)
    return entries, tallest


def _draw_quartile_bars(axes: Axes, rows: Sequence[Sampled], colours: Any, top: float) -> float:
    """Draw a bar from q1 to q3 under the axis for each curve, and return the depth they take."""
    if not rows:
        return 0.0
    depths = top * min(0.03, 0.25 / len(rows)) * np.arange(1, len(rows) + 2)
    q1, median, q3 = np.array([column.quartiles_drawn for column in rows]).T
    # On a circle, a bar may leave by one end of the axis and come back by the other.
    lap = np.where(q1 > q3, rows[0].period, 0.0)
    for left, right in ((q1, q3 + lap), (np.where(lap, q1 - lap, q3), q3)):
        axes.hlines(-depths[:-1], left, right, colours[: len(rows)], linewidth=3)
    axes.scatter(median, -depths[:-1], 14, "white", edgecolors="0.2", linewidths=0.8, zorder=5)
    axes.axhline(0, color="0.2", linewidth=0.8)
    ticks = axes.yaxis.get_major_locator().tick_values(0, top)
    axes.set_yticks([tick for tick in ticks if 0 <= tick <= 1.05 * top])
    style: dict[str, Any] = {"color": "0.35", "size": 10, "ha": "right", "va": "center"}
    axes.text(-0.008, -depths[-1] / 2, "quartiles", transform=axes.get_yaxis_transform(), **style)
    return float(depths[-1])
