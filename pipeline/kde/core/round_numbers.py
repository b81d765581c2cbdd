"""Round widths to a ladder of plain numbers, so that they do not follow the data's last digits."""

import bisect
import math

import numpy as np

from pipeline.kde.compiled.arrays import Floats

_DIGITS = (1.0, 1.25, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0, 6.0, 7.5)  # Up to one degree, each divides 90.


def round_down(width: float) -> float:
    digits, power = f"{width:.11e}".split("e")
    return float(f"{_DIGITS[bisect.bisect(_DIGITS, float(digits)) - 1]}e{power}")


def round_numbers(low: float, high: float) -> Floats:
    """Return the round numbers from `low` to `high`."""
    powers = range(math.floor(math.log10(low)), math.floor(math.log10(high)) + 1)
    numbers = np.array([float(f"{digits}e{power}") for power in powers for digits in _DIGITS])
    return numbers[(numbers >= low * (1 - 1e-9)) & (numbers <= high)]
