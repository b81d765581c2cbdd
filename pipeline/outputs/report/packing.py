"""Make densities small enough for a page: crop them, average them down, and compress them."""

import base64
import math
import zlib
from typing import Any

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.fields.coarsening import Overview
from pipeline.kde.spaces.grid import Grid

FAINTEST = 1e-7  # As a share of the peak.
STEPS = 4095  # From the faintest to the peak, in the logarithm: a value is good to 0.2%.


def packed(grid: Grid, values: Floats, most_bytes: int) -> tuple[dict[str, Any], Floats]:
    """Return the encoded density for the page, and the averaged values that it encodes."""
    seen, axes = values > FAINTEST * values.max(), range(values.ndim)
    spans = (np.flatnonzero(seen.any(axis=tuple(k for k in axes if k != axis))) for axis in axes)
    window = tuple(slice(span[0], span[-1] + 1) if len(span) else slice(0, 1) for span in spans)
    factor = math.ceil((values[window].size / (4 * most_bytes)) ** (1 / values.ndim))
    while True:
        coarse, means = Overview(window, factor).of_windows(grid, [(window, values[window])])
        peak = float(means.max()) or 1.0
        heights = 1 - np.log(np.maximum(means / peak, FAINTEST)) / math.log(FAINTEST)
        # Neighbours differ little, so their differences' high bytes are nearly all alike.
        steps = np.diff(np.rint(STEPS * heights).astype("<i2").ravel(), prepend=np.int16(0))
        low_then_high = steps.view(np.uint8).reshape(-1, 2).T.tobytes()
        content = base64.b64encode(zlib.compress(low_then_high, 4))
        if len(content) <= most_bytes or means.size == 1:
            described = {"bounds": coarse.bounds, "size": coarse.size, "peak": peak}
            return described | {"values": content.decode(), "averaged": factor > 1}, means
        factor = math.ceil(factor * (len(content) / most_bytes) ** (1 / values.ndim))
