"""Find the step that a column is rounded to, from its heaps: the values that rows repeat."""

from typing import NamedTuple

import numpy as np

from pipeline.kde.compiled.arrays import Floats

# With a Gaussian this wide, the ripple between rounded values is under 0.2% of the density.
LEAST_BANDWIDTH_IN_STEPS = 0.6
_COMMON = 0.002  # The share of rows that makes a heap a large one.
# With so many gaps, and so many rows to a heap, no heap is missing by chance.
_LEAST_GAPS, _TALL = 8, 20


class Rounding(NamedTuple):
    step: float  # 0 if the values that rows repeat are not evenly spaced.
    tied: float  # The share of rows that repeat another.


def find_rounding(ascending: Floats, repeats: Floats | None = None) -> Rounding:
    """Return the rounding of sorted values, each of which stands for `repeats` rows or for one."""
    new = ascending[1:] != ascending[:-1]
    if repeats is None and np.count_nonzero(new) > 0.9 * len(new):
        return Rounding(0.0, 1 - (np.count_nonzero(new) + 1) / len(ascending))
    firsts = np.flatnonzero(np.append(True, new))
    rows = np.add.reduceat(np.ones(len(ascending)) if repeats is None else repeats, firsts)
    total = max(rows.sum(), 1.0)
    for least in (max(2, int(_COMMON * total)), 2):  # The large heaps are the surer guide.
        heaps = rows >= least
        if heaps.sum() >= 3 and rows[heaps].sum() >= total / 2:
            places = ascending[firsts[heaps]]
            tall = np.median(rows[heaps]) >= _TALL
            step = (tall and _converted_spacing(np.diff(places))) or _spacing(places)
            if step:
                return Rounding(step, 1 - len(rows) / total)
    return Rounding(0.0, 1 - len(rows) / total)


def _spacing(heaps: Floats) -> float:
    """Return the step, or 0. Most heaps must be adjacent, and few off it, as an imputed mean is."""
    gaps = np.diff(heaps)
    usual = np.sort(gaps)[(len(gaps) - 1) // 2]
    gaps = np.minimum(gaps, 1e9 * min(usual, 1e290))  # So that no quotient overflows.
    steps = np.round(gaps / usual)
    whole = (np.abs(gaps / usual - steps) < 0.01 * np.minimum(steps, 10)) & (steps > 0)
    if whole.mean() < 0.75 or np.median(steps) > 1:
        return 0.0
    step = float(gaps[whole].sum() / steps[whole].sum())
    # Cents stored as float32 are not quite 0.01 apart, by an amount that depends on the sample.
    short = float(f"{step:.2g}")
    return short if abs(short - step) < 1e-3 * step else step


def _converted_spacing(gaps: Floats) -> float:
    """Return the step of values that were rounded, converted to other units and rounded again.

    Whole °F stored as °C to one decimal lie 0.5 or 0.6 apart. Such gaps come in two sizes that
    differ by the last digit, and the step is the wider. It is 0 if the gaps are not like that.
    """
    narrow, wide = np.quantile(gaps, [0.15, 0.85], method="nearest")
    digit = wide - narrow
    if len(gaps) < _LEAST_GAPS or not digit > 0.01 * wide:
        return 0.0
    of_two_sizes = np.isclose(gaps[:, None], [narrow, wide], rtol=0.01, atol=0).any(axis=1)
    digits = narrow / digit
    if of_two_sizes.mean() < 0.75 or abs(digits - round(digits)) > 0.05 * digits:
        return 0.0
    # The two sizes beat against each other, in waves that take a few digits to smooth.
    return float(f"{max(wide, 4 * digit):.4g}")
