"""Measure along great circles. Angles are in radians unless a name says degrees."""

import math

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.compiled.elementary import sine_of_degrees
from pipeline.kde.compiled.jit import jit
from pipeline.kde.compiled.lanes import LANES, if_below, load, store

RADIUS_KM = 6371.0088
KM_PER_DEGREE = RADIUS_KM * math.pi / 180


def wrap_longitude(degrees: Floats) -> Floats:
    """Return longitudes in [-180, 180). Those already there are left exactly as they are."""
    return degrees - 360 * np.floor((degrees + 180) / 360)


def unit_vectors(lon: Floats, lat: Floats) -> Floats:
    """Return x, y and z for degrees. A point's vector does not depend on its index, to the bit."""
    vectors = np.zeros((3, len(lon) + LANES))
    vectors[0, : len(lon)], vectors[1, : len(lon)] = lon, lat
    _to_vectors(vectors)
    return vectors[:, : len(lon)]


@jit()
def _to_vectors(vectors: Floats) -> None:
    line = vectors.shape[1]
    for at in range(0, line - LANES, LANES):
        lon, lat = load(vectors, at), load(vectors, line + at)
        ring = sine_of_degrees(90 - if_below(lat, 0.0, 0 - lat, lat))
        store(vectors, at, ring * sine_of_degrees(90 - lon))
        store(vectors, line + at, ring * sine_of_degrees(lon))
        store(vectors, 2 * line + at, sine_of_degrees(lat))


def longitude_reach(reach: Floats | float, latitude: Floats | float) -> Floats:
    """Return the most that longitude changes within `reach` of a latitude: pi, near a pole."""
    clear = np.abs(latitude) + reach < np.pi / 2
    sine = np.where(clear, np.sin(reach), 0.0) / np.where(clear, np.cos(latitude), 1.0)
    return np.where(clear, np.arcsin(np.minimum(sine, 1.0)), np.pi)


def widest_cosine(south: Floats | float, north: Floats | float) -> Floats:
    """Return the cosine of the latitude nearest the equator, between two latitudes."""
    return np.asarray(np.cos(np.clip(0.0, south, north)))
