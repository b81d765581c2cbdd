"""Cross-correlate a lattice with a window, at a stride of a whole number of nodes."""

import numpy as np
import scipy

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.compiled.jit import jit

_PER_NODE_BY_FFT = 12.0  # Nanoseconds.
_FFT_NOISE = 2e-15  # As a share of the largest result.


def correlation_costs(results: Floats, window: Floats, stride: Floats) -> tuple[Floats, Floats]:
    """Return the costs directly and by FFT. Each argument's last axis runs over the lattice's."""
    dots = results.prod(axis=-1) * window[..., :-1].prod(axis=-1)
    nodes = (results * stride + window).prod(axis=-1)
    by_fft = _PER_NODE_BY_FFT * nodes + 50_000 * stride.prod(axis=-1)
    return dots * (4 + 0.12 * window[..., -1]), by_fft


@jit(reorder=True)
def _by_loops(nodes: Floats, window: Floats, stride: Ints, results: Floats) -> None:
    for a, b, c in np.ndindex(results.shape):
        total = 0.0
        for i in range(window.shape[0]):
            for j in range(window.shape[1]):
                x, y = np.uint64(a * stride[0] + i), np.uint64(b * stride[1] + j)
                for k in range(window.shape[2]):
                    total += window[i, j, k] * nodes[x, y, np.uint64(c * stride[2] + k)]
        results[a, b, c] = total


def _by_fft(nodes: Floats, window: Floats, stride: Ints) -> Floats:
    """Correlate by FFT. Nodes a stride apart meet the same taps, so each such set is one FFT."""
    shape = [scipy.fft.next_fast_len(n, real=True) for n in (-(-np.array(nodes.shape) // stride))]
    spectrum = np.zeros((*shape[:-1], shape[-1] // 2 + 1), np.complex128)
    for phase in np.ndindex(*stride):
        strided = tuple(map(slice, phase, [None] * len(phase), stride))
        product = scipy.fft.rfft(window[strided], shape[-1])  # Padded axis by axis, as it is small.
        for axis, length in enumerate(shape[:-1]):
            product = scipy.fft.fft(product, length, axis)
        np.conjugate(product, out=product)
        product *= scipy.fft.rfftn(nodes[strided], shape)
        spectrum += product
    results = scipy.fft.irfftn(spectrum, shape, overwrite_x=True)
    results[results < _FFT_NOISE * results.max()] = 0.0
    return np.asarray(results)


def add_correlation(nodes: Floats, window: Floats, stride: Ints, start: Ints, out: Floats) -> None:
    """Add `sum(window[i] * nodes[start + j * stride + i])` to `out[j]`. Missing nodes are 0."""
    length = np.array(window.shape)
    first = np.maximum((-start - length) // stride + 1, 0)
    count = np.minimum((nodes.shape - start - 1) // stride + 1, out.shape) - first
    if (count <= 0).any():
        return
    start = start + first * stride
    padded = np.zeros((count - 1) * stride + length)
    low, high = np.maximum(start, 0), np.minimum(start + padded.shape, nodes.shape)
    padded[_box(low - start, high - start)] = nodes[_box(low, high)]
    directly, by_fft = correlation_costs(*np.array([count, length, stride], float))
    if directly < by_fft:
        lead, results = (1,) * (3 - out.ndim), np.empty(count)
        padded = padded.reshape(*lead, *padded.shape)
        window = np.ascontiguousarray(window).reshape(*lead, *window.shape)
        _by_loops(padded, window, np.array([*lead, *stride]), results.reshape(*lead, *count))
    else:
        results = _by_fft(padded, window, stride)[_box(0 * count, count)]
    out[_box(first, first + count)] += results


def _box(low: Ints, high: Ints) -> tuple[slice, ...]:
    return tuple(map(slice, low.tolist(), high.tolist()))
