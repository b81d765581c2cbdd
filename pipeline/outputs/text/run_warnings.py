"""Warn about a run's result. Each warning counts and names the groups that it is about."""

from collections.abc import Iterator

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Ints
from pipeline.outputs.finished import FinishedRun
from pipeline.outputs.text.labels import in_groups, named_groups
from pipeline.outputs.text.placeholders import placeholder_warnings


def warnings(run: FinishedRun) -> Iterator[str]:
    fit, settings = run.fit, run.fit.settings
    yield from run.remarks
    if ignored := run.dataset.table.ignored:
        yield f"Skipped {len(ignored):,} file(s) of another kind, such as {ignored[0]}."
    if run.config.incremental and not run.reading.from_cache:
        yield "This job needs the rows themselves, so `incremental` could not spare it any file."
    borrowers = _estimates_of(run, np.asarray(fit.borrowed.any(axis=1)))
    if len(borrowers) and not settings.shared_bandwidth:
        yield (
            f"{named_groups(run, borrowers)} are too small or too constant for the rule, and took "
            "the bandwidth of all groups together."
        )
    if shortfall := run.estimator.shortfall(fit):
        groups, complaint = shortfall
        if len(small := _estimates_of(run, groups)):
            yield f"{named_groups(run, small)} {complaint}."
    if run.scoring and (unscored := run.scoring["dropped"].get("no_estimate")):
        yield f"{unscored:,} row(s) have no score, since their groups have no estimate."
    yield from _about_the_mass(run)
    yield from placeholder_warnings(run)


def _estimates_of(run: FinishedRun, groups: Flags) -> Ints:
    """Return the published estimates of the flagged groups, with the heaviest first."""
    return run.heaviest[groups[run.fit.group_of[run.heaviest]]]


def _about_the_mass(run: FinishedRun) -> Iterator[str]:
    if not (run.field and run.config.grid):
        return
    fit, cell_means, estimates = run.fit, run.field.cell_means, run.heaviest
    mass = run.field.mass_in_grid[estimates]
    off = abs(mass - 1) > 0.01
    if (infinite := np.isinf(mass)).any():
        where, cause = in_groups(run, estimates[infinite]), run.estimator.why_infinite
        yield f"The density is infinite at a cell's centre{where}, where {cause}."
    elif not run.estimator.integrates or (run.field.region and fit.settings.edge != "diggle"):
        return
    elif run.field.region and not run.config.grid.bounds:
        if (ragged := abs(mass - 1) > 0.03).any():
            yield (
                f"The cells whose centres are in the region hold {mass[ragged][0]:.0%} of the mass"
                f"{in_groups(run, estimates[ragged])}. Use a smaller grid.cell, to follow its edge."
            )
    elif off.any() and not cell_means and any(p.centres_misstate_mass() for p in fit.problems):
        yield (
            f"Cells are too wide for centre values to add up to the mass"
            f"{in_groups(run, estimates[off])}; with grid.value: mean they would."
        )
    elif (short := mass < (0.99 if cell_means or fit.settings.kernel.is_gaussian else 0.97)).any():
        worst_first = estimates[short][np.argsort(mass[short], kind="stable")]
        remedy = "widen grid.bounds" if run.config.grid.bounds else "give grid.bounds"
        yield (
            f"{'Up to ' if short.sum() > 1 else ''}{1 - mass.min():.1%} of the mass lies outside "
            f"the grid{in_groups(run, worst_first)}. To cover more, {remedy}."
        )
