"""What a run tells its user: warnings about the result, and settings that would suit the data."""

import math
from collections.abc import Iterator

import numpy as np

from pipeline.kde.shape import Sampled
from pipeline.outputs.finished import FinishedRun

_FEW = 5  # Fewer rows than this make neither a tail nor a pile.
_HINTED_COLUMNS = 3


def warnings(run: FinishedRun) -> Iterator[str]:
    fit, settings = run.fit, run.fit.settings
    yield from run.remarks
    if ignored := run.dataset.listing.ignored:
        yield f"Skipped {len(ignored):,} file(s) of another kind, such as {ignored[0]}."
    if run.config.incremental and not run.reading.from_cache:
        yield "This job needs the rows themselves, so `incremental` could not spare it any file."
    if not settings.shared_bandwidth and (borrowers := int(fit.borrowed.any(axis=1).sum())):
        yield (
            f"{borrowers:,} group(s) are too small or too constant for the rule, and took the "
            "bandwidth of all groups together."
        )
    if settings.method == "knn":
        rows = fit.census.weight if settings.weights_are_counts else fit.census.rows
        if small := int((rows[fit.census.present] < settings.neighbours).sum()):
            yield f"{small:,} group(s) have fewer rows than estimate.neighbors, and use them all."
    if not (run.on_grid and run.config.grid):
        return
    mass = run.on_grid.mass_in_grid[run.published]
    if np.isinf(mass).any():
        cause = (
            "tied rows fill a ball of no size" if not fit.models else "the transform is vertical"
        )
        yield f"The density is infinite at a cell's centre, where {cause}."
    elif settings.method == "knn":
        return
    elif (
        abs(mass - 1).max() > 0.01
        and not run.on_grid.cell_means
        and any(model.centres_misstate_mass() for model in fit.models)
    ):
        yield "Cells are too wide for centre values to add up to the mass; cell means would."
    elif mass.min() < (0.99 if run.on_grid.cell_means or settings.kernel.is_gaussian else 0.97):
        whose = "the mass" if len(mass) == 1 else "one group's mass"
        remedy = "widen grid.bounds" if run.config.grid.bounds else "give grid.bounds"
        yield f"{1 - mass.min():.1%} of {whose} lies outside the grid. To cover more, {remedy}."


def hints(run: FinishedRun) -> Iterator[str]:
    """Judged on the group with the most rows. Only a run that finds quartiles knows enough."""
    fit, settings, summary = run.fit, run.fit.settings, run.fit.summary
    if settings.method != "kde" or settings.sphere or summary.quartiles is None:
        return
    group, axes = int(fit.census.rows.argmax()), len(settings.names)
    transforms = run.config.estimate.transform_names(axes)
    supports = run.config.estimate.limits(axes)
    for axis, name in enumerate(settings.names if axes <= _HINTED_COLUMNS else ()):
        if transforms[axis]:
            continue
        tail = _transform_for_tail(run, group, axis)
        if tail:
            entries = [tail if k == axis else each or "null" for k, each in enumerate(transforms)]
            setting = f"[{', '.join(entries)}]" if axes > 1 else tail
            yield f"Column {name!r} has a long tail. Try estimate.transform: {setting}"
        low, high = _piles(run, group, axis)
        low = -math.inf if tail in ("log", "sqrt") else low
        wider = max(low, supports[axis][0]), min(high, supports[axis][1])
        if np.isfinite(wider).sum() > np.isfinite(supports[axis]).sum():
            pairs = [wider if k == axis else pair for k, pair in enumerate(supports)]
            ends = [
                ", ".join(f"{e:.10g}" if math.isfinite(e) else "null" for e in p) for p in pairs
            ]
            yield (
                f"Column {name!r} piles up at a limit, and the kernels spill past it. If no value "
                f"can lie beyond, set estimate.support: [[{'], ['.join(ends)}]]"
            )
        step = summary.warped.rounding[0, group, axis]
        if fit.smoothing.h[group, axis] * settings.kernel.deviation < 0.5 * step:
            yield (
                f"Column {name!r} is rounded to {step:g}, which this bandwidth draws as a comb. "
                "Try estimate.bandwidth: auto"
            )


def _transform_for_tail(run: FinishedRun, group: int, axis: int) -> str | None:
    """A normal column has 0.7% outliers, and an exponential one 4.8%."""
    census, summary = run.fit.census, run.fit.summary
    assert summary.quartiles is not None and summary.outliers is not None
    (q1, _, q3), outliers = summary.quartiles[group, axis], summary.outliers[group, axis]
    below, above = q1 - census.min[group, axis], census.max[group, axis] - q3
    if outliers < max(_FEW, 0.03 * census.rows[group]) or not 0 < 3 * (q3 - q1) < max(below, above):
        return None
    least = census.min[census.present, axis].min()
    return "student_t" if least < 0 or below > above else "log" if least > 0 else "sqrt"


def _piles(run: FinishedRun, group: int, axis: int) -> tuple[float, float]:
    """A round limit at each end where rows are thick, or infinity."""
    census, sample = run.fit.census, Sampled.of(run.fit, group, axis)
    low, high = census.min[census.present, axis].min(), census.max[census.present, axis].max()
    q1, q3 = sample.quantiles([0.25, 0.75])
    width = ((q3 - q1) or census.std[group, axis]) * min(len(sample.values), 10**4) ** -0.2
    starts = sample.quantiles(np.linspace(0, 1, 101).tolist())
    thickest = (sample.share_below(starts + width) - sample.share_below(starts)).max()
    near_low, short_of_high = sample.share_below(np.array([low + width, high - width]))
    enough = max(0.25 * thickest, (_FEW - 0.5) / len(sample.values))
    return (
        _rounded_outward(low, -width) if width and near_low >= enough else -math.inf,
        _rounded_outward(high, width) if width and 1 - short_of_high >= enough else math.inf,
    )


def _rounded_outward(value: float, room: float) -> float:
    """The roundest number between the value and `value + room`."""
    power = math.ceil(math.log10(abs(value) + abs(room)))
    while True:
        rounded = (math.ceil if room > 0 else math.floor)(value / 10.0**power) * 10.0**power
        if abs(rounded - value) <= abs(room):
            return rounded + 0.0
        power -= 1
