"""Warn of placeholder values, such as 9999 or a position of 0, 0, and suggest a filter."""

import json
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.summary.strays import repeated_outliers, stands_alone
from pipeline.outputs.finished import FinishedRun
from pipeline.outputs.text.labels import in_groups

_MOST_GROUPS, _MOST_COLUMNS, _MOST_WARNINGS = 200, 3, 3

# The axes on which many rows repeat a value, and that value.
Placeholder = tuple[tuple[int, ...], float]


def placeholder_warnings(run: FinishedRun) -> Iterator[str]:
    """Yield a warning for each of the commonest placeholders, if the run has drawn a sample."""
    moments = run.fit.moments
    if run.fit.statistics.sample is None or len(run.config.axis_names) > _MOST_COLUMNS:
        return
    rows_by_group: dict[Placeholder, dict[int, float]] = defaultdict(dict)
    for group in _suspects(run):
        for placeholder, share in placeholders_in(run, group):
            rows_by_group[placeholder][group] = share * moments.rows[group]
    largest = sorted(rows_by_group.items(), key=lambda item: -sum(item[1].values()))
    for placeholder, rows in largest[:_MOST_WARNINGS]:
        yield _warning(run, placeholder, rows)


def _suspects(run: FinishedRun) -> list[int]:
    """Return the largest group, and those whose extremes lie furthest from the typical group's."""
    moments = run.fit.moments
    groups = moments.groups
    ends = np.hstack([moments.min, moments.max])[groups]
    gaps = np.abs(ends - np.median(ends, axis=0))
    oddness = (gaps / gaps.max(axis=0).clip(1e-300)).max(axis=1)
    oddness[moments.rows[groups].argmax()] = np.inf
    return groups[np.argsort(-oddness, kind="stable")[:_MOST_GROUPS]].tolist()


def placeholders_in(run: FinishedRun, group: int) -> Iterator[tuple[Placeholder, float]]:
    """Yield each of a group's placeholders, with the share of its rows that hold it."""
    columns = [run.fit.statistics.draws(group, k)[0] for k in range(len(run.config.axis_names))]
    if not len(columns[0]):
        return
    # The sample counts longitudes from the group's own centre, so 0 may have become 360.
    if run.config.input.sphere and (shifted := np.abs(columns[0]) == 360).any():
        columns[0] = np.sort(np.where(shifted, 0, columns[0]))
    piles = {
        (axis, *pile) for axis, values in enumerate(columns) for pile in repeated_outliers(values)
    }
    if run.config.is_map:  # A place that is repeated may be real, unless it is 0, 0 or the like.
        values = {value for _, value, _ in piles} | ({0.0} if _has_null_island(columns) else set())
        for value in values:
            if share := min(float(np.mean(column == value)) for column in columns):
                yield ((0, 1), value), share
    else:
        for axis, value, share in sorted(piles):
            if not run.fit.settings.space.period(axis):
                yield ((axis,), value), share


def _has_null_island(columns: list[Floats]) -> bool:
    """Return whether 0, 0 is far from the other rows, or is repeated far more than any place."""
    zeros = min(int(np.count_nonzero(column == 0)) for column in columns)
    if not zeros:
        return False
    others = max(np.unique(c[c != 0], return_counts=True)[1].max(initial=0) for c in columns)
    piled = zeros >= max(5, 3 * others, 0.001 * len(columns[0]))
    return piled or any(stands_alone(column, 0.0) for column in columns)


def _warning(run: FinishedRun, placeholder: Placeholder, rows: dict[int, float]) -> str:
    (axes, value), source = placeholder, run.config.input
    names = [source.coordinates[axis] for axis in axes]
    number = int(value) if value.is_integer() and abs(value) < 2**53 else value
    place = ", ".join([str(number)] * len(axes)) if len(axes) > 1 else f"{names[0]} = {number}"
    count, adjusts = round(sum(rows.values())), len(run.fit.settings.adjust)
    where = in_groups(run, [group * adjusts for group in sorted(rows, key=lambda g: -rows[g])])
    about = "" if run.fit.statistics.sample_is_whole else "About "
    conditions = [[[name, "!=", number]] for name in names]  # A row stays if any of them holds.
    row_filter = json.dumps(conditions if len(names) > 1 else conditions[0])
    remedy = f"drop it with input.filter: {row_filter}"
    if source.geometry:
        remedy = "write nulls in its place"
    return (
        f"{about}{count:,} row(s){where} lie at exactly {place}, apart from the others. If that "
        f"is a placeholder, {remedy}"
    )
