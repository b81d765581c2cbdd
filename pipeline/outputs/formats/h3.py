"""Write h3.parquet, which holds the grid's mass inside each H3 cell."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h3
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.errors import ConfigError
from pipeline.kde.compiled.arrays import Flags, Floats, Ints
from pipeline.kde.fields.field import Field
from pipeline.kde.fields.regions.integrals import CellMasses, areas_km2
from pipeline.kde.fields.surface import Surface
from pipeline.kde.spaces.grid import Grid
from pipeline.kde.spaces.sphere import SPHERE
from pipeline.outputs.finished import FinishedRun
from pipeline.outputs.geo import hexagons
from pipeline.outputs.geo.georeference import box_in_degrees, projection_of
from pipeline.outputs.runs.layout import HEXAGONS
from pipeline.outputs.text.labels import in_groups

MAX_HEXAGONS = 1 << 25  # For one group.
_NEGLIGIBLE = 1e-4  # A share of the mean density. At most twice this share of the mass is left out.
_ROW_GROUP = 1 << 20


def write(run: FinishedRun, field: Field, folder: Path) -> None:
    config = run.config
    fields = [(name, keys.type) for name, keys in run.keys.items()]
    fields += [("h3", pa.string()), ("mass", pa.float64())]
    schema = pa.schema([*fields, (config.estimate.quantity, pa.float64())])
    to_plane, resolution = projection_of(config), config.output.h3_resolution
    off_the_earth = []
    with pq.ParquetWriter(folder / HEXAGONS, schema, use_dictionary=config.key_names) as writer:
        for surface in field.surfaces():
            mass = float(np.nan_to_num(field.mass_in_grid[surface.estimate], posinf=1.0))
            cells, masses, areas = _measure(surface, mass, resolution, to_plane)
            if masses.sum() < mass - 0.01:
                off_the_earth.append(surface.estimate)
            for first in range(0, len(cells), _ROW_GROUP):
                rows = slice(first, first + _ROW_GROUP)
                count = len(cells[rows])
                offsets = pa.py_buffer(np.arange(count + 1, dtype=np.int32) * 15)
                text = pa.py_buffer(hexagons.names(cells[rows]))
                columns = [pa.repeat(keys[surface.estimate], count) for keys in run.keys.values()]
                columns += [pa.StringArray.from_buffers(count, offsets, text), masses[rows]]
                columns.append(masses[rows] / areas[rows] * surface.total)
                writer.write_table(pa.table(columns, schema=schema))
    if off_the_earth:
        run.remarks.append(
            f"Over 1% of the mass{in_groups(run, off_the_earth)} lies off the projection's map of "
            "the Earth, and so in no H3 cell. Use a smaller bandwidth, or input.lon and input.lat."
        )


def _tiles_with_mass(surface: Surface, mass: float) -> Iterator[tuple[Grid, Floats, Flags]]:
    """Yield each tile's grid, its cells' masses, and which of those are not negligible."""
    floor = _NEGLIGIBLE * mass / (len(surface.tiles) * np.prod(surface.shape) or 1)
    for window, values in surface.windows_inside():
        masses = surface.masses(window, values)
        if (selected := masses > floor).any():
            yield surface.grid.subgrid(window), masses, selected


def _in_degrees(grid: Grid, selected: Flags, to_plane: Any) -> tuple[Grid, Flags, float]:
    """Return where to look for hexagons, and about how many km² they will cover."""
    if to_plane is None:
        return grid, selected, float(selected.sum(axis=0) @ grid.cell_volumes())
    occupied = grid.subgrid([slice(cells.min(), cells.max() + 1) for cells in selected.nonzero()])
    box = Grid(box_in_degrees(occupied.bounds, to_plane), (1, 1), SPHERE)
    return box, np.ones((1, 1), bool), float(box.cell_volumes()[0])


def area_covered(surface: Surface, mass: float, to_plane: Any) -> float:
    """Return about how many km² the hexagons of an estimate will cover."""
    tiles = _tiles_with_mass(surface, mass)
    return sum(_in_degrees(grid, selected, to_plane)[2] for grid, _, selected in tiles)


def checked_count(km2: float, resolution: int) -> float:
    """Return about how many hexagons cover the area, and refuse more than the limit."""
    if (count := km2 / h3.average_hexagon_area(resolution)) > MAX_HEXAGONS:
        lower = resolution - int(np.ceil(np.log(count / MAX_HEXAGONS) / np.log(7)))
        raise ConfigError(
            f"The map covers about {count:,.0f} H3 cells at resolution {resolution}; the limit is "
            f"{MAX_HEXAGONS:,}. Set output.h3_resolution to {lower} or less."
        )
    return float(count)


def _measure(
    surface: Surface, mass: float, resolution: int, to_plane: Any
) -> tuple[Ints, Floats, Floats]:
    """Return the hexagons that hold any of an estimate's mass, with their masses and areas."""
    count = checked_count(area_covered(surface, mass, to_plane), resolution)
    batches = [(np.empty(0, np.int64), np.empty(0), np.empty(0))]
    for grid, masses, selected in _tiles_with_mass(surface, mass):
        integral, (box, mask, _) = CellMasses(grid, masses), _in_degrees(grid, selected, to_plane)
        for cells in hexagons.covering(box, mask, resolution):
            rings = hexagons.borders(cells)
            if to_plane is None:
                inside = integral.inside(rings, wraps=True)
            else:
                inside = np.zeros(len(cells))
                for outlines, numbers in hexagons.projected(rings, to_plane):
                    inside[numbers] += np.abs(integral.inside(outlines))
            kept = inside > _NEGLIGIBLE * mass / max(count, 100)
            batches.append((cells[kept], inside[kept], areas_km2(rings)[kept]))
    cells, masses, areas = (np.concatenate(arrays) for arrays in zip(*batches, strict=True))
    cells, first, place = np.unique(cells, return_index=True, return_inverse=True)
    return cells, np.asarray(np.bincount(place, masses), float), areas[first]
