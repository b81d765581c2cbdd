"""`density` and `density_map`."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from pipeline.api.fitting import as_table, scanning, settings_from
from pipeline.kde import estimation
from pipeline.kde.arrays import Floats
from pipeline.kde.grid import Grid
from pipeline.kde.shape import Sampled
from pipeline.outputs.wording import caption
from pipeline.sources.memory import as_columns, as_numbers

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Density:
    """An estimate on a grid: `values[i, j]` is at `axes[0][i]`, `axes[1][j]`.

    A list under `adjust` adds a first axis to `values`, `axes`, `bandwidth` and `mass_in_grid`.
    """

    values: Floats = field(repr=False)
    names: tuple[str, ...]
    # One number for one column or the sphere (km); else one per column. A histogram's bin width.
    bandwidth: float | Floats | None
    bandwidth_matrix: Floats | None = field(repr=False)  # Where the kernel slants.
    method: str
    kernel: str | None
    transform: list[dict[str, Any] | None] | None  # Each column's, with its parameters.
    quantity: str
    value: str  # "center" or "mean".
    rows: int  # Those used.
    mass_in_grid: float | Floats
    grid: Grid = field(repr=False)
    adjust: tuple[float, ...] | None
    _caption: Callable[[], str] = field(repr=False)
    _rows: Callable[[], Sampled] | None = field(repr=False)

    @property
    def axes(self) -> tuple[Floats, ...]:
        """Cell centres. Longitudes are in [-180, 180), as in a run's table."""
        own = tuple(map(self.grid.coordinates, range(len(self.names))))
        return (np.array(self.adjust), *own) if self.adjust else own

    def plot(self, figure: "Figure | None" = None, crop: bool = True) -> "Figure":
        """Draw the picture that a job would, on a new pyplot figure unless one is given.

        With `crop`, margins that hold next to no mass are left out.
        """
        import matplotlib.pyplot as plt

        from pipeline.outputs.slide import Slide, draw_slide

        slide = Slide(
            [(self.grid, values) for values in self.values.reshape(-1, *self.grid.size)],
            self.names,
            self.quantity,
            self._caption(),
            crop,
            by="adjust" * bool(self.adjust),
            labels=[f"{factor:g}" for factor in self.adjust or ()] or [""],
            rows=[self._rows()] if self._rows else [],
            stepped=self.method == "histogram",
        )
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
    settings, estimate = settings_from(keywords, list(columns), sphere, weight_kind, with_grid=True)
    with scanning(as_table(columns, weights, sphere, estimate, on_invalid)) as scanner:
        fit = estimation.fit(estimation.summarise(scanner, settings))
        on_grid = estimation.evaluate(fit)
    del fit.summary.survey.scanner  # The result must not hold on to the rows.
    mass, given_bounds = on_grid.mass_in_grid, settings.grid and settings.grid.bounds
    if mass.min() < 0.97 and settings.tolerance and settings.method != "knn" and not given_bounds:
        warnings.warn(
            f"The automatic grid holds {mass.min():.1%} of the mass. Give `bounds` to cover more.",
            stacklevel=3,
        )

    def each(values: Floats) -> Any:
        return values if estimate.compares else values[0] if values.ndim > 1 else float(values[0])

    one_bandwidth = len(columns) == 1 or (sphere and fit.smoothings)
    slanted = fit.smoothings and fit.smoothing.correlation is not None
    warp, rows = fit.summary.warped.warp, int(fit.census.rows[0])
    transforms = warp.describe() if warp else None
    return Density(
        values=each(on_grid.values),
        names=settings.names,
        bandwidth=each(fit.bandwidth[:, 0] if one_bandwidth else fit.bandwidth)
        if fit.source
        else None,
        bandwidth_matrix=each(np.array([s.matrix[0] for s in fit.smoothings])) if slanted else None,
        method=settings.method,
        kernel=estimate.kernel if fit.smoothings else None,
        transform=transforms,
        quantity=estimate.quantity,
        value="mean" if on_grid.cell_means else "center",
        rows=rows,
        mass_in_grid=each(mass),
        grid=on_grid.grid,
        adjust=settings.adjust if estimate.compares else None,
        _caption=partial(
            caption, estimate, rows, fit.bandwidth, settings.names, sphere, transforms
        ),
        _rows=partial(Sampled.of, fit, 0) if len(columns) == 1 else None,
    )
