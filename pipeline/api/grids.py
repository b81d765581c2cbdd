"""Estimate a density on a grid, from columns or from longitudes and latitudes."""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from pipeline.api.fitting import as_table, scanning, settings_from
from pipeline.errors import ConfigError
from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.estimators.estimation import ESTIMATORS, estimator_of, evaluate, fit_rows
from pipeline.kde.fields.field import Field
from pipeline.kde.fit import Fit
from pipeline.kde.spaces.grid import Grid
from pipeline.kde.spaces.region.polygon import masked
from pipeline.kde.summary.sampled_column import Sampled
from pipeline.outputs.formats.zone_table import zone_table
from pipeline.outputs.text.wording import caption
from pipeline.sources.memory import as_columns, as_numbers

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclasses.dataclass(frozen=True, eq=False)
class Density:
    """A density is an estimate on a grid: `values[i, j]` is at `axes[0][i]`, `axes[1][j]`.

    A list under `adjust` adds a first axis to `values`, `axes`, `bandwidth` and `mass_in_grid`.
    """

    values: Floats = dataclasses.field(repr=False)
    names: tuple[str, ...]
    # One number for one column or the sphere (km); else one per column. A histogram's bin width.
    bandwidth: float | Floats | None
    bandwidth_matrix: Floats | None = dataclasses.field(repr=False)  # Only with correlations.
    method: str
    kernel: str | None
    transform: list[dict[str, Any] | None] | None  # Each column's, with its parameters.
    quantity: str
    value: str  # "center" or "mean".
    rows: int  # Those used.
    mass_in_grid: float | Floats
    grid: Grid = dataclasses.field(repr=False)
    adjust: tuple[float, ...] | None
    crs: str | None = dataclasses.field(repr=False)  # Of flat columns, if it was given.
    _fit: Fit = dataclasses.field(repr=False)
    _field: Field = dataclasses.field(repr=False)

    @property
    def axes(self) -> tuple[Floats, ...]:
        """The axes hold the cell centres. Longitudes are in [-180, 180), as in a run's table."""
        centres = tuple(map(self.grid.coordinates, range(len(self.names))))
        return (np.array(self.adjust), *centres) if self.adjust else centres

    def zones(self, polygons: Any, key: str | None = None) -> pa.Table:
        """Return the share of the mass in each polygon, and its area, as an Arrow table.

        The polygons are given as a `region` is. `key` is the column of a file or a GeoDataFrame
        that names them; without one they are numbered from 0, in the column `zone`.
        """
        if len(self.names) != 2 or not estimator_of(self._fit.settings).integrates:
            raise ConfigError("zones share out the mass of a density of two columns.")
        from pipeline.sources.polygons.files import as_polygons
        from pipeline.sources.polygons.zones import zones_of

        sphere, region = self.grid.space.geographic, self._field.region
        zones = zones_of(as_polygons("zones", polygons, key), sphere, self.crs, region)
        keys = {"adjust": pa.array(self.adjust)} if self.adjust else {}
        return zone_table(self._field, keys, zones, key or "zone")

    def plot(self, figure: "Figure | None" = None, crop: bool = True) -> "Figure":
        """Draw the picture that a job would, on a new pyplot figure unless one is given.

        With `crop`, margins that hold next to no mass are left out.
        """
        import matplotlib.pyplot as plt

        from pipeline.outputs.plots.framing import Picture
        from pipeline.outputs.plots.picture import draw_picture

        picture = Picture(
            [(self.grid, values) for values in self._field.values],
            self.names,
            self.quantity,
            caption(self._fit, self.rows, self._fit.bandwidth),
            crop and not self._field.region,
            region=self._field.region,
            by="adjust" if self.adjust else "",
            labels=[f"{factor:g}" for factor in self.adjust or ()] or [""],
            rows=[Sampled.of(self._fit.statistics, 0)] if len(self.names) == 1 else [],
            stepped=ESTIMATORS[self.method].stepped,
        )
        return draw_picture(picture, figure=figure or plt.figure())


def density(
    data: Any,
    *,
    crs: Any = None,
    region: Any = None,
    weights: Any = None,
    weight_kind: str = "importance",
    on_invalid: str = "error",
    **keywords: Any,
) -> Density:
    """Estimate the density of one to three columns on a grid.

    `data` is one column, an array with a row for each point, a dict of columns, or a pandas, Polars
    or Arrow table. Rows with a missing value are dropped. The keywords are a config's `estimate`
    and `grid` keys, such as `kernel`, `bandwidth`, `bounds` and `size`. With a projected `crs`,
    such as "EPSG:32615", two columns are a map. A `region` is the path of a polygon file, Shapely
    polygons or a GeoPandas object; rows outside it are dropped, and cells outside it are NaN.
    """
    crs = None if crs is None else str(crs)
    return _estimate(
        as_columns(data), False, crs, region, weights, weight_kind, on_invalid, keywords
    )


def density_map(
    lon: Any,
    lat: Any,
    *,
    region: Any = None,
    weights: Any = None,
    weight_kind: str = "importance",
    on_invalid: str = "error",
    **keywords: Any,
) -> Density:
    """Estimate the density per km² of points on the sphere, given in degrees.

    The keywords are those of `density`; a fixed bandwidth is a length such as "50km".
    """
    columns = {"lon": as_numbers(lon, "lon"), "lat": as_numbers(lat, "lat")}
    return _estimate(columns, True, None, region, weights, weight_kind, on_invalid, keywords)


def _estimate(
    columns: Mapping[str, Floats],
    sphere: bool,
    crs: str | None,
    region: Any,
    weights: Any,
    weight_kind: str,
    on_invalid: str,
    keywords: Mapping[str, Any],
) -> Density:
    settings, estimate = settings_from(
        keywords, list(columns), sphere, weight_kind, True, crs, region
    )
    with scanning(as_table(columns, weights, settings, estimate, on_invalid)) as scanner:
        fit, take_early_sums = fit_rows(scanner, settings)
        field = evaluate(fit, scanner, take_early_sums)
    mass, given_bounds = field.mass_in_grid, settings.grid and settings.grid.bounds
    should_hold_all = settings.tolerance and estimator_of(settings).integrates and not given_bounds
    if should_hold_all and mass.min() < 0.97:
        shortfall = f"The automatic grid holds {mass.min():.1%} of the mass."
        warnings.warn(f"{shortfall} Give `bounds` to cover more.", stacklevel=3)

    def per_adjust(values: Floats) -> Any:
        """Drop the first axis, unless several values of `adjust` are compared."""
        return (
            values
            if estimate.adjust_is_list
            else values[0]
            if values.ndim > 1
            else float(values[0])
        )

    one_bandwidth = len(columns) == 1 or (sphere and fit.smoothings)
    bandwidth = fit.bandwidth[:, 0] if one_bandwidth else fit.bandwidth
    matrix = None
    if fit.smoothings and fit.smoothing.correlation is not None:
        matrix = per_adjust(np.array([smoothing.matrix[0] for smoothing in fit.smoothings]))
    transform = fit.statistics.transform
    return Density(
        values=per_adjust(masked(field.region, field.grid, field.grid.whole, field.values, np.nan)),
        names=settings.names,
        bandwidth=per_adjust(bandwidth) if fit.source else None,
        bandwidth_matrix=matrix,
        method=estimate.method,
        kernel=estimate.kernel if fit.smoothings else None,
        transform=transform.describe() if transform else None,
        quantity=estimate.quantity,
        value="mean" if field.cell_means else "center",
        rows=int(fit.moments.rows[0]),
        mass_in_grid=per_adjust(mass),
        grid=field.grid,
        adjust=settings.adjust if estimate.adjust_is_list else None,
        crs=crs,
        _fit=fit,
        _field=field,
    )
