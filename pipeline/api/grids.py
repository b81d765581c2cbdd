"""`density` and `density_map`."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pipeline.api.fitting import as_table, scanning, settings_from
from pipeline.kde import estimation
from pipeline.kde.arrays import Floats
from pipeline.kde.grid import Grid
from pipeline.sources.memory import as_columns, as_numbers

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Density:
    """An estimate on a grid: `values[i, j]` is at `axes[0][i]`, `axes[1][j]`."""

    values: Floats = field(repr=False)
    names: tuple[str, ...]
    bandwidth: float | Floats  # One number for one column or the sphere (km); else one per column.
    bandwidth_matrix: Floats | None = field(repr=False)  # Where the kernel slants.
    kernel: str
    quantity: str
    value: str  # "center" or "mean".
    rows: int  # Those used.
    mass_in_grid: float
    grid: Grid = field(repr=False)

    @property
    def axes(self) -> tuple[Floats, ...]:
        """Cell centres. Longitudes are in [-180, 180), as in a run's table."""
        return tuple(self.grid.coordinates(axis) for axis in range(self.values.ndim))

    def plot(self, figure: "Figure | None" = None, crop: bool = True) -> "Figure":
        """Draw the picture that a job would, on a new pyplot figure unless one is given.

        With `crop`, margins that hold next to no mass are left out.
        """
        import matplotlib.pyplot as plt
        import numpy as np

        from pipeline.outputs.closing import bandwidth_text
        from pipeline.outputs.slide import Slide, draw_slide

        text = bandwidth_text(
            np.reshape(self.bandwidth, (-1, 1)).tolist(), self.names, self.grid.sphere
        )
        caption = f"{self.rows:,} rows · {self.kernel} kernel, bandwidth {text}"
        slide = Slide(self.grid, self.values[None], self.names, self.quantity, caption, crop)
        return draw_slide(slide, figure=figure or plt.figure())


def density(
    data: Any,
    *,
    weights: Any = None,
    weight_kind: str = "importance",
    on_invalid: str = "error",
    **keywords: Any,
) -> Density:
    """Estimate the density of one to three columns on a grid.

    `data` is one column, an array with a row for each point, a dict of columns, or a pandas, Polars
    or Arrow table. Rows with a missing value are dropped. The keywords are a config's `estimate`
    and `grid` keys, such as `kernel`, `bandwidth`, `bounds` and `size`.
    """
    return _estimate(as_columns(data), False, weights, weight_kind, on_invalid, keywords)


def density_map(
    lon: Any,
    lat: Any,
    *,
    weights: Any = None,
    weight_kind: str = "importance",
    on_invalid: str = "error",
    **keywords: Any,
) -> Density:
    """Estimate the density per km² of points on the sphere, given in degrees.

    The keywords are those of `density`; a fixed bandwidth is a length such as "50km".
    """
    columns = {"lon": as_numbers(lon, "lon"), "lat": as_numbers(lat, "lat")}
    return _estimate(columns, True, weights, weight_kind, on_invalid, keywords)


def _estimate(
    columns: Mapping[str, Floats],
    sphere: bool,
    weights: Any,
    weight_kind: str,
    on_invalid: str,
    keywords: Mapping[str, Any],
) -> Density:
    settings = settings_from(keywords, list(columns), sphere, weight_kind, with_grid=True)
    with scanning(as_table(columns, weights, sphere, on_invalid)) as scanner:
        fit = estimation.fit(estimation.summarise(scanner, settings))
        on_grid = estimation.evaluate(fit)
    smoothing, mass = fit.smoothing, float(on_grid.mass_in_grid[0])
    if mass < 0.97 and on_grid.model.tolerance and not (settings.grid and settings.grid.bounds):
        warnings.warn(
            f"The automatic grid holds {mass:.1%} of the mass. Give `bounds` to cover more.",
            stacklevel=3,
        )
    return Density(
        values=on_grid.values[0],
        names=settings.names,
        bandwidth=float(smoothing.bandwidth[0, 0])
        if sphere or len(columns) == 1
        else smoothing.bandwidth[0],
        bandwidth_matrix=None if smoothing.correlation is None else smoothing.matrix[0],
        kernel=settings.kernel.profile.name,
        quantity="intensity" if settings.intensity else "density",
        value="mean" if on_grid.model.cell_means else "center",
        rows=int(on_grid.model.rows[0]),
        mass_in_grid=mass,
        grid=on_grid.model.grid,
    )
