"""Write contours.geojson, which has a feature for each group and level."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import shapely

from pipeline.kde.fields.field import Field
from pipeline.kde.fields.surface import Surface
from pipeline.outputs.finished import FinishedRun
from pipeline.outputs.geo.georeference import projection_of
from pipeline.outputs.geo.outlines import outlines
from pipeline.outputs.runs.layout import CONTOURS
from pipeline.outputs.text.labels import in_groups, keys_of
from pipeline.sources.polygons import world

_REMARKS = {
    "beyond_grid": "ask for more mass than the grid holds, and have no geometry. Widen grid.bounds",
    "coarse_grid": "miss their level by more than 0.01, since single cells hold too much of the "
    "mass. Use a smaller grid.cell",
}


def write(run: FinishedRun, field: Field, folder: Path) -> None:
    to_degrees = projection_of(run.config, inverse=True)
    # For each status, this lists an estimate once for each level that has it.
    missed: dict[str, list[int]] = {status: [] for status in _REMARKS}
    with (folder / CONTOURS).open("w") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        comma = ""
        for surface in field.surfaces():
            for region, shape in _regions(run, field, surface, to_degrees):
                properties = json.dumps(keys_of(run, surface.estimate) | region, allow_nan=False)
                geometry = "null" if shape is None else shapely.to_geojson(shape)
                file.write(f'{comma}\n{{"type": "Feature", "properties": {properties}, ')
                file.write(f'"geometry": {geometry}}}')
                comma = ","
                if region["status"] in missed:
                    missed[region["status"]].append(surface.estimate)
        file.write("\n]}\n")
    for status, estimates in missed.items():
        if estimates:
            where = in_groups(run, sorted(set(estimates)))
            run.remarks.append(f"{len(estimates):,} contour level(s){where} {_REMARKS[status]}.")


def _regions(
    run: FinishedRun, field: Field, surface: Surface, to_degrees: Any
) -> Iterator[tuple[dict[str, Any], Any]]:
    """Yield each level's properties and shape, widest first so that a GIS draws it lowest."""
    held, levels = field.mass_in_grid[surface.estimate], sorted(set(run.config.output.levels))
    longest_edge = max(surface.grid.cell.min(), surface.grid.cell.max() / 100)
    possible = [level for level in levels if level <= held]
    regions = outlines(surface, possible, field.cell_means) if possible else []
    for level in reversed(levels[len(possible) :]):
        nothing = dict.fromkeys(("mass", "threshold", "area_km2"))
        yield {"level": level, **nothing, "status": "beyond_grid"}, None
    for level, (polygons, threshold, mass) in zip(possible[::-1], regions[::-1], strict=True):
        if to_degrees:
            polygons = world.unprojected(polygons, to_degrees, longest_edge)
        elif run.config.is_map:
            polygons = world.cut_at_180(polygons)
        if run.config.is_map:
            shape, area = world.geometry_and_area(polygons)
        else:  # The columns' own numbers serve as coordinates, and have no area in km².
            parts = shapely.orient_polygons(world.joined(polygons))
            shape, area = shapely.multipolygons(parts), None
        status = "ok" if abs(mass - level) <= 0.01 else "coarse_grid"
        properties = {"mass": mass, "threshold": threshold, "area_km2": area, "status": status}
        yield {"level": level, **properties}, shape
