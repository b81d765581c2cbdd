"""Refuse a job whose grid or scale is past the limits."""

import math

import numpy as np

from pipeline.errors import ConfigError, DataError
from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.settings import Settings
from pipeline.kde.spaces.grid import Grid
from pipeline.kde.spaces.space import Bounds

# These count the cells of all groups together.
MAX_CELLS = 1 << 27  # Of a grid that must be held in memory: 1 GiB.
TILED_ABOVE = 1 << 24
MAX_TILED_CELLS = 1 << 44  # Most of them empty.
MAX_FILLED_CELLS = 1 << 35  # In the tiles that rows reach: 275 GB of values.
MAX_AXIS_CELLS = 1 << 27

# In powers of ten. Lengths are squared and densities divide by volumes, all in float64.
_LENGTH_DIGITS, _VOLUME_DIGITS = 145, 290


def is_tiled(grid: Grid, groups: int, settings: Settings) -> bool:
    """Return whether the grid is too large to hold, and is made in tiles."""
    return settings.may_tile and grid.cells * groups * len(settings.adjust) > TILED_ABOVE


def _check_size(size: tuple[int, ...], groups: int, settings: Settings) -> None:
    groups *= len(settings.adjust)
    limit = MAX_TILED_CELLS if settings.may_tile else MAX_CELLS
    if math.prod(size) * groups > limit or max(size) > MAX_AXIS_CELLS:
        per_group = f" for each of {groups:,} groups" if groups > 1 else ""
        raise ConfigError(
            f"The grid would have {' x '.join(f'{n:,}' for n in size)} cells{per_group}; the "
            f"limit is {limit:,} in all, and {MAX_AXIS_CELLS:,} along one axis. Use a larger "
            "grid.cell, a smaller grid.size or narrower grid.bounds."
        )


def check_requested(settings: Settings, groups: int) -> None:
    """Refuse a grid that the settings alone put past the limits, before any row is read."""
    if grid := settings.given_grid:
        check_grid(grid, groups, settings)
    elif settings.grid and settings.grid.size:
        _check_size(settings.grid.size, groups, settings)


def check_grid(grid: Grid, groups: int, settings: Settings) -> None:
    _check_size(grid.size, groups, settings)
    check_resolution(grid.bounds, grid.cell)
    check_scale(grid.cell, "The grid's cells")


def check_scale(widths: Floats, what: str) -> None:
    """Refuse boxes whose densities float64 cannot hold. The last axis is the columns."""
    digits = np.log10(widths)
    if np.abs(digits).max() > _LENGTH_DIGITS or np.abs(digits.sum(axis=-1)).max() > _VOLUME_DIGITS:
        raise DataError(
            f"{what} are about {widths.flat[np.abs(digits).argmax()]:.0e} wide. Each width must "
            f"lie between 1e-{_LENGTH_DIGITS} and 1e{_LENGTH_DIGITS}, and their product over the "
            f"columns between 1e-{_VOLUME_DIGITS} and 1e{_VOLUME_DIGITS}. Rescale the columns."
        )


def check_resolution(bounds: Bounds, widths: Floats) -> None:
    for (low, high), width in zip(bounds, widths.tolist(), strict=True):
        if not width > 16 * math.ulp(max(abs(low), abs(high))):
            raise ConfigError(
                f"Cells {width:.3g} wide near {high:.17g} are finer than float64 can tell apart. "
                "Use a larger estimate.bandwidth or grid.cell, or subtract the column's offset."
            )
