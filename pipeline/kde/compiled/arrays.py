"""Name the array types in signatures, and allocate arrays for vector loops."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]


def aligned_zeros(size: int) -> Floats:
    """Return zeros that start on a cache line, so that no vector straddles two."""
    zeros = np.zeros(size + 7)
    return zeros[-zeros.ctypes.data // 8 % 8 :][:size]
