"""Suggest settings that would suit the data better.

A hint must be right at least 95 times in 100, which `benchmarks/hints.py` measures. So each needs
strong evidence, and stays silent in doubt. Outliers lie beyond the 1.5 IQR fences (Tukey, 1977).
"""

import math
from collections.abc import Iterator

import numpy as np

from pipeline.kde.summary.sampled_column import Sampled
from pipeline.outputs.finished import FinishedRun
from pipeline.outputs.text.labels import label_of
from pipeline.outputs.text.placeholders import placeholders_in

_FEW = 8  # Fewer rows than this make neither a tail nor a heap at a limit.
_HINTED_COLUMNS = 3
# Rows alone cannot tell a hard limit from a steep rise, so only the limits that nature and
# percentages set are ever proposed.
_NATURAL_LOW, _NATURAL_HIGHS = 0.0, (0.0, 1.0, 100.0)


def hints(run: FinishedRun) -> Iterator[str]:
    """Yield hints about the group with the most rows, if the run has found quartiles.

    A map gets none, since places have neither tails nor limits along an axis. Nor does an adaptive
    estimate, which is the user's own answer to a tail.
    """
    fit, settings = run.fit, run.fit.settings
    axes, group = len(settings.names), int(fit.moments.rows.argmax())
    if fit.local or not fit.smoothings or run.config.is_map or fit.statistics.quartiles is None:
        return
    if axes > _HINTED_COLUMNS or any(placeholders_in(run, group)):
        return
    where = ""
    if run.dataset.keys:
        where = f", in the largest group ({label_of(run, group * len(settings.adjust))}),"
    for axis, transform in enumerate(run.config.estimate.transform_names(axes)):
        if not (transform or settings.space.period(axis)):
            for hint in _hints_for(run, group, axis):
                yield f"Column {settings.names[axis]!r}{where} {hint}"


def _hints_for(run: FinishedRun, group: int, axis: int) -> Iterator[str]:
    fit, estimate, axes = run.fit, run.config.estimate, len(run.config.axis_names)
    sample, step = Sampled.of(fit.statistics, group, axis), fit.statistics.rounding[0][group, axis]
    may_reflect = fit.smoothing.correlation is None
    tail = _transform_for_tail(run, sample, axis)
    if tail and (may_reflect or tail != "sqrt"):
        names = estimate.transform_names(axes)
        entries = [tail if k == axis else name or "null" for k, name in enumerate(names)]
        setting = f"[{', '.join(entries)}]" if axes > 1 else tail
        yield f"has a long tail. Try estimate.transform: {setting}"

    supports, (low, high) = estimate.limits(axes), _limits(run, sample, axis, step)
    low = -math.inf if tail in ("log", "sqrt") else low
    tighter = max(low, supports[axis][0]), min(high, supports[axis][1])
    if may_reflect and np.isfinite(tighter).sum() > np.isfinite(supports[axis]).sum():
        pairs = [tighter if k == axis else pair for k, pair in enumerate(supports)]
        ends = [", ".join(f"{e:.10g}" if math.isfinite(e) else "null" for e in p) for p in pairs]
        yield (
            "piles up at a limit, and the kernels spill past it. If no value can lie beyond, set "
            f"estimate.support: [[{'], ['.join(ends)}]]"
        )

    narrow = fit.smoothing.h[group, axis] * fit.settings.kernel.deviation < 0.5 * step
    if narrow and not estimate.adjust_is_list:
        remedy = "Try" if estimate.adjust == 1 else "Leave out estimate.adjust, with"
        yield (
            f"is rounded to {step:g}, which this bandwidth draws as a comb. {remedy} "
            "estimate.bandwidth: auto"
        )


def _transform_for_tail(run: FinishedRun, sample: Sampled, axis: int) -> str | None:
    """Return the transform that suits a long tail, or None if the column has no such tail."""
    q1, median, q3 = sample.quartiles_drawn
    values, iqr = sample.values, q3 - q1
    low, high = q1 - 1.5 * iqr, q3 + 1.5 * iqr
    below, above = values[: values.searchsorted(low)], values[values.searchsorted(high, "right") :]
    beyond = np.concatenate([low - below, above - high])
    # A normal column has 0.7% outliers, and an exponential one 4.8%.
    by_chance = 0.03 * len(values) + 2 * math.sqrt(0.03 * len(values))
    if len(beyond) < max(_FEW, by_chance) or not 0 < 1.5 * iqr < beyond.max():
        return None
    # A tail thins out with distance. A second cluster of rows, far from the first, does not.
    nearest, middle, furthest = np.quantile(beyond, [0.25, 0.5, 0.9])
    if nearest > 0.25 * furthest or middle > 0.5 * furthest:
        return None
    moments = run.fit.moments
    least = moments.min[moments.present, axis].min()
    if least < 0 or q1 - values[0] > values[-1] - q3:
        # Among several columns it may well be a place, whatever the config says.
        return "student_t" if len(run.config.axis_names) == 1 else None
    if values[-1] < 8 * median:  # Over so short a range a logarithm is nearly straight.
        return None
    return "log" if least > 0 else "sqrt"


def _limits(run: FinishedRun, sample: Sampled, axis: int, step: float) -> tuple[float, float]:
    """Return a natural limit at each end where rows are dense right up to it, or infinity."""
    moments, count = run.fit.moments, len(sample.values)
    least, most = moments.min[moments.present, axis].min(), moments.max[moments.present, axis].max()
    q1, q3 = sample.quantiles([0.25, 0.75])
    width = ((q3 - q1) or float(sample.values.std())) * min(count, 10**4) ** -0.2
    starts = sample.quantiles(np.linspace(0, 1, 101).tolist())
    densest = (sample.share_below(starts + width) - sample.share_below(starts)).max()

    def is_hard_limit(limit: float, nearest: float) -> bool:
        near = np.diff(sample.values.searchsorted([limit - width, limit + width]))[0]
        dense = near >= max(_FEW, 0.3 * densest * count)
        return bool(dense and abs(nearest - limit) <= max(min(6 / near, 0.25) * width, step / 2))

    low, high = -math.inf, math.inf
    if least >= _NATURAL_LOW and is_hard_limit(_NATURAL_LOW, sample.values[0]):
        low = _NATURAL_LOW
    for limit in _NATURAL_HIGHS:
        # Shares and percentages are never negative.
        if most <= limit and (least >= 0 or limit == 0) and is_hard_limit(limit, sample.values[-1]):
            return low, limit
    return low, high
