"""From rows to a density in three steps: summarise, fit, evaluate."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pipeline.errors import DataError
from pipeline.kde.arrays import Flags, Floats
from pipeline.kde.auto_grid import GridChooser
from pipeline.kde.bandwidth.rules import RULES
from pipeline.kde.grid import Grid, check_grid, check_requested
from pipeline.kde.model import Model
from pipeline.kde.planner import Plan, make_plan, plan_for_range
from pipeline.kde.reduction import PooledScanner, Scanner
from pipeline.kde.settings import Settings
from pipeline.kde.sphere import KM_PER_DEGREE
from pipeline.kde.statistics.quantiles import QuantileSearch
from pipeline.kde.survey import QUARTILES, Survey


@dataclass
class Summary:
    """The statistics of the rows and, if they could be taken in the same scans, the kernel sums."""

    survey: Survey
    quartiles: Floats | None  # Per group and column: q1, median, q3.
    head_start: tuple[Plan, list[Any]] | None


@dataclass(frozen=True)
class Fit:
    model: Model
    bandwidth: Floats  # Per group and axis, as the user would write it: km on the sphere.
    borrowed: Flags  # Where a group took the bandwidth of all rows together.


@dataclass(frozen=True)
class Estimate:
    """Arrays cover every group that was listed; `summary.survey.census.present` have rows."""

    summary: Summary
    fit: Fit
    plan: Plan
    values: Floats  # Per group, then by the grid's axes.
    mass_in_grid: Floats


def summarise(scanner: Scanner, settings: Settings) -> Summary:
    groups, bounds = len(scanner.group_rows), settings.grid.bounds
    check_requested(settings, groups)
    plan = None
    if bounds and not isinstance(settings.bandwidth, str):
        given = np.tile(settings.bandwidth, (groups, 1)) * settings.adjust
        plan = make_plan(_model(settings, given, scanner, None))
    survey = Survey(scanner, settings, plan)
    state, quartiles = survey.rider_state, None
    survey.rider_state = None
    if survey.wants_quartiles:
        search = survey.search(QUARTILES)
        if plan is None and not search.done:
            plan = _early_plan(survey, search)
            state = survey.refine(search, plan)
        survey.refine(search)
        quartiles = search.quantiles()
    return Summary(survey, quartiles, None if plan is None else (plan, state))


def fit(summary: Summary) -> Fit:
    survey = summary.survey
    settings, present = survey.settings, survey.census.present
    if isinstance(settings.bandwidth, str):
        assert summary.quartiles is not None
        bandwidth, borrowed = _by_rule(survey, summary.quartiles[..., 0], summary.quartiles[..., 2])
        if borrowed.any() and present.sum() == 1:
            raise _constant_data(survey, borrowed)
        if borrowed.any():
            pooled = Survey(PooledScanner(survey.scanner), settings)
            search = pooled.search(QUARTILES)
            pooled.refine(search)
            overall, constant = _by_rule(pooled, *search.quantiles().transpose(2, 0, 1)[::2])
            if constant.any():
                raise _constant_data(pooled, constant)
            bandwidth = np.where(borrowed, overall, bandwidth)
    else:
        bandwidth = np.tile(settings.bandwidth, (len(present), 1)) * settings.adjust
        borrowed = np.zeros(bandwidth.shape, bool)
    return Fit(_model(settings, bandwidth, survey.scanner, survey), bandwidth, borrowed)


def evaluate(summary: Summary, fitted: Fit) -> Estimate:
    survey, model = summary.survey, fitted.model
    head_start, summary.head_start = summary.head_start, None
    if head_start is not None and head_start[0].serves(model):
        plan, state = head_start
    else:
        del head_start
        plan = make_plan(model)
        state = survey.scanner.scan("Summing kernels", plan)
    values = plan.finish(state, model, survey.scanner)

    weight = np.where(survey.census.present, survey.census.weight, 1.0)
    np.maximum(values, 0.0, out=values)
    by_last_axis = values.reshape(len(values), -1, model.grid.size[-1]).sum(axis=1)
    mass = (by_last_axis * model.grid.cell_volumes()).sum(axis=1) / weight
    if not np.isfinite(mass).all():
        raise DataError("The density is beyond the range of float64. Rescale the columns.")
    if not survey.settings.intensity:
        values /= weight.reshape(-1, *[1] * len(model.grid.size))
    return Estimate(summary, fitted, plan, values, mass)


def _by_rule(survey: Survey, q1: Floats, q3: Floats) -> tuple[Floats, Flags]:
    """The rule's bandwidths, and where it has none. Empty groups copy another's."""
    assert isinstance(survey.settings.bandwidth, str)
    spread, present = survey.spread(q1, q3), survey.census.present[:, None]
    bandwidth = RULES[survey.settings.bandwidth](spread) * survey.settings.adjust
    return np.where(present, bandwidth, bandwidth.max(axis=0)), spread.constant & present


def _constant_data(survey: Survey, constant: Flags) -> DataError:
    settings = survey.settings
    group, axis = np.argwhere(constant)[0]
    if survey.census.effective_rows[group] <= 1 + 1e-12:
        cause = "there is no more than one row's worth of data"
    elif settings.sphere:
        cause = "every row is at the same place"
    else:
        cause = f"column {settings.names[axis]!r} is constant ({survey.census.min[group, axis]:g})"
    example = '"10km"' if settings.sphere else "0.5"
    return DataError(
        f"The rule {settings.bandwidth!r} cannot choose a bandwidth: {cause}. "
        f"Give one yourself, such as estimate.bandwidth: {example}."
    )


def _early_plan(survey: Survey, search: QuantileSearch) -> Plan | None:
    """Lattices that suit any bandwidth the quartiles' brackets allow.

    Only the convolution needs the exact bandwidth, so the rows can be spread in the same scan
    that settles the quartiles.
    """
    settings = survey.settings
    if not isinstance(settings.bandwidth, str):
        return None
    least, most = search.brackets()
    narrow, constant = _by_rule(survey, most[..., 0], least[..., 2])
    wide, _ = _by_rule(survey, least[..., 0], most[..., 2])
    if constant.any() or (wide > 2 * narrow).any() or (narrow > wide).any():
        return None
    if settings.grid.bounds is None and _chooser(settings, narrow).needs_bulk(survey.extent()):
        return None
    widest = _model(settings, wide, survey.scanner, survey)
    return plan_for_range(replace(widest, bandwidth=_in_grid_units(settings, narrow)), widest)


def _in_grid_units(settings: Settings, bandwidth: Floats) -> Floats:
    return bandwidth / KM_PER_DEGREE if settings.sphere else bandwidth


def _chooser(settings: Settings, bandwidth: Floats) -> GridChooser:
    return GridChooser(settings.grid, settings.sphere, _in_grid_units(settings, bandwidth))


def _model(settings: Settings, bandwidth: Floats, scanner: Scanner, survey: Survey | None) -> Model:
    """Resolve the grid and the kind of value. Without a survey, the bounds must be given."""
    chooser = _chooser(settings, bandwidth)
    grid: Grid
    if survey is None:
        assert settings.grid.bounds is not None
        grid, rows = (
            chooser.fill(settings.grid.bounds, chooser.bandwidths.min(axis=0)),
            scanner.group_rows,
        )
        low, high = np.full(bandwidth.shape, -np.inf), np.full(bandwidth.shape, np.inf)
    else:
        census = survey.census
        chooser = _chooser(settings, bandwidth[census.present])
        grid = chooser.choose(survey.extent, survey.bulk)
        rows, low, high = census.rows, census.min, census.max
    check_grid(grid, len(rows))
    value, h = settings.grid.value, _in_grid_units(settings, bandwidth)
    model = Model(grid, h, value == "mean", settings.tolerance, rows, low, high)
    return replace(model, cell_means=model.centres_misstate_mass()) if value == "auto" else model
