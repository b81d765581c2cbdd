"""Finding the step that a column is rounded to."""

import numpy as np

from pipeline.kde.arrays import Floats

_COMMON = 0.002  # The share of rows that makes a value a tooth of the comb.


def rounding_step(ascending: Floats) -> float:
    """The spacing of the values that most rows repeat, or 0 if there is no such spacing.

    Finer rounding than this can see is far below any rule's bandwidth, and so does not matter.
    """
    repeats = max(2, int(_COMMON * len(ascending)))
    later = ascending[repeats - 1 :]
    teeth = later[later == ascending[: len(later)]]
    if len(teeth) < 3:
        return 0.0
    teeth = np.unique(teeth)
    rows = np.searchsorted(ascending, teeth, "right") - np.searchsorted(ascending, teeth)
    if len(teeth) < 3 or rows.sum() < len(ascending) / 2:
        return 0.0
    gaps = np.diff(teeth)
    steps = np.round(gaps / gaps.min())
    step = float(gaps.sum() / steps.sum())
    # A few values that merely repeat are no comb: most teeth must be next to one another.
    if np.abs(gaps / step - steps).max() > 0.01 or np.median(steps) > 1:
        return 0.0
    # Cents stored as float32 are not quite 0.01 apart, by an amount that depends on the sample.
    short = float(f"{step:.2g}")
    return short if abs(short - step) < 1e-3 * step else step
