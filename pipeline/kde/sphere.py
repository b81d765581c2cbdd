"""Geometry of the sphere. Angles are in radians unless a name says degrees."""

import math

import numpy as np

from pipeline.kde.arrays import Floats
from pipeline.kde.jit import jit

RADIUS_KM = 6371.0088
KM_PER_DEGREE = RADIUS_KM * math.pi / 180

_SINE_SERIES = tuple((-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(11)))


def wrap_longitude(degrees: Floats) -> Floats:
    """Into [-180, 180). Values already there are left exactly as they are."""
    return degrees - 360 * np.floor((degrees + 180) / 360)


def longitude_reach(reach: Floats | float, latitude: Floats | float) -> Floats:
    """The largest change of longitude within `reach` of a latitude: pi, if a pole is in reach."""
    clear = np.abs(latitude) + reach < np.pi / 2
    sine = np.where(clear, np.sin(reach), 0.0) / np.where(clear, np.cos(latitude), 1.0)
    return np.where(clear, np.arcsin(np.minimum(sine, 1.0)), np.pi)


def widest_cosine(south: Floats | float, north: Floats | float) -> Floats:
    """The cosine of the latitude nearest the equator, between two latitudes."""
    return np.asarray(np.cos(np.clip(0.0, south, north)))


@jit(inline=True)
def sine_of_degrees(degrees: float) -> float:
    """A sine that vectorises, where the C library's does not; good to 4e-16."""
    half_turns = np.floor(degrees * (1 / 180) + 0.5)
    angle = (degrees - 180 * half_turns) * (math.pi / 180)
    series = 0.0
    for coefficient in _SINE_SERIES:
        series = series * (angle * angle) + coefficient
    return float(angle * series * (1 - 2 * (half_turns - 2 * np.floor(half_turns * 0.5))))


@jit(inline=True)
def cosine_of_degrees(degrees: float) -> float:
    return sine_of_degrees(90 - abs(degrees))
