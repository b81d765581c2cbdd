"""Drawing images, on scales that show their structure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.estimators.grids.row_spans import lie_apart
from pipeline.outputs.plots.coastlines import coastlines
from pipeline.outputs.plots.colours import COLOURS, colour_scale
from pipeline.outputs.plots.framing import SLIDE, occupied
from pipeline.outputs.plots.polar import PolarView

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
        ticks = min(max(int(room), 1), 7)
        axis.set_major_locator(
            MaxNLocator(ticks, steps=[1, 2, 3, 5, 6, 9, 10], min_n_ticks=min(ticks, 2))
        )
        axis.set_major_formatter(_degrees(*sides))
    axes.grid(color="white", alpha=0.12, linewidth=0.6)


def _framed(panels: Sequence[Panel], crop: bool, same_axes: bool) -> tuple[list[Panel], bool]:
    """Return the panels as they are drawn, and whether they all show one region.

    Groups that lie far apart each get a frame of their own.
    """
    if not crop:
        return [_prepare(panel, None) for panel in panels], same_axes
    apart = [_prepare(panel, panel.values) for panel in panels]
    on_one_grid = same_axes and len({panel.bounds for panel in panels}) == 1
    if not on_one_grid or lie_apart([panel.bounds for panel in apart]):
        return apart, False
    together = np.sum([panel.values for panel in panels], axis=0)
    return [_prepare(panel, together) for panel in panels], True


class _View(NamedTuple):
    """How one panel's region is shown."""

    shape: float  # Its width over its height.
    aspect: float | Literal["auto"]
    coast: tuple[Any, ...]
    polar: PolarView | None

    @classmethod
    def of(cls, panel: Panel, sphere: bool, to_plane: Any, may_be_true: bool) -> "_View":
        (west, east), (south, north) = panel.bounds
        stretch = 1 / max(math.cos(math.radians((south + north) / 2)), 0.05) if sphere else 1.0
        shape, is_map = (east - west) / (north - south) / stretch, sphere or bool(to_plane)
        coast = tuple(coastlines(panel.bounds, to_plane).T) if is_map else ((), ())
        if polar := PolarView.suited_to(panel.bounds) if sphere else None:
            return cls(1.0, 1.0, polar.place(*map(np.array, coast)), polar)
        # Flat columns with like ranges are probably in like units, and then shapes should be true.
        if may_be_true and (0.02 < shape < 50 if is_map else 0.5 < shape < 2):
            return cls(shape, stretch, coast, None)
        return cls(1.4, "auto", coast, None)


def draw_images(
    figure: Figure,
    panels: Sequence[Panel],
    sphere: bool,
    to_plane: Any,
    unit: str,
    crop: bool,
    same_axes: bool,
) -> None:
    """With `same_axes` all panels show the same two columns; otherwise a row has three pairs."""
    panels, one_region = _framed(panels, crop, same_axes)
    views = [
        _View.of(panel, sphere, to_plane, same_axes)
        for panel in panels[: 1 if one_region else None]
    ]
    is_map, typical_shape = sphere or bool(to_plane), np.median([view.shape for view in views])

    def panel_height(columns: int) -> float:
        return min(SLIDE[0] / columns / typical_shape, SLIDE[1] / math.ceil(len(panels) / columns))

    columns = max(range(1, len(panels) + 1), key=panel_height) if same_axes else 3
    rows = math.ceil(len(panels) / columns)
    figure.set_size_inches(SLIDE if same_axes else (SLIDE[0], 1.6 + 3.2 * rows))
    cells = list(figure.subplots(rows, columns, squeeze=False).ravel())
    low, high = colour_scale([panel.values for panel in panels], is_map)
    scale = LogNorm(low, high) if low else Normalize(0, high)
    for index, (panel, axes) in enumerate(zip(panels, cells, strict=False)):
        shape, aspect, coast, polar = views[index % len(views)]
        image = axes.imshow(
            np.maximum((polar.image(panel.values) if polar else panel.values).T, low),
            origin="lower",
            extent=polar.extent if polar else (*panel.bounds[0], *panel.bounds[1]),
            aspect=aspect,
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
        axes.tick_params(labelbottom=lowest or not one_region, labelleft=leftmost or not one_region)
    for unused in cells[len(panels) :]:
        unused.set_axis_off()
    logarithmic = low > 0
    bar = figure.colorbar(
        image, ax=cells, label=unit + ", log scale" * logarithmic, aspect=30, pad=0.02
    )
    if logarithmic:  # Matplotlib's own labels here are formulas, which are switched off.
        bar.ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        bar.ax.yaxis.set_minor_formatter(NullFormatter())
