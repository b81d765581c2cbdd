"""Evaluate real Fourier series at evenly spaced places, by FFT or by chirp (Bluestein, 1970)."""

import numpy as np
import scipy
from numpy.typing import NDArray

from pipeline.kde.compiled.arrays import Floats

Spectra = NDArray[np.complex128]


def _phasors(turns: NDArray[np.floating]) -> Spectra:
    return np.asarray(np.exp(2j * np.pi * (turns % 1).astype(np.float64)))


def series_at(spectra: Spectra, gain: Floats, first: float, spacing: float, count: int) -> Floats:
    """Evaluate each row's series, its modes scaled by `gain`, at `first + k * spacing` periods.

    Where the spacing does not divide the period, mk = (m^2 + k^2 - (k - m)^2) / 2 turns the sum
    over modes m into a convolution (Bluestein's chirp).
    """
    modes = spectra.shape[1]
    mode = np.arange(modes)
    factor = np.where(mode == 0, gain, 2 * gain) * _phasors(mode * first)
    period = round(1 / spacing)
    if abs(period * spacing - 1) < 1e-13 and count <= period and modes <= period <= 4 * count:
        # Modes past half the period take the same values as their mirror images.
        half, scaled = period // 2 + 1, spectra * factor
        if modes > half:
            scaled[:, period - modes + 1 : period - half + 1] += scaled[:, : half - 1 : -1].conj()
        scaled = scaled[:, :half]
        scaled[:, 1 : (period + 1) // 2] /= 2
        return np.asarray(scipy.fft.irfft(scaled, period, norm="forward")[:, :count])
    squares = np.arange(max(modes, count), dtype=np.longdouble) ** 2
    chirp = _phasors(squares * (spacing / 2))

    length = scipy.fft.next_fast_len(modes + count - 1)
    response = np.zeros(length, np.complex128)
    response[:count] = chirp[:count].conj()
    response[length - modes + 1 :] = chirp[modes - 1 : 0 : -1].conj()
    work = scipy.fft.fft(spectra * (factor * chirp[:modes]), length)
    work *= scipy.fft.fft(response)
    work = scipy.fft.ifft(work, overwrite_x=True)[:, :count]
    return np.asarray(work.real * chirp[:count].real - work.imag * chirp[:count].imag)
