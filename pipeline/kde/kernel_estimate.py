"""The kernel estimate: its bandwidths, its grid, and the plans that sum its kernels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pipeline.errors import DataError
from pipeline.kde.arrays import Floats, Ints
from pipeline.kde.auto_grid import GridChooser
from pipeline.kde.bandwidth.choice import adjusted, by_rule, choose_smoothing, given_smoothing
from pipeline.kde.bandwidth.rules import RULES
from pipeline.kde.fit import Fit, GridValues
from pipeline.kde.grid import Grid, check_grid, check_scale, is_tiled, requested_grid
from pipeline.kde.model import FINEST_LATTICE, Model
from pipeline.kde.plan import Plan
from pipeline.kde.planner import make_plan, plan_for_range
from pipeline.kde.reduction import Scanner, Together
from pipeline.kde.settings import Settings
from pipeline.kde.smoothing import Smoothing
from pipeline.kde.statistics.quantiles import QuantileSearch
from pipeline.kde.summary import Summary, given_warp
from pipeline.kde.transforms.grid_choice import chooser_through
from pipeline.kde.transforms.warp import Warp
from pipeline.kde.warped import Warped


class Plans(Together):
    """A plan for each model, or one that serves them all."""

    parts: tuple[Plan, ...]

    @classmethod
    def of(cls, models: Sequence[Model]) -> "Plans":
        by_width = sorted(models, key=lambda model: model.bandwidth[0, 0])
        shared = plan_for_range(by_width[0], by_width[-1]) if len(models) > 1 else None
        return cls(shared) if shared else cls(*map(make_plan, models))

    def paired(self, models: Sequence[Model]) -> list[tuple[int, Model]]:
        return [(k % len(self.parts), model) for k, model in enumerate(models)]

    def serve(self, models: Sequence[Model]) -> bool:
        return all(self.parts[k].serves(model) for k, model in self.paired(models))

    def finish(self, state: list[Any], models: Sequence[Model], scanner: Scanner) -> Floats:
        """The weighted kernel sums, per estimate and cell."""
        each = [self.parts[k].finish(state[k], model, scanner) for k, model in self.paired(models)]
        return np.stack(each, axis=1).reshape(-1, *each[0].shape[1:]) if len(each) > 1 else each[0]


def head_start(scanner: Scanner, settings: Settings) -> Plans | None:
    if not settings.sums_at_once:
        return None
    rows = scanner.group_rows
    smoothings = adjusted(given_smoothing(settings, len(rows)), settings)
    grid = requested_grid(settings) or GridChooser.of(settings, smoothings, rows).on_given_bounds()
    if is_tiled(grid, len(rows), settings):
        return None
    unknown = np.full(smoothings[0].h.shape, np.inf)
    models = _models(
        settings, smoothings, grid, rows, (-unknown, unknown), given_warp(settings, len(rows))
    )
    return Plans.of(models)


def early_plan(warped: Warped, search: QuantileSearch) -> Plans | None:
    """Lattices that suit any bandwidth the quartiles' brackets allow.

    Only the convolution needs the exact bandwidth, so the rows can be spread in the same scan
    that settles the quartiles.
    """
    settings = warped.survey.settings
    if settings.rule not in RULES or not settings.grid or settings.shared_bandwidth:
        return None
    least, most = search.brackets(warped.forward if warped.warp else None)
    narrow, failed = by_rule(warped, warped.spread(most[..., 0], least[..., 2]))
    wide, _ = by_rule(warped, warped.spread(least[..., 0], most[..., 2]))
    if failed.any() or (wide.h > 2 * narrow.h).any() or (narrow.h > wide.h).any():
        return None
    narrows, wides = adjusted(narrow, settings), adjusted(wide, settings)
    chooser, rows = chooser_through(warped, narrows)
    if settings.grid.bounds is None and chooser.needs_bulk(rows.extent):
        return None
    widest = _models_of_rows(warped, wides)[int(np.argmax(settings.adjust))]
    if is_tiled(widest.grid, len(widest.rows), settings):
        return None
    plan = plan_for_range(replace(widest, smoothing=narrows[np.argmin(settings.adjust)]), widest)
    return Plans(plan) if plan else None


def fit(summary: Summary) -> Fit:
    settings = summary.survey.settings
    chosen = choose_smoothing(summary)
    smoothings = adjusted(chosen.smoothing, settings)
    models = _models_of_rows(summary.warped, smoothings) if settings.grid else ()
    bandwidth = np.concatenate([each.bandwidth for each in smoothings], axis=1)
    return Fit(
        summary,
        models[0].grid if models else None,
        bandwidth.reshape(-1, len(settings.names)),
        settings.rule or "given",
        chosen.borrowed,
        smoothings,
        models,
        chosen.validated,
    )


def evaluate(fitted: Fit) -> GridValues:
    summary, scanner, models = fitted.summary, fitted.summed, fitted.models
    early: tuple[Plans, list[Any]] | None
    early, summary.head_start = summary.head_start, None
    if early is not None and early[0].serve(models):
        plans, state = early
    else:
        del early
        plans = Plans.of(models)
        for plan in plans.parts if fitted.stand_ins else ():
            plan.warp = None
        state = scanner.scan("Summing kernels", plans)
    sums = plans.finish(state, models, scanner)
    parts = [part.describe() for plan in plans.parts for part in plan.parts]
    found = GridValues.of_sums(fitted, models[0].cell_means, sums, parts, plans.parts[0].reason)
    # A transform may have an infinite slope at a centre, and the density is then truly infinite.
    if not np.isfinite(found.mass_in_grid).all() and models[0].marks.even:
        raise DataError("The density is beyond the range of float64. Rescale the columns.")
    return found


def _models_of_rows(warped: Warped, smoothings: Sequence[Smoothing]) -> list[Model]:
    survey = warped.survey
    if (grid := requested_grid(survey.settings)) is None:
        chooser, rows = chooser_through(warped, smoothings)
        grid = chooser.choose(rows)
    extent = warped.min, warped.max
    models = _models(survey.settings, smoothings, grid, survey.census.rows, extent, warped.warp)
    return [replace(model, middle=warped.mean) for model in models] if warped.warp else models


def _models(
    settings: Settings,
    smoothings: Sequence[Smoothing],
    grid: Grid,
    rows: Ints,
    extent: tuple[Any, Any],
    warp: Warp | None,
) -> list[Model]:
    """Resolve the kind of value, once for all."""
    assert settings.grid is not None
    check_grid(grid, len(rows), settings)
    for smoothing in smoothings:
        check_scale(smoothing.h[rows > 0], "The kernels")
    value, tolerance = settings.grid.value, settings.tolerance
    if warp and warp.transformed and tolerance >= FINEST_LATTICE:
        tolerance = max(tolerance / 10, FINEST_LATTICE)  # The slope weighs some errors up.
    models = [
        Model(grid, each, value == "mean", tolerance, rows, *extent, warp) for each in smoothings
    ]
    undecided = value == "auto" and tolerance >= FINEST_LATTICE
    if undecided and any(model.centres_misstate_mass() for model in models):
        return [replace(model, cell_means=True) for model in models]
    return models
