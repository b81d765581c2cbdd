"""Finding the step that a column is rounded to."""

from typing import NamedTuple

import numpy as np

from pipeline.kde.arrays import Floats

_COMMON = 0.002  # The share of rows that makes a value one of the comb's tall teeth.


class Rounding(NamedTuple):
    step: float  # 0 if the values that rows repeat are not evenly spaced.
    tied: float  # The share of rows that repeat another.


def find_rounding(ascending: Floats, repeats: Floats | None = None) -> Rounding:
    """`repeats` is the number of rows that each value stands for, if that is not one."""
    new = ascending[1:] != ascending[:-1]
    if repeats is None and np.count_nonzero(new) > 0.9 * len(new):
        return Rounding(0.0, 1 - (np.count_nonzero(new) + 1) / len(ascending))
    firsts = np.flatnonzero(np.append(True, new))
    rows = np.add.reduceat(np.ones(len(ascending)) if repeats is None else repeats, firsts)
    total = rows.sum()
    for least in (max(2, int(_COMMON * total)), 2):  # The tall teeth are the surer guide.
        teeth = rows >= least
        if teeth.sum() >= 3 and rows[teeth].sum() >= total / 2:
            step = _spacing(ascending[firsts[teeth]])
            if step:
                return Rounding(step, 1 - len(rows) / total)
    return Rounding(0.0, 1 - len(rows) / total)


def _spacing(teeth: Floats) -> float:
    """Most teeth must be next to one another, and few off the comb, such as a filled-in mean."""
    gaps = np.diff(teeth)
    usual = np.sort(gaps)[(len(gaps) - 1) // 2]
    steps = np.round(gaps / usual)
    whole = (np.abs(gaps / usual - steps) < 0.01 * np.minimum(steps, 10)) & (steps > 0)
    if whole.mean() < 0.75 or np.median(steps) > 1:
        return 0.0
    step = float(gaps[whole].sum() / steps[whole].sum())
    # Cents stored as float32 are not quite 0.01 apart, by an amount that depends on the sample.
    short = float(f"{step:.2g}")
    return short if abs(short - step) < 1e-3 * step else step
