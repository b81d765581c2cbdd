"""Check a stored grid against its rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.core.reduction import Combined, Scanner
from pipeline.kde.estimators.estimation import estimator_of, evaluate
from pipeline.kde.fields.field import Field
from pipeline.kde.fields.steps import steps_for
from pipeline.kde.fields.tiling import Block
from pipeline.kde.fit import Fit
from pipeline.kde.spaces.region.coverage import FINEST_TOLERANCE
from pipeline.kde.spaces.region.polygon import masked

_DIRECT_CELLS = 12


class Fault(NamedTuple):
    """A fault is a cell whose stored value is not what the rows give."""

    estimate: int  # Among those published.
    cell: tuple[int, ...]
    stored: float
    expected: float


def with_bandwidths(fit: Fit, estimates: Ints, bandwidths: Floats) -> Fit:
    """Return the fit with the bandwidths that a run recorded for these estimates."""
    if fit.local or not fit.problems:  # An adaptive run keeps nothing, so it repeats exactly.
        return fit
    table = fit.bandwidth.copy()
    table[estimates] = bandwidths
    by_adjust = table.reshape(-1, len(fit.smoothings), table.shape[1]).swapaxes(0, 1)
    pairs = zip(fit.problems, by_adjust, strict=True)
    smoothings = [replace(problem.smoothing, bandwidth=h.copy()) for problem, h in pairs]
    problems = [replace(p, smoothing=s) for p, s in zip(fit.problems, smoothings, strict=True)]
    return replace(fit, bandwidth=table, smoothings=smoothings, problems=problems)


def _tolerance(fit: Fit) -> float:
    """Return the share of the peak by which a value may be off. Only kernel sums may be at all."""
    tolerance, region = fit.settings.tolerance, fit.settings.region
    tolerance = max(tolerance, FINEST_TOLERANCE) if region else tolerance
    return tolerance * (10 if fit.cell_means or region else 1) if fit.problems else 0.0


def first_fault(
    fit: Fit, scanner: Scanner, estimates: Ints, stored: Floats, again: Field
) -> tuple[Fault | None, int]:
    """Return the first cell that differs from a second run or from direct sums, and their count."""
    shape = stored.shape[1:]
    expected = masked(again.region, again.grid, again.grid.whole, again.values, 0.0)
    stored = masked(again.region, again.grid, again.grid.whole, stored, 0.0)
    stored, expected = stored.reshape(len(estimates), -1), expected.reshape(len(estimates), -1)
    peak = np.where(np.isinf(expected), 0, expected).max(axis=1)
    cut_short = (again.mass_in_grid[estimates] < 0.999).any()
    if fit.problems and cut_short and not _covers_region(fit):
        peak = np.maximum(peak, _peak_nearby(fit, scanner, estimates))
    allowed = (1.05 * _tolerance(fit) + 1e-9) * peak[:, None]

    def fault(cells: Ints, values: Floats, runs: int) -> Fault | None:
        with np.errstate(invalid="ignore"):
            actual = stored[:, cells]
            wrong = ~((np.abs(actual - values) <= runs * allowed) | (actual == values))
        if not wrong.any():
            return None
        estimate, k = (int(at) for at in np.unravel_index(wrong.argmax(), wrong.shape))
        cell = tuple(map(int, np.unravel_index(cells[k], shape)))
        return Fault(estimate, cell, float(actual[estimate, k]), float(values[estimate, k]))

    if (differing := fault(np.arange(stored.shape[1]), expected, 2)) or not fit.problems:
        return differing, 0
    # Cells where some group peaks, and others in proportion to their density.
    shares = (np.nan_to_num(expected, posinf=0) / peak.clip(1e-300)[:, None]).sum(axis=0).cumsum()
    levels = (np.arange(_DIRECT_CELLS - 2) + 0.5) / (_DIRECT_CELLS - 2) * shares[-1]
    cells = np.unique([*shares.searchsorted(levels), *expected[[0, -1]].argmax(axis=1)])
    if again.region:
        cells = cells[again.region.holds_centres(again.grid).ravel()[cells]]
    return fault(cells, direct_values(fit, scanner, cells)[estimates], 1), len(cells)


def fault_among(
    fit: Fit, scanner: Scanner, estimates: Ints, owners: Ints, cells: Ints, stored: Floats
) -> tuple[Fault | None, int]:
    """Return what `first_fault` does, for a few cells of a grid too large to evaluate again."""
    assert fit.grid is not None
    if not len(cells):
        return None, 0
    of_cell = estimates[owners]
    expected = direct_values(fit, scanner, cells)[of_cell, np.arange(len(cells))]
    peaks = np.zeros(len(fit.bandwidth))
    np.maximum.at(peaks, of_cell, expected)
    # The greatest of a few cells may be well short of the peak, so they get ten times the room.
    allowed = (10 * _tolerance(fit) + 1e-9) * peaks[of_cell]
    wrong = ~(np.abs(stored - expected) <= allowed)
    if not wrong.any():
        return None, len(cells)
    k = wrong.argmax()
    cell = tuple(map(int, np.unravel_index(cells[k], fit.grid.size)))
    return Fault(int(owners[k]), cell, float(stored[k]), float(expected[k])), len(cells)


def direct_values(fit: Fit, scanner: Scanner, cells: Ints) -> Floats:
    """Return, by estimate and cell, the values that adding up the rows one by one gives."""
    assert fit.grid is not None
    summand, estimates = estimator_of(fit.settings).summand(fit), np.arange(len(fit.bandwidth))
    places = np.column_stack(np.unravel_index(cells, fit.grid.size)).tolist()
    windows = [tuple(slice(k, k + 1) for k in place) for place in places]
    reductions, values = [*map(summand.direct_sums, windows)], []
    states = scanner.scan("Summing directly", Combined(*reductions))
    for window, sums, state in zip(windows, reductions, states, strict=True):
        block = Block(estimates, 0, window, sums.finish(state, scanner))
        for step in steps_for(fit):
            step(block)
        values.append(block.values.ravel())
    return np.column_stack(values)


def _covers_region(fit: Fit) -> bool:
    if not (fit.settings.region and fit.grid):
        return False
    low, high = np.transpose(fit.settings.region.bounds)
    return bool((fit.grid.low <= low).all() and (fit.grid.high >= high).all())


def _peak_nearby(fit: Fit, scanner: Scanner, estimates: Ints) -> Floats:
    """Return the peak on the grid or within three bandwidths of it, which the tolerance is of."""
    grid, transform = fit.problems[0].grid, fit.statistics.transform
    margin = 3 * np.max([smoothing.h for smoothing in fit.smoothings], axis=(0, 1))
    margin = (grid.high - grid.low) / 4 if transform and transform.transformed else margin
    wider = replace(grid, bounds=grid.space.padded(grid.low, grid.high, margin))
    values = evaluate(fit.on_grid(wider), scanner).values.reshape(len(estimates), -1)
    # Rows further off than that are out of the second run's reach, but not of the direct sums'.
    heights = np.exp(-np.array([smoothing.log_mass for smoothing in fit.smoothings]).T.ravel())
    faint = 1e-5 * (heights * fit.totals)[estimates]
    return np.maximum(np.nan_to_num(values, posinf=0).max(axis=1), faint)
