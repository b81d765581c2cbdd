"""Load the world's coastlines, from Natural Earth at 1:50 million."""

from functools import cache
from importlib import resources
from typing import Any

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.spaces.space import Bounds
from pipeline.outputs.geo.georeference import box_in_degrees

_NARROWEST = 1.5  # Degrees. In a smaller map these lines would be visibly off.


@cache
def _world() -> Floats:
    """Return longitudes and latitudes, with NaN between lines. The file holds hundredths."""
    with (resources.files(__package__) / "data" / "coastlines.npz").open("rb") as file:
        stored = np.load(file)
        return np.insert(stored["steps"].cumsum(axis=0) / 100, stored["starts"], np.nan, axis=0)


def coastlines(bounds: Bounds, to_plane: Any) -> Floats:
    """Return the coastlines within the bounds, in degrees or in a projection's coordinates."""
    low, high = np.array(bounds).T
    box = np.array(box_in_degrees(bounds, to_plane) if to_plane else bounds).T
    if not np.isfinite(box).all() or np.ptp(box, axis=0).max() < _NARROWEST:
        return np.empty((0, 2))
    turns = range(int((box[0, 0] + 180) // 360), int((box[1, 0] + 180) // 360) + 1)
    points = np.vstack([_world() + np.array([360 * turn, 0]) for turn in turns])
    inside = ((points > box[0] - 1) & (points < box[1] + 1)).all(axis=1)
    points[~inside] = np.nan
    points = points[inside | np.roll(inside, 1)]
    if to_plane:
        points = np.column_stack(to_plane.transform(*points.T))
        # Break a line where it leaves one side of the projection and comes in at the other.
        leaps = np.abs(np.diff(np.nan_to_num(points, nan=np.nan, posinf=np.nan), axis=0))
        points[1:][(leaps > (high - low) / 2).any(axis=1)] = np.nan
    return np.where(np.isfinite(points), points, np.nan)
