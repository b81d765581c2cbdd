"""Drawing images, on scales that show their structure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from pipeline.kde.arrays import Floats
from pipeline.outputs.coastlines import coastlines
from pipeline.outputs.colours import COLOURS, colour_scale
from pipeline.outputs.framing import SLIDE, occupied
from pipeline.outputs.polar import PolarView

_PIXELS = 1600  # A larger image is averaged down to about this.

Range = tuple[float, float]


@dataclass(frozen=True)
class Panel:
    values: Floats  # By x, then y.
    bounds: tuple[Range, Range]
    names: tuple[str, str]
    title: str


def _prepare(panel: Panel, whole: Floats | None) -> Panel:
    """Crop to where `whole` has its mass, then average blocks of cells down to pixels."""
    values, bounds = panel.values, []
    for axis, (low, high) in enumerate(panel.bounds):
        size = values.shape[axis]
        cells = slice(0, size) if whole is None else occupied(whole.sum(axis=1 - axis), 0.002)
        bounds.append(
            (low + (high - low) * cells.start / size, low + (high - low) * cells.stop / size)
        )
        values = values[cells] if axis == 0 else values[:, cells]
        if (count := values.shape[axis]) > _PIXELS:
            cuts = np.arange(_PIXELS + 1) * count // _PIXELS
            values = np.add.reduceat(values, cuts[:-1], axis) / np.expand_dims(
                np.diff(cuts), 1 - axis
            )
    return Panel(values, (bounds[0], bounds[1]), panel.names, panel.title)


def _degrees(positive: str, negative: str) -> FuncFormatter:
    def label(value: float, _: Any) -> str:
        value = round((value + 180) % 360 - 180, 7)
        side = "" if value in (0, -180, 180) else positive if value > 0 else negative
        return f"{abs(value):.9g}°{side}"

    return FuncFormatter(label)


def _label_sphere(axes: Axes, height: float, shape: float) -> None:
    for axis, sides, room in ((axes.xaxis, "EW", height * shape / 1.6), (axes.yaxis, "NS", height)):
        ticks = min(max(int(room), 2), 7)
        axis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 3, 5, 6, 9, 10]))
        axis.set_major_formatter(_degrees(*sides))
    axes.grid(color="white", alpha=0.12, linewidth=0.6)


def draw_images(
    figure: Figure,
    panels: Sequence[Panel],
    sphere: bool,
    to_plane: Any,
    unit: str,
    crop: bool,
    same_axes: bool,
) -> None:
    """With `same_axes` all panels show one region; otherwise a row has three pairs of columns."""
    together = np.sum([panel.values for panel in panels], axis=0) if crop and same_axes else None
    panels = [
        _prepare(panel, panel.values if crop and not same_axes else together) for panel in panels
    ]
    (west, east), (south, north) = panels[0].bounds
    stretch = 1 / max(math.cos(math.radians((south + north) / 2)), 0.05) if sphere else 1.0
    shape = (east - west) / (north - south) / stretch
    # Flat columns with like ranges are probably in like units, and then shapes should be true.
    is_map = sphere or bool(to_plane)
    true_shape = same_axes and (0.02 < shape < 50 if is_map else 0.5 < shape < 2)
    coast = tuple(coastlines(panels[0].bounds, to_plane).T) if is_map else ((), ())
    polar = PolarView.suited_to(panels[0].bounds) if sphere else None
    if polar:
        shape, stretch, true_shape, coast = 1.0, 1.0, True, polar.place(*map(np.array, coast))
    shape = shape if true_shape else 1.4

    def panel_height(columns: int) -> float:
        return min(SLIDE[0] / columns / shape, SLIDE[1] / math.ceil(len(panels) / columns))

    columns = max(range(1, len(panels) + 1), key=panel_height) if same_axes else 3
    rows = math.ceil(len(panels) / columns)
    figure.set_size_inches(SLIDE if same_axes else (SLIDE[0], 1.6 + 3.2 * rows))
    cells = list(figure.subplots(rows, columns, squeeze=False).ravel())
    low, high = colour_scale([panel.values for panel in panels], is_map)
    scale = LogNorm(low, high) if low else Normalize(0, high)
    for index, (panel, axes) in enumerate(zip(panels, cells, strict=False)):
        image = axes.imshow(
            np.maximum((polar.image(panel.values) if polar else panel.values).T, low),
            origin="lower",
            extent=polar.extent if polar else (*panel.bounds[0], *panel.bounds[1]),
            aspect=stretch if true_shape else "auto",
            cmap=COLOURS,
            norm=scale,
        )
        axes.set_title(panel.title, fontsize=12)
        axes.autoscale(False)
        axes.plot(*coast, color="#bee1eb", alpha=0.6, linewidth=0.45)
        if polar:
            polar.label(axes)
        elif sphere:
            _label_sphere(axes, panel_height(columns), shape)
        x_name, y_name = ("Longitude", "Latitude") if sphere else panel.names
        lowest, leftmost = index + columns >= len(panels), index % columns == 0
        axes.set(
            xlabel=x_name * (lowest or not same_axes), ylabel=y_name * (leftmost or not same_axes)
        )
        axes.tick_params(labelbottom=lowest or not same_axes, labelleft=leftmost or not same_axes)
    for unused in cells[len(panels) :]:
        unused.set_axis_off()
    logarithmic = low > 0
    bar = figure.colorbar(
        image, ax=cells, label=unit + ", log scale" * logarithmic, aspect=30, pad=0.02
    )
    if logarithmic:  # Matplotlib's own labels here are formulas, which are switched off.
        bar.ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        bar.ax.yaxis.set_minor_formatter(NullFormatter())
