"""Draw images of two or three columns, on scales that show their structure."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.estimators.grids.row_spans import lie_apart
from pipeline.kde.spaces.grid import Grid
from pipeline.kde.spaces.region.polygon import Region, masked
from pipeline.kde.spaces.space import Space
from pipeline.outputs.plots.coastlines import coastlines
from pipeline.outputs.plots.colours import COLOURS, colour_scale
from pipeline.outputs.plots.framing import FIGURE_SIZE, Picture, occupied, planes
from pipeline.outputs.plots.polar import PolarView
from pipeline.outputs.text.wording import axis_labels

_PIXELS = 1600  # A larger image is averaged down to about this.


class _Panel(NamedTuple):
    """A panel is one image, with its bounds, its axes' names and its title."""

    values: Floats  # Indexed by x, then y.
    bounds: tuple[tuple[float, float], tuple[float, float]]
    names: tuple[str, str]
    title: str


def _prepare(panel: _Panel, whole: Floats | None) -> _Panel:
    """Crop to where `whole` has its mass, then average blocks of cells down to pixels."""
    values, bounds = panel.values, []
    for axis, (low, high) in enumerate(panel.bounds):
        size = values.shape[axis]
        cells = slice(0, size) if whole is None else occupied(whole.sum(axis=1 - axis), 0.002)
        span = high - low
        bounds.append((low + span * cells.start / size, low + span * cells.stop / size))
        values = values[cells] if axis == 0 else values[:, cells]
        if (count := values.shape[axis]) > _PIXELS:
            cuts = np.arange(_PIXELS + 1) * count // _PIXELS
            widths = np.expand_dims(np.diff(cuts), 1 - axis)
            values = np.add.reduceat(values, cuts[:-1], axis) / widths
    return _Panel(values, (bounds[0], bounds[1]), panel.names, panel.title)


def _degrees(positive: str, negative: str) -> FuncFormatter:
    def label(value: float, _: Any) -> str:
        value = round((value + 180) % 360 - 180, 7)
        side = "" if value in (0, -180, 180) else positive if value > 0 else negative
        return f"{abs(value):.9g}°{side}"

    return FuncFormatter(label)


def _label_sphere(axes: Axes, height: float, shape: float) -> None:
    for axis, sides, room in ((axes.xaxis, "EW", height * shape / 1.6), (axes.yaxis, "NS", height)):
        ticks = min(max(int(room), 1), 7)
        steps = [1, 2, 3, 5, 6, 9, 10]
        axis.set_major_locator(MaxNLocator(ticks, steps=steps, min_n_ticks=min(ticks, 2)))
        axis.set_major_formatter(_degrees(*sides))
    axes.grid(color="white", alpha=0.12, linewidth=0.6)


def _panels(picture: Picture, same_axes: bool) -> tuple[list[_Panel], bool]:
    """Return the panels as they are drawn, and whether they all show one region.

    Groups that lie far apart each get a frame of their own.
    """
    names = picture.names
    panels = [
        _Panel(image, (grid.bounds[x], grid.bounds[y]), (names[x], names[y]), label)
        for (grid, values), label in zip(picture.views, picture.labels, strict=True)
        for x, y, image in planes(grid, values)
    ]
    if not picture.crop:
        return [_prepare(panel, None) for panel in panels], same_axes
    apart = [_prepare(panel, panel.values) for panel in panels]
    on_one_grid = same_axes and len({panel.bounds for panel in panels}) == 1
    if not on_one_grid or lie_apart([panel.bounds for panel in apart]):
        return apart, False
    together = np.sum([panel.values for panel in panels], axis=0)
    return [_prepare(panel, together) for panel in panels], True


class _View(NamedTuple):
    """A view says how one panel's region is shown."""

    shape: float  # Its width over its height.
    aspect: float | Literal["auto"]
    coast: tuple[Any, ...]
    polar: PolarView | None

    @classmethod
    def of(cls, panel: _Panel, space: Space, to_plane: Any, may_keep_shape: bool) -> "_View":
        ((west, east), (south, north)), sphere = panel.bounds, space.geographic
        stretch = 1 / max(math.cos(math.radians((south + north) / 2)), 0.05) if sphere else 1.0
        shape, is_map = (east - west) / (north - south) / stretch, space.is_map or bool(to_plane)
        coast = tuple(coastlines(panel.bounds, to_plane).T) if sphere or to_plane else ((), ())
        if polar := PolarView.suited_to(panel.bounds) if sphere else None:
            return cls(1.0, 1.0, polar.place(*map(np.array, coast)), polar)
        # Flat columns with like ranges are probably in like units, and then shapes should be true.
        if may_keep_shape and (0.02 < shape < 50 if is_map else 0.5 < shape < 2):
            return cls(shape, stretch, coast, None)
        return cls(1.4, "auto", coast, None)


def _draw_outline(axes: Axes, region: Region, polar: PolarView | None) -> None:
    """Draw a region's outline, and show the image only inside it."""
    rings = np.split(region.points, region.starts[1:-1])
    if polar:  # There an edge is a curve.
        lines = (Path(ring).interpolated(1000 // len(ring) + 1).vertices for ring in rings)
        rings = [np.column_stack(polar.place(*np.transpose(line))) for line in lines]
    elif region.geographic:  # The grid may have its longitudes a turn away.
        rings = [ring + np.array([turn, 0]) for turn in (-360, 0, 360) for ring in rings]
    outline = Path.make_compound_path(*(Path(ring, closed=True) for ring in rings))
    axes.add_artist(PathPatch(outline, fill=False, edgecolor="0.15", linewidth=1, zorder=3))
    axes.images[0].set_clip_path(outline, axes.transData)


def draw_images(figure: Figure, picture: Picture, unit: str) -> None:
    """Draw a panel for each group, or with three columns a row of three, one for each pair."""
    space, to_plane = picture.views[0][0].space, picture.to_plane
    sphere, is_map = space.geographic, space.is_map or bool(to_plane)
    same_axes = len(picture.names) == 2
    panels, one_region = _panels(picture, same_axes)
    distinct = panels[:1] if one_region else panels
    views = [_View.of(panel, space, to_plane, same_axes) for panel in distinct]
    typical_shape = np.median([view.shape for view in views])
    width, height = FIGURE_SIZE

    def panel_height(columns: int) -> float:
        return min(width / columns / typical_shape, height / math.ceil(len(panels) / columns))

    columns = max(range(1, len(panels) + 1), key=panel_height) if same_axes else 3
    rows = math.ceil(len(panels) / columns)
    figure.set_size_inches(FIGURE_SIZE if same_axes else (width, 1.6 + 3.2 * rows))
    cells = list(figure.subplots(rows, columns, squeeze=False).ravel())
    grids = [Grid(panel.bounds, panel.values.shape, space) for panel in panels]
    shown = [
        masked(picture.region, g, g.whole, p.values, 0.0)
        for g, p in zip(grids, panels, strict=True)
    ]
    low, high = colour_scale(shown, is_map)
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
        if picture.region:
            _draw_outline(axes, picture.region, polar)
        if polar:
            polar.label(axes)
        elif sphere:
            _label_sphere(axes, panel_height(columns), shape)
        x_name, y_name = axis_labels(panel.names, space)
        lowest, leftmost = index + columns >= len(panels), index % columns == 0
        axes.set_xlabel(x_name if lowest or not same_axes else "")
        axes.set_ylabel(y_name if leftmost or not same_axes else "")
        axes.tick_params(labelbottom=lowest or not one_region, labelleft=leftmost or not one_region)
    for unused in cells[len(panels) :]:
        unused.set_axis_off()
    label = f"{unit}, log scale" if low else unit
    bar = figure.colorbar(image, ax=cells, label=label, aspect=30, pad=0.02)
    if low:  # Matplotlib's own labels here are formulas, which are switched off.
        bar.ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        bar.ax.yaxis.set_minor_formatter(NullFormatter())
