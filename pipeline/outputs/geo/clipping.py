"""Cut polygons on a grid down to the job's region."""

from functools import lru_cache
from typing import Any

import numpy as np
import shapely

from pipeline.kde.fields.surface import Surface
from pipeline.kde.spaces.grid import Grid
from pipeline.kde.spaces.region.polygon import Region
from pipeline.sources.polygons import world
from pipeline.sources.polygons.placing import shape_of


def clipped(polygons: Any, surface: Surface) -> Any:
    """Return the parts of some polygons that lie in the surface's region, if it has one."""
    if not surface.region:
        return polygons
    whole = shapely.multipolygons(world.joined(polygons))
    return world.only_polygons(shapely.intersection(whole, _outline(surface.region, surface.grid)))


@lru_cache(1)
def _outline(region: Region, grid: Grid) -> Any:
    shape = shape_of(region)
    if not region.geographic or grid.high[0] <= 180:
        return shape
    return shapely.union(shape, shapely.transform(shape, lambda xy: xy + np.array([360, 0])))
