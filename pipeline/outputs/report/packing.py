"""Densities small enough for a page: cropped, averaged down until they fit, and compressed."""

import base64
import math
import zlib
from typing import Any

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.fields.coarsening import Overview
from pipeline.kde.spaces.grid import Grid

FAINTEST = 1e-7  # Of the peak.
STEPS = 4095  # From the faintest to the peak, in the logarithm: a value is good to 0.2%.


def packed(grid: Grid, values: Floats, most_bytes: int) -> tuple[dict[str, Any], Floats]:
    """For the page, and the values as it will have them."""
    seen, axes = values > FAINTEST * values.max(), range(values.ndim)
    spans = (np.flatnonzero(seen.any(axis=tuple(k for k in axes if k != own))) for own in axes)
    window = tuple(slice(own[0], own[-1] + 1) if len(own) else slice(0, 1) for own in spans)
    factor = math.ceil((values[window].size / (4 * most_bytes)) ** (1 / values.ndim))
    while True:
        part, means = Overview(window, factor).of_parts(grid, [(window, values[window])])
        peak = float(means.max()) or 1.0
        heights = 1 - np.log(np.maximum(means / peak, FAINTEST)) / math.log(FAINTEST)
        # Neighbours differ little, so their differences' high bytes are nearly all alike.
        steps = np.diff(np.rint(STEPS * heights).astype("<i2").ravel(), prepend=np.int16(0))
        content = base64.b64encode(
            zlib.compress(steps.view(np.uint8).reshape(-1, 2).T.tobytes(), 4)
        )
        if len(content) <= most_bytes or means.size == 1:
            described = {"bounds": part.bounds, "size": part.size, "peak": peak}
            return described | {"values": content.decode(), "averaged": factor > 1}, means
        factor = math.ceil(factor * (len(content) / most_bytes) ** (1 / values.ndim))
