"""Interpolate a table by Lagrange's cubics along both axes."""

from typing import Any

from numpy.typing import NDArray

from pipeline.kde.compiled.jit import jit
from pipeline.kde.compiled.simd import plus_row


@jit(inline=True)
def _weights(u: float) -> tuple[float, float, float, float]:
    """Return the weights of nodes at -1, 0, 1 and 2, for the value at u."""
    inner, outer = u * (u - 1) * (1 / 6), (u + 1) * (u - 2) * 0.5
    return inner * (2 - u), outer * (u - 1), -outer * u, inner * (u + 1)


@jit(inline=True)
def bicubic(nodes: NDArray[Any], first: int, stride: int, u: float, v: float) -> float:
    """Return the value at (u, v) past the second of four lines of four nodes, a stride apart."""
    across, along, line = _weights(u), _weights(v), (0.0, 0.0, 0.0, 0.0)
    line = plus_row(line, nodes, first, across[0])
    line = plus_row(line, nodes, first + stride, across[1])
    line = plus_row(line, nodes, first + 2 * stride, across[2])
    line = plus_row(line, nodes, first + 3 * stride, across[3])
    return (line[0] * along[0] + line[1] * along[1]) + (line[2] * along[2] + line[3] * along[3])
