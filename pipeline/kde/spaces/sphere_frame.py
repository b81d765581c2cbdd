"""Find the centre of points on the sphere, and give them flat coordinates round it."""

import math
from dataclasses import dataclass

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.compiled.elementary import cosine_of_degrees, near_meridian, sine_of_degrees
from pipeline.kde.compiled.jit import jit
from pipeline.kde.compiled.simd import smaller
from pipeline.kde.core.points import Points
from pipeline.kde.spaces.great_circles import RADIUS_KM, wrap_longitude
from pipeline.kde.spaces.space import Locate

# Per group: the weighted sum of unit vectors, then the extremes of the longitude as counted from
# -180 and from 0. The greatest are stored negated, so that all four merge by their minimum.
_VECTOR, _EXTREMES = slice(0, 3), slice(3, 7)


@jit(reorder=True)
def _locate(lon: Floats, lat: Floats, weights: Floats | None, starts: Ints, state: Floats) -> None:
    for group in range(len(starts) - 1):
        x = y = z = 0.0
        a, b, c, d = state[group, 3], state[group, 4], state[group, 5], state[group, 6]
        for i in range(np.uint64(starts[group]), np.uint64(starts[group + 1])):
            weight = 1.0 if weights is None else weights[i]
            ring = weight * cosine_of_degrees(lat[i])
            x += ring * cosine_of_degrees(lon[i])
            y += ring * sine_of_degrees(lon[i])
            z += weight * sine_of_degrees(lat[i])
            signed = lon[i] - 360 if lon[i] >= 180 else lon[i]
            eastward = signed + 360 if signed < 0 else signed
            a, b = smaller(a, signed), smaller(b, -signed)
            c, d = smaller(c, eastward), smaller(d, -eastward)
        state[group, 0] += x
        state[group, 1] += y
        state[group, 2] += z
        state[group, 3], state[group, 4], state[group, 5], state[group, 6] = a, b, c, d


class LocateOnSphere(Locate):
    """Sum each group's unit vectors, and find the extremes of its longitudes."""

    def __init__(self, groups: int) -> None:
        self.groups, self.size = groups, 7 * groups

    def start(self) -> Floats:
        state = np.zeros((self.groups, 7))
        state[:, _EXTREMES] = 1000.0
        return state

    def add(self, state: Floats, points: Points) -> None:
        _locate(points.columns[0], points.columns[1], points.weights, points.starts, state)

    def merge(self, first: Floats, second: Floats) -> Floats:
        merged = np.minimum(first, second)
        merged[:, _VECTOR] = first[:, _VECTOR] + second[:, _VECTOR]
        return merged

    def merge_entries(self, groups: Ints, entries: Floats) -> Floats:
        state = self.start()
        np.add.at(state[:, _VECTOR], groups, entries[:, _VECTOR])
        np.minimum.at(state[:, _EXTREMES], groups, entries[:, _EXTREMES])
        return state

    def centres(self, state: Floats, weight: Floats) -> Floats:
        x, y, z = state[:, _VECTOR].T
        # Rows balanced round the polar axis have no mean longitude; one of their own serves.
        balanced = np.hypot(x, y) <= 1e-12 * weight
        lon = np.where(balanced, state[:, 3], np.degrees(np.arctan2(y, x)))
        lat = np.degrees(np.arctan2(z, np.hypot(x, y)))
        lat = np.where(balanced, np.where(z < -1e-12 * weight, -90.0, 90.0), lat)
        # The nudge keeps a centre on 180° on one side, whichever way its sums rounded.
        return np.column_stack([wrap_longitude(lon + 1e-9) - 1e-9, lat])

    def frame(self, centres: Floats) -> "LocalFrame":
        return LocalFrame(centres)

    def frame_error(self, centres: Floats, state: Floats, weight: Floats) -> Floats:
        """The frame turns, and it distorts distances the more, the further the rows spread."""
        true = self.centres(state, weight)
        length = np.linalg.norm(state[:, _VECTOR], axis=1) / np.where(weight > 0, weight, 1.0)
        radius = np.sqrt(2 * np.maximum(1 - length, 0))
        east = np.radians(wrap_longitude(centres[:, 0] - true[:, 0]))
        north = np.radians(centres[:, 1] - true[:, 1])
        return np.abs(east) + np.hypot(east * np.cos(np.radians(true[:, 1])), north) * 2 * radius


def longitude_span(located: Floats) -> tuple[float, float]:
    """Return the rows' west and east ends, by way of 0° or of 180°, whichever is narrower."""
    a, b, c, d = located[:, _EXTREMES].min(axis=0).tolist()
    return (a, -b) if -b - a <= -d - c + 1e-9 else (c, -d)


@jit()
def _project(
    lon: Floats,
    lat: Floats,
    starts: Ints,
    centres: Floats,
    unwrapped: Floats,
    east: Floats,
    north: Floats,
) -> None:
    for group in range(len(starts) - 1):
        lon0, lat0 = centres[group, 0], centres[group, 1]
        sin0, cos0 = sine_of_degrees(lat0), cosine_of_degrees(lat0)
        for i in range(np.uint64(starts[group]), np.uint64(starts[group + 1])):
            near = near_meridian(lon[i], lon0)
            unwrapped[i] = near
            # In differences from the centre, so that a cloud a metre wide keeps its digits.
            ring = cosine_of_degrees(lat[i])
            sine, cosine = sine_of_degrees((near - lon0) / 2), cosine_of_degrees((near - lon0) / 2)
            sag = 2 * ring * sine * sine
            x, y = 2 * ring * sine * cosine, sine_of_degrees(lat[i] - lat0) + sin0 * sag
            z = cosine_of_degrees(lat[i] - lat0) - cos0 * sag
            scale = RADIUS_KM * math.sqrt(2 / max(1 + z, 1e-12))
            east[i], north[i] = scale * x, scale * y


@dataclass(frozen=True)
class LocalFrame:
    """Show (lon, lat) as four columns: the longitude within 180° of the group's centre, the
    latitude, and km east and north in Lambert's azimuthal equal-area projection (Snyder, 1987)."""

    centres: Floats

    def __call__(self, points: Points) -> Points:
        lon, lat = points.columns
        unwrapped, east, north = np.empty((3, len(lon)))
        _project(lon, lat, points.starts, self.centres, unwrapped, east, north)
        return points.with_columns((unwrapped, lat, east, north))
