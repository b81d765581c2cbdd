"""Choose a grid that covers the rows and resolves the kernel, within a budget of cells."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.core.round_numbers import round_down
from pipeline.kde.estimators.grids.row_spans import RowSpans, Span
from pipeline.kde.fields.tiling import least_tile_side
from pipeline.kde.kernels.kernel import resolving_cell
from pipeline.kde.limits import MAX_CELLS, MAX_FILLED_CELLS, MAX_TILED_CELLS, check_resolution
from pipeline.kde.settings import GridSettings, Settings
from pipeline.kde.spaces.grid import Grid
from pipeline.kde.spaces.smoothing import Smoothing
from pipeline.kde.spaces.space import Bounds, Space, as_bounds
from pipeline.kde.summary.source import RowSource
from pipeline.kde.summary.statistics import Statistics

# Cells per group, for one, two and three axes.
_SMOOTH = (512, 256**2, 48**3)  # Enough for a smooth picture, however wide the kernel.
_COMFORTABLE = (1 << 16, 1 << 22, 1 << 22)  # Past this, outliers are left out.
_LARGEST = (1 << 20, 1 << 25, 1 << 25)  # Past this, cells outgrow the kernel.
_COMFORTABLE_IN_ALL = 1 << 24
# A larger grid serves if it is nearly empty, since only the tiles that rows reach cost time. These
# are the cells in such tiles that are worth it: for fine cells, and for any that resolve a kernel.
_COMFORTABLE_IN_TILES, _MOST_IN_TILES = 1 << 27, 1 << 29
_LONGEST_AXIS, _LONGEST_TRANSFORMED_AXIS = 1 << 26, 1 << 22  # Some steps hold a whole axis.
_CELLS_FOR_ONE_ROW = 500  # They cost about what one row's means of a radial kernel do.


@dataclass(frozen=True)
class GridChooser:
    """A chooser fills in the bounds and cells that the grid's settings leave open."""

    settings: GridSettings
    space: Space
    groups: int
    # Per axis, in the grid's units: the kernel's least and greatest standard deviation among the
    # groups, the room to leave round the rows, and the cell to aim for.
    narrowest: Floats
    widest: Floats
    margin: Floats
    fine: Floats
    worth_cells: int = 0  # Per group, to keep to centre values where means would cost far more.
    domain: Floats | None = None  # Hard limits, as a row of lows and a row of highs.
    most_sparse_cells: int = 0  # As in the settings.
    bins: bool = False  # Whether cells must be `narrowest` wide, or a whole multiple of that.

    @classmethod
    def of(cls, settings: Settings, smoothings: Sequence[Smoothing], rows: Ints) -> "GridChooser":
        present, worth_cells = rows > 0, 0
        assert settings.grid is not None
        kernel, deviation = settings.kernel, settings.kernel.deviation
        least = smoothings[int(np.argmin(settings.adjust))].narrowest[present].min(axis=0)
        most = smoothings[int(np.argmax(settings.adjust))].h[present].max(axis=0)
        # Past these, an unbounded kernel has under 1e-4 of its mass on one side.
        tail = 4 if kernel.is_gaussian else 12
        margin = kernel.profile.support if kernel.profile.compact else tail
        fine = deviation / (4 if kernel.dimensions == 1 else 2)
        if not (kernel.is_gaussian or (kernel.separable and not settings.space.isotropic)):
            fine = min(fine, resolving_cell(kernel))
            worth_cells = min(_CELLS_FOR_ONE_ROW * int(rows.sum()), _COMFORTABLE_IN_ALL)
        estimates = int(present.sum()) * len(smoothings)
        widths = least * deviation, most * deviation, most * margin, least * fine
        chooser = cls(settings.grid, settings.space, estimates, *widths, worth_cells // estimates)
        return replace(chooser, most_sparse_cells=settings.most_sparse_cells)

    def on_given_bounds(self) -> Grid:
        assert self.settings.bounds is not None
        return self._aligned(self._fill(self.settings.bounds, self.narrowest))

    def _aligned(self, grid: Grid) -> Grid:
        return self.settings.alignment.covering(grid) if self.settings.alignment else grid

    def needs_tails(self, rows: RowSpans) -> bool:
        """Return whether all rows would take too many cells, so that a scan must find the bulk."""
        return self.settings.bounds is None and self.needs_bulk(rows.extent)

    def choose(self, rows: RowSpans, source: RowSource) -> tuple[Grid, Statistics]:
        """Return the grid, and the statistics with what was scanned for on the way."""
        rows = rows.with_tails(source) if self.needs_tails(rows) else rows
        return self.choose_for(rows), rows.statistics

    def choose_for(self, rows: RowSpans) -> Grid:
        if self.settings.bounds is not None:
            return self.on_given_bounds()
        return self._aligned(self._over_rows(rows))

    def _over_rows(self, rows: RowSpans) -> Grid:
        """Cover all rows if that is comfortable, and otherwise 99% of every group.

        Cells grow if they must. Strays so far out that the other rows would then share a few cells
        are left off instead.
        """
        if not self.needs_bulk(rows.extent):
            return self._cover(rows.extent, self.narrowest)
        if not self.needs_bulk(rows.roomy_bulk):
            return self._cover(rows.roomy_bulk, self.narrowest)
        span = rows.bulk
        if self.settings.cell or self.settings.cell_length:
            return self._cover(span, self.narrowest)
        width = self._affordable_width(span, rows)
        if (width > self.widest).any():
            without_strays = self._affordable_width(rows.main_bodies, rows)
            if (without_strays <= np.maximum(self.widest, width / 4)).all():
                span, width = rows.main_bodies, without_strays
                if not self.needs_bulk(span):
                    width = self.narrowest
        return self._cover(span, width)

    def _affordable_width(self, span: Span, rows: RowSpans) -> Floats:
        """Return the finest cells over the span that are not too many."""
        growth, width = 2.0 if self.bins else 1.25, self.narrowest
        if self._cells(span, width) <= self._comfortable:
            return width
        # A curve is smooth enough with a cell to a kernel, but an image is not.
        if len(width) > 1 and self._is_sparse(span, self.fine, rows, cheaply=True):
            return self.fine
        # One narrow group, or a thin slanting kernel, must not make the grid dear for all.
        while (width < self.widest).any():
            is_small = self._cells(span, width) <= self._comfortable
            if is_small or self._is_sparse(span, width, rows, cheaply=True):
                return width
            width = np.minimum(width * growth, self.widest)
        while not (self._cells(span, width) <= self._largest or self._is_sparse(span, width, rows)):
            # A grid that is long on one axis only gets wider cells on that axis alone.
            counts = span.lengths / width
            if counts.max() < 1:
                break
            grows = (counts >= counts.max() / 4) | self.space.is_map
            width = np.where(grows, width * growth, width)
        return width

    def _is_sparse(self, span: Span, width: Floats, rows: RowSpans, cheaply: bool = False) -> bool:
        """Return whether the rows fill so little of this grid that it can be made in tiles."""
        if self.settings.size is not None:
            return False
        grid, axes = self._widest_grid(span, width), len(width)
        transformed = any(rows.statistics.settings.transforms)
        longest = _LONGEST_TRANSFORMED_AXIS if transformed else _LONGEST_AXIS
        if grid.cells * self.groups > self.most_sparse_cells or max(grid.size) > longest:
            return False
        per_group = self.groups / len(rows.statistics.moments.groups)

        def cells_reached(box: Floats) -> float:
            cells = rows.volume_reached(span, box) / grid.cell.prod() * per_group
            return min(cells, grid.cells * self.groups)

        # In the grid's own cells, which on the sphere are wider in degrees than they are tall.
        footprint = grid.cell * (1 if self.bins else 1 + 8 * self.widest / width)
        # Near a pole a kernel goes all the way round.
        furthest = np.maximum(-span.low, span.high)
        reach = self.space.reach_along_axes(list(footprint / 2), list(furthest))
        footprint = np.maximum(footprint, 2 * np.array(reach))
        tile = np.minimum(least_tile_side(axes), grid.size)
        filled, in_tiles = cells_reached(footprint), cells_reached(footprint + tile * grid.cell)
        if cheaply:
            return filled <= _COMFORTABLE_IN_ALL and in_tiles <= _COMFORTABLE_IN_TILES
        # Every group needs tiles of its own, however small it is.
        allowed = max(_MOST_IN_TILES, 4 * self.groups * int(tile.prod()))
        return filled <= MAX_CELLS // 2 and in_tiles <= min(allowed, MAX_FILLED_CELLS // 2)

    def needs_bulk(self, span: Span) -> bool:
        """Return whether covering all of this span takes too many cells."""
        limit = self._comfortable
        if self.settings.cell or self.settings.cell_length:
            # The sphere has no far outliers.
            limit = MAX_TILED_CELLS if self.space.geographic else self._largest
        return self._cells(span, self.narrowest) > limit

    @property
    def _comfortable(self) -> int:
        return min(_COMFORTABLE[len(self.margin) - 1], _COMFORTABLE_IN_ALL // self.groups)

    @property
    def _largest(self) -> int:
        return min(_LARGEST[len(self.margin) - 1], MAX_CELLS // 2 // self.groups)

    def _cells(self, span: Span, width: Floats) -> int:
        """Count the cells over a span: those the user gave, or the widest the kernel allows."""
        given = None
        if not self.settings.size:
            given = self.settings.grid_within(self._pad(span), self.space)
        return (given or self._widest_grid(span, width)).cells

    def _widest_grid(self, span: Span, width: Floats) -> Grid:
        bounds = self._pad(span)
        cell = tuple(width.tolist()) if self.bins else self._round_cell(bounds, width)
        return self._snap(bounds, cell, exact_cell=self.bins)

    def _pad(self, span: Span) -> Bounds:
        return self._within_domain(self.space.padded(span.low, span.high, self.margin))

    def _within_domain(self, bounds: Bounds) -> Bounds:
        if self.domain is None:
            return bounds
        return as_bounds(*np.transpose(bounds).clip(*self.domain))

    def _cover(self, span: Span, width: Floats) -> Grid:
        bounds = self._pad(span)
        check_resolution(bounds, width if self.bins else np.minimum(width, self.widest))
        if self.settings.size is not None:
            return Grid(self._round_bounds(bounds, width), self.settings.size, self.space)
        if self.settings.cell is not None:
            return self._snap(bounds, self.settings.cell, exact_cell=True)
        if self.settings.cell_length is not None:
            return self._fill(self._round_bounds(bounds, width), width)
        if self.bins or self._cells(span, width) > self._comfortable:
            return self._widest_grid(span, width)
        return self._snap(bounds, self._fine_cell(bounds, width))

    def _round_bounds(self, bounds: Bounds, width: Floats) -> Bounds:
        """Round the bounds, so that they do not follow the last digits of the bandwidth."""
        return self._snap(bounds, self._round_cell(bounds, width / 2)).bounds

    def _fill(self, bounds: Bounds, width: Floats) -> Grid:
        """Return a grid on settled bounds. If they are vast, cells may outgrow the kernel."""
        if given := self.settings.grid_within(bounds, self.space):
            return given
        while True:
            grid = Grid.of_cells(bounds, self._fine_cell(bounds, width), self.space)
            if grid.cells <= self._largest:
                return grid if self.settings.may_grow else Grid(bounds, grid.size, self.space)
            width = width * 1.25

    def _fine_cell(self, bounds: Bounds, width: Floats) -> tuple[float, ...]:
        """Return a fraction of the kernel's width if that is affordable, and at most all of it."""
        fine = self.fine * (width / self.narrowest)
        target = np.minimum(fine, self.space.smooth_cell(bounds, _SMOOTH[len(bounds) - 1]))
        if self.worth_cells:
            for candidate in (target, fine) if (width <= self.narrowest).all() else ():
                cell = self._round_cell(bounds, candidate)
                if self._snap(bounds, cell).cells <= max(self.worth_cells, self._comfortable // 4):
                    return cell
            return self._round_cell(bounds, width)  # Cell means are dear, so take the fewest.
        while True:
            cell = self._round_cell(bounds, target)
            if (target >= width).all() or self._snap(bounds, cell).cells <= self._comfortable // 4:
                return cell
            target = np.minimum(target * 1.25, width)

    def _round_cell(self, bounds: Bounds, width: Floats) -> tuple[float, ...]:
        return tuple(map(round_down, self.space.neat_cell(width, bounds, self.groups).tolist()))

    def _snap(self, bounds: Bounds, cell: tuple[float, ...], exact_cell: bool = False) -> Grid:
        """Return the grid whose edges are multiples of the cell, or lie on the hard limits."""
        edges = tuple(
            ((low / width + 1e-9) // 1 * width, -((1e-9 - high / width) // 1) * width + 0.0)
            for (low, high), width in zip(bounds, cell, strict=True)
        )
        grid = Grid.of_cells(self._within_domain(self.space.clipped(edges)), cell, self.space)
        return grid if exact_cell else replace(grid, bounds=self._within_domain(grid.bounds))
