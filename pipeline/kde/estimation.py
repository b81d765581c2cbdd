"""From rows to a density in three steps: summarise, fit, evaluate."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pipeline.errors import DataError
from pipeline.kde.arrays import Flags, Floats
from pipeline.kde.auto_grid import GridChooser
from pipeline.kde.bandwidth.choice import by_rule, choose_smoothing, given_smoothing
from pipeline.kde.grid import check_grid, check_requested
from pipeline.kde.model import Model
from pipeline.kde.planner import Plan, make_plan, plan_for_range
from pipeline.kde.reduction import Scanner, scan_in_shares
from pipeline.kde.settings import Settings
from pipeline.kde.smoothing import Smoothing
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
    """Arrays cover every group that was listed; `summary.survey.census.present` have rows."""

    summary: Summary
    smoothing: Smoothing
    borrowed: Flags  # Where a group took the bandwidth of all rows together.
    model: Model | None  # None if no grid is wanted.


@dataclass(frozen=True)
class GridValues:
    model: Model
    plan: Plan
    values: Floats  # Per group, then by the grid's axes.
    mass_in_grid: Floats


def summarise(scanner: Scanner, settings: Settings) -> Summary:
    groups = len(scanner.group_rows)
    check_requested(settings, groups)
    plan = None
    if settings.grid and settings.grid.bounds and not isinstance(settings.bandwidth, str):
        model = _model(settings, given_smoothing(settings, groups), scanner, None)
        plan = make_plan(model)
        plan = plan if plan.shares(model) == 1 else None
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
    survey, settings = summary.survey, summary.survey.settings
    smoothing, borrowed = choose_smoothing(survey, summary.quartiles)
    model = _model(settings, smoothing, survey.scanner, survey) if settings.grid else None
    return Fit(summary, smoothing, borrowed, model)


def evaluate(fitted: Fit) -> GridValues:
    summary, survey, model = fitted.summary, fitted.summary.survey, fitted.model
    assert model is not None
    head_start, summary.head_start = summary.head_start, None
    if head_start is not None and head_start[0].serves(model):
        plan, state = head_start
    else:
        del head_start
        plan = make_plan(model)
        state = scan_in_shares(survey.scanner, "Summing kernels", plan, plan.shares(model))
    values = plan.finish(state, model, survey.scanner)

    weight = survey.census.divisor
    np.maximum(values, 0.0, out=values)
    by_last_axis = values.reshape(len(values), -1, model.grid.size[-1]).sum(axis=1)
    mass = (by_last_axis * model.grid.cell_volumes()).sum(axis=1) / weight
    if not np.isfinite(mass).all():
        raise DataError("The density is beyond the range of float64. Rescale the columns.")
    if not survey.settings.intensity:
        values /= weight.reshape(-1, *[1] * len(model.grid.size))
    return GridValues(model, plan, values, mass)


def _early_plan(survey: Survey, search: QuantileSearch) -> Plan | None:
    """Lattices that suit any bandwidth the quartiles' brackets allow.

    Only the convolution needs the exact bandwidth, so the rows can be spread in the same scan
    that settles the quartiles.
    """
    settings = survey.settings
    if not (isinstance(settings.bandwidth, str) and settings.grid):
        return None
    least, most = search.brackets()
    narrow, failed = by_rule(survey, most[..., 0], least[..., 2])
    wide, _ = by_rule(survey, least[..., 0], most[..., 2])
    if failed.any() or (wide.h > 2 * narrow.h).any() or (narrow.h > wide.h).any():
        return None
    chooser = GridChooser.of(settings, narrow, survey.census.present)
    if settings.grid.bounds is None and chooser.needs_bulk(survey.extent()):
        return None
    widest = _model(settings, wide, survey.scanner, survey)
    return plan_for_range(replace(widest, smoothing=narrow), widest)


def _model(
    settings: Settings, smoothing: Smoothing, scanner: Scanner, survey: Survey | None
) -> Model:
    """Resolve the grid and the kind of value. Without a survey, the bounds must be given."""
    assert settings.grid is not None
    rows = survey.census.rows if survey else scanner.group_rows
    chooser = GridChooser.of(settings, smoothing, rows > 0)
    if survey is None:
        grid = chooser.on_given_bounds()
        low, high = np.full(smoothing.h.shape, -np.inf), np.full(smoothing.h.shape, np.inf)
    else:
        grid = chooser.choose(survey.extent, survey.bulk)
        low, high = survey.census.min, survey.census.max
    check_grid(grid, len(rows))
    value = settings.grid.value
    model = Model(grid, smoothing, value == "mean", settings.tolerance, rows, low, high)
    undecided = value == "auto" and settings.tolerance > 0
    return replace(model, cell_means=True) if undecided and model.centres_misstate_mass() else model
