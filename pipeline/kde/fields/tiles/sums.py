"""Sum each tile of a large grid like a small grid, within limits on their number."""

import math

import numpy as np

from pipeline.errors import ConfigError
from pipeline.kde.compiled.arrays import Ints
from pipeline.kde.fields.summand import GridSums, Summand
from pipeline.kde.fields.tiling import Tiling
from pipeline.kde.fit import Fit
from pipeline.kde.limits import MAX_FILLED_CELLS

MAX_TILES_PER_ROW = 1024


class Tiled:
    """This holds what every worker needs to sum any tile."""

    def __init__(self, fit: Fit, summand: Summand) -> None:
        assert fit.grid is not None
        grid, reach = fit.grid, summand.reach_in_cells
        tiling = Tiling.of(grid, fit.moments.groups, len(fit.settings.adjust), reach.max())
        per_row = math.prod(np.minimum(2 * reach / tiling.shape + 1, tiling.counts[1:]).tolist())
        if per_row > MAX_TILES_PER_ROW:
            raise ConfigError(
                f"Each row's kernel would cover {per_row * math.prod(tiling.shape):.2g} cells, in "
                f"{per_row:,.0f} tiles; the limit is {MAX_TILES_PER_ROW:,} tiles. Cells so much "
                "finer than the bandwidth add nothing. Use a larger grid.cell."
            )
        self.tiling, self.summand = tiling, summand

    def sums(self, tile: int, rows: Ints) -> GridSums:
        """Return a tile's sums. The same `rows`, per group, always give the same layout."""
        groups, window = self.tiling.locate(tile)
        return self.summand.sums(window, self.tiling.groups[groups], rows)

    def check_whole(self) -> None:
        """Refuse to write every cell of a grid that is too large for that."""
        if (cells := self.tiling.tiles * self.tiling.cells) > MAX_FILLED_CELLS:
            raise ConfigError(
                "With `output.sparse: false`, or a raster of a region, every cell is written. That "
                f"is about {cells:,}; the limit is {MAX_FILLED_CELLS:,}. Use a larger grid.cell."
            )

    def check_filled(self, tiles: int) -> None:
        if tiles * self.tiling.cells > MAX_FILLED_CELLS:
            raise ConfigError(
                f"The rows reach {tiles:,} tiles with {tiles * self.tiling.cells:,} cells; the "
                f"limit is {MAX_FILLED_CELLS:,}. Use a larger grid.cell, narrower grid.bounds or "
                "fewer groups."
            )
