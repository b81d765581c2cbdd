"""How far each row must be stamped, for a kernel whose tail never becomes negligible by itself.

The tolerance is a share of the density near the grid. An exponential heap far outside keeps the
same ratio between the two however far it is, so its stamp must reach the grid and go on from there.
"""

import numpy as np

from pipeline.kde.arrays import Floats
from pipeline.kde.model import FURTHEST, Model
from pipeline.kde.points import Points


def distances_to_grid(points: Points, model: Model) -> Floats | None:
    """Each row's distance in bandwidths, or a little more; negative where the row is negligible.
    None if the kernel's own reach is enough."""
    if not model.kernel.heavy_tailed:
        return None
    counts = np.diff(points.starts)
    group = np.repeat(np.arange(len(counts)), counts)
    with np.errstate(over="ignore", invalid="ignore"):
        least, most = (_on_sphere if model.grid.sphere else _in_flat_space)(points, model, group)
    if not most.any():
        return None
    # A row is negligible beside the group's most telling one, even if all the batch is like it.
    log_weight = 0.0 if points.weights is None else np.log(points.weights)
    best = np.full(len(counts), np.inf)
    np.fmin.at(best, group, most - log_weight)
    hidden = least - log_weight > best[group] + model.reach + np.log(counts[group])
    return np.where(hidden | (least > FURTHEST), -1.0, np.minimum(most, FURTHEST))


def _in_flat_space(points: Points, model: Model, group: np.ndarray) -> tuple[Floats, Floats]:
    rows = np.column_stack(points.columns)
    gaps = rows - np.clip(rows, *(points.per_row(end) for end in model.marks.ends))
    most = np.linalg.norm(np.einsum("nij,nj->ni", model.smoothing.whitening[group], gaps), axis=1)
    return np.abs(gaps / model.bandwidth[group]).max(axis=1), most


def _on_sphere(points: Points, model: Model, group: np.ndarray) -> tuple[Floats, Floats]:
    (west, east), (south, north) = np.radians(model.grid.bounds)
    lon, lat = np.radians(points.columns)
    from_middle = np.abs((lon - (west + east) / 2 + np.pi) % (2 * np.pi) - np.pi)
    sideways = np.maximum(from_middle - (east - west) / 2, 0)
    abreast = np.where(sideways > 0, np.arctan2(np.sin(lat), np.cos(lat) * np.cos(sideways)), lat)
    haversines = [
        np.sin((lat - near) / 2) ** 2 + np.cos(lat) * np.cos(near) * np.sin(sideways / 2) ** 2
        for near in (south, north, np.clip(abreast, south, north))
    ]
    angle = 2 * np.arcsin(np.sqrt(np.clip(np.min(haversines, axis=0), 0, 1)))
    distance = angle / np.radians(model.bandwidth[group, 1])
    return distance, distance
