"""h3.parquet: the grid's mass inside each H3 cell."""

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
_NEGLIGIBLE = 1e-4  # Of the mean density. What is left out is at most twice this share of the mass.
_ROW_GROUP = 1 << 20


def write(run: FinishedRun, field: Field, folder: Path) -> None:
    config, keys = run.config, list(zip(run.config.key_names, run.keys, strict=True))
    schema = pa.schema(
        [(name, own.type) for name, own in keys]
        + [("h3", pa.string()), ("mass", pa.float64()), (config.estimate.quantity, pa.float64())]
    )
    to_plane, resolution = projection_of(config), config.output.h3_resolution
    off_the_earth = []
    with pq.ParquetWriter(folder / HEXAGONS, schema, use_dictionary=config.key_names) as writer:
        for surface in field.surfaces():
            held = float(np.nan_to_num(field.mass_in_grid[surface.estimate], posinf=1.0))
            cells, masses, areas = _measure(surface, held, resolution, to_plane)
            if masses.sum() < held - 0.01:
                off_the_earth.append(surface.estimate)
            for first in range(0, len(cells), _ROW_GROUP):
                rows = slice(first, first + _ROW_GROUP)
                count = len(cells[rows])
                offsets = pa.py_buffer(np.arange(count + 1, dtype=np.int32) * 15)
                text = pa.py_buffer(hexagons.names(cells[rows]))
                columns = [pa.repeat(own[surface.estimate], count) for _, own in keys]
                columns += [pa.StringArray.from_buffers(count, offsets, text), masses[rows]]
                columns.append(masses[rows] / areas[rows] * surface.total)
                writer.write_table(pa.table(columns, schema=schema))
    if off_the_earth:
        run.remarks.append(
            f"Over 1% of the mass{in_groups(run, off_the_earth)} lies off the projection's map of "
            "the Earth, and so in no H3 cell. Use a smaller bandwidth, or input.lon and input.lat."
        )


def _wanted(surface: Surface, held: float) -> Iterator[tuple[Grid, Floats, Flags]]:
    floor = _NEGLIGIBLE * held / (len(surface.tiles) * np.prod(surface.shape) or 1)
    for window, values in surface.parts():
        masses = surface.masses(window, values)
        if (wanted := masses > floor).any():
            yield surface.grid.part(window), masses, wanted


def _in_degrees(grid: Grid, wanted: Flags, to_plane: Any) -> tuple[Grid, Flags, float]:
    """Where to look for hexagons, and about how many km² they will cover."""
    if to_plane is None:
        return grid, wanted, float(wanted.sum(axis=0) @ grid.cell_volumes())
    part = grid.part([slice(own.min(), own.max() + 1) for own in wanted.nonzero()])
    box = Grid(box_in_degrees(part.bounds, to_plane), (1, 1), SPHERE)
    return box, np.ones((1, 1), bool), float(box.cell_volumes()[0])


def area_covered(surface: Surface, held: float, to_plane: Any) -> float:
    """Return about how many km² the hexagons of an estimate will cover."""
    return sum(_in_degrees(grid, own, to_plane)[2] for grid, _, own in _wanted(surface, held))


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
    surface: Surface, held: float, resolution: int, to_plane: Any
) -> tuple[Ints, Floats, Floats]:
    count = checked_count(area_covered(surface, held, to_plane), resolution)
    found = [(np.empty(0, np.int64), np.empty(0), np.empty(0))]
    for grid, masses, wanted in _wanted(surface, held):
        integral, (box, mask, _) = CellMasses(grid, masses), _in_degrees(grid, wanted, to_plane)
        for cells in hexagons.covering(box, mask, resolution):
            rings = hexagons.borders(cells)
            if to_plane is None:
                inside = integral.inside(rings, wraps=True)
            else:
                inside = np.zeros(len(cells))
                for outlines, numbers in hexagons.projected(rings, to_plane):
                    inside[numbers] += np.abs(integral.inside(outlines))
            kept = inside > _NEGLIGIBLE * held / max(count, 100)
            found.append((cells[kept], inside[kept], areas_km2(rings)[kept]))
    cells, masses, areas = (np.concatenate(own) for own in zip(*found, strict=True))
    cells, first, place = np.unique(cells, return_index=True, return_inverse=True)
    return cells, np.asarray(np.bincount(place, masses), float), areas[first]
