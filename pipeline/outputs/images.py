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
from pipeline.outputs.framing import SLIDE, occupied

_PIXELS = 1600  # A larger image is averaged down to about this.

Range = tuple[float, float]


@dataclass(frozen=True)
class Panel:
    values: Floats  # By x, then y.
    bounds: tuple[Range, Range]
    names: tuple[str, str]
    title: str


def _colour_scale(images: Sequence[Floats]) -> Normalize:
    """Linear, unless the peak would leave most of the mass in the dark."""
    peak = max(float(image.max()) for image in images) or 1.0
    levels = np.sort(
        np.concatenate([image.ravel()[:: image.size // 100_000 + 1] for image in images])
    )
    mass = np.cumsum(levels)
    faint, dim = levels[np.searchsorted(mass, np.array([0.002, 0.1]) * mass[-1])]
    return (
        LogNorm(max(faint, peak * 1e-6), peak, clip=True)
        if peak > 25 * dim > 0
        else Normalize(0, peak)
    )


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
    figure: Figure, panels: Sequence[Panel], sphere: bool, unit: str, crop: bool, same_axes: bool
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
    true_shape = same_axes and (0.1 < shape < 10 if sphere else 0.5 < shape < 2)
    shape = shape if true_shape else 1.4

    def panel_height(columns: int) -> float:
        return min(SLIDE[0] / columns / shape, SLIDE[1] / math.ceil(len(panels) / columns))

    columns = max(range(1, len(panels) + 1), key=panel_height) if same_axes else 3
    rows = math.ceil(len(panels) / columns)
    figure.set_size_inches(SLIDE if same_axes else (SLIDE[0], 1.6 + 3.2 * rows))
    cells = list(figure.subplots(rows, columns, squeeze=False).ravel())
    scale = _colour_scale([panel.values for panel in panels])
    for index, (panel, axes) in enumerate(zip(panels, cells, strict=False)):
        image = axes.imshow(
            np.maximum(panel.values.T, scale.vmin or 0.0),
            origin="lower",
            extent=(*panel.bounds[0], *panel.bounds[1]),
            aspect=stretch if true_shape else "auto",
            cmap="inferno",
            norm=scale,
        )
        axes.set_title(panel.title, fontsize=12)
        if sphere:
            _label_sphere(axes, panel_height(columns), shape)
        x_name, y_name = ("Longitude", "Latitude") if sphere else panel.names
        lowest, leftmost = index + columns >= len(panels), index % columns == 0
        axes.set(
            xlabel=x_name * (lowest or not same_axes), ylabel=y_name * (leftmost or not same_axes)
        )
        axes.tick_params(labelbottom=lowest or not same_axes, labelleft=leftmost or not same_axes)
    for unused in cells[len(panels) :]:
        unused.set_axis_off()
    logarithmic = isinstance(scale, LogNorm)
    bar = figure.colorbar(
        image, ax=cells, label=unit + ", log scale" * logarithmic, aspect=30, pad=0.02
    )
    if logarithmic:  # Matplotlib's own labels here are formulas, which are switched off.
        bar.ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        bar.ax.yaxis.set_minor_formatter(NullFormatter())
