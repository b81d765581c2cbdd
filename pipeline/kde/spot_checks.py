"""Checking a stored grid against its rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pipeline.kde import estimation
from pipeline.kde.arrays import Floats, Ints
from pipeline.kde.fit import Fit
from pipeline.kde.grid import Grid
from pipeline.kde.histogram import CountBins
from pipeline.kde.planner import direct_plan
from pipeline.kde.reduction import Together

_DIRECT_CELLS = 12


class Fault(NamedTuple):
    estimate: int  # Among those published.
    cell: tuple[int, ...]
    found: float
    expected: float


def with_bandwidths(fit: Fit, estimates: Ints, bandwidths: Floats) -> Fit:
    if not fit.models:
        return fit
    table = fit.bandwidth.copy()
    table[estimates] = bandwidths
    each = table.reshape(-1, len(fit.smoothings), table.shape[1]).swapaxes(0, 1)
    smoothings = [
        replace(own, bandwidth=h.copy()) for own, h in zip(fit.smoothings, each, strict=True)
    ]
    models = [
        replace(model, smoothing=own) for model, own in zip(fit.models, smoothings, strict=True)
    ]
    return replace(fit, bandwidth=table, smoothings=smoothings, models=models)


def first_fault(fit: Fit, estimates: Ints, stored: Floats) -> tuple[Fault | None, int]:
    """Also says how many cells were summed directly."""
    again, shape = estimation.evaluate(fit), stored.shape[1:]
    stored, expected = (
        own.reshape(len(estimates), -1) for own in (stored, again.values[estimates])
    )
    peak = np.where(np.isinf(expected), 0, expected).max(axis=1)
    if fit.models and (again.mass_in_grid[estimates] < 0.999).any():
        peak = np.maximum(peak, _peak_nearby(fit)[estimates])
    tolerance = fit.settings.tolerance * (10 if again.cell_means else 1) if fit.models else 0
    allowed = (1.05 * tolerance + 1e-9) * peak[:, None]

    def fault(cells: Ints, values: Floats, runs: int) -> Fault | None:
        with np.errstate(invalid="ignore"):
            found = stored[:, cells]
            wrong = ~((np.abs(found - values) <= runs * allowed) | (found == values))
        if not wrong.any():
            return None
        estimate, k = (int(at) for at in np.unravel_index(wrong.argmax(), wrong.shape))
        cell = tuple(map(int, np.unravel_index(cells[k], shape)))
        return Fault(estimate, cell, float(found[estimate, k]), float(values[estimate, k]))

    if (differing := fault(np.arange(stored.shape[1]), expected, 2)) or not fit.models:
        return differing, 0
    # Cells where some group peaks, and others in proportion to their density.
    shares = (np.nan_to_num(expected, posinf=0) / peak.clip(1e-300)[:, None]).sum(axis=0).cumsum()
    drawn = shares.searchsorted(
        (np.arange(_DIRECT_CELLS - 2) + 0.5) / (_DIRECT_CELLS - 2) * shares[-1]
    )
    cells = np.unique([*drawn, *expected[[0, -1]].argmax(axis=1)])
    return fault(cells, direct_values(fit, cells)[estimates], 1), len(cells)


def fault_among(
    fit: Fit, estimates: Ints, owners: Ints, cells: Ints, stored: Floats
) -> tuple[Fault | None, int]:
    """Checks a few cells of a grid that is too large to run again."""
    assert fit.grid is not None
    if not len(cells):
        return None, 0
    own = estimates[owners]
    expected = direct_values(fit, cells)[own, np.arange(len(cells))]
    peaks = np.zeros(len(fit.bandwidth))
    np.maximum.at(peaks, own, expected)
    # The greatest of a few cells may be well short of the peak, so they get ten times the room.
    tolerance = (
        10 * fit.settings.tolerance * (10 if fit.models[0].cell_means else 1) if fit.models else 0
    )
    for k in np.flatnonzero(
        ~(np.abs(stored - expected) <= (tolerance + 1e-9) * peaks[own])
    ).tolist():
        cell = tuple(map(int, np.unravel_index(cells[k], fit.grid.size)))
        return Fault(int(owners[k]), cell, float(stored[k]), float(expected[k])), len(cells)
    return None, len(cells)


def direct_values(fit: Fit, cells: Ints) -> Floats:
    """By estimate and cell: each row's kernel, added up one by one."""
    grid, scanner, groups = fit.grid, fit.summary.survey.scanner, len(fit.census.rows)
    assert grid is not None
    places = np.column_stack(np.unravel_index(cells, grid.size)).tolist()
    windows = [tuple(slice(k, k + 1) for k in at) for at in places]
    if not fit.models:
        bins = [CountBins(grid, groups, window) for window in windows]
        states = scanner.scan("Counting directly", Together(*bins))
        sums = [own.finish(state).ravel() for own, state in zip(bins, states, strict=True)]
    else:
        models = [
            replace(
                own,
                grid=grid.part(window),
                tolerance=max(own.tolerance / 10, 1e-8) * own.cell_means,
            )
            for window in windows
            for own in fit.models
        ]
        plans = list(map(direct_plan, models))
        states = scanner.scan("Summing directly", Together(*plans))
        sums = [
            plan.finish(state, model, scanner).ravel()
            for plan, state, model in zip(plans, states, models, strict=True)
        ]
    values = np.reshape(sums, (len(cells), -1, groups)).T.reshape(-1, len(cells))
    return values if fit.settings.intensity else values / fit.census.divisor[fit.group_of, None]


def _peak_nearby(fit: Fit) -> Floats:
    """The tolerance is a share of the peak on the grid or within three bandwidths of it."""
    grid, warp = fit.models[0].grid, fit.summary.warped.warp
    margin = 3 * np.max([own.h for own in fit.smoothings], axis=(0, 1))
    margin = (grid.high - grid.low) / 4 if warp and warp.transformed else margin
    bounds = np.column_stack([grid.low - margin, grid.high + margin])
    if grid.sphere:
        bounds[1] = bounds[1].clip(-90, 90)
        bounds[0] = bounds[0] if np.ptp(bounds[0]) < 360 and bounds[0, 0] >= -180 else (-180, 180)
    wider = Grid(tuple(map(tuple, bounds.tolist())), grid.size, grid.sphere)
    models = [replace(own, grid=wider) for own in fit.models]
    values = estimation.evaluate(replace(fit, grid=wider, models=models)).values
    # Rows further off than that are out of the second run's reach, but not of the direct sums'.
    faint = 1e-5 * np.exp(-np.array([own.log_mass for own in fit.smoothings]).T.ravel())
    faint *= fit.census.weight[fit.group_of] if fit.settings.intensity else 1
    return np.maximum(np.nan_to_num(values, posinf=0).reshape(len(values), -1).max(axis=1), faint)
