"""Names for the array types in signatures, and arrays for vector loops."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]


def aligned_zeros(size: int) -> Floats:
    """Started on a cache line, so that no vector straddles two."""
    zeros = np.zeros(size + 7)
    return zeros[-zeros.ctypes.data // 8 % 8 :][:size]
