"""Work out the pilot estimate at every row, and from it the rows' bandwidths."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pipeline.errors import DataError
from pipeline.kde.bandwidth.local.classes import LocalBandwidths
from pipeline.kde.bandwidth.local.pilot_table import PilotTable, as_nodes
from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.compiled.jit import jit
from pipeline.kde.core.points import BATCH_ROWS, Points, join
from pipeline.kde.core.reduction import Combined, Reduction, Scanner
from pipeline.kde.estimators.adaptive.boxes import Box, choose_boxes
from pipeline.kde.estimators.adaptive.sums import in_scans
from pipeline.kde.fit import Fit
from pipeline.kde.scoring.scorer import Scorer
from pipeline.kde.spaces.smoothing import Smoothing
from pipeline.kde.summation.planner import make_plan
from pipeline.kde.summation.problem import Problem

MAX_LISTED_ROWS = 1 << 23
_TOLERANCE = 1e-4  # Its errors lie near the rows that cause them.
# A tally has the weighted sum of the logs, their least, their greatest negated, and then the rows
# in bins of the log, which start at the greatest that the pilot could be.
_SUM, _LEAST, _GREATEST, _BINS = range(4)
_BIN_COUNT, _BIN_NATS = 128, 0.25


def local_bandwidths(
    pilot: Fit, smoothing: Smoothing, trim: float, scanner: Scanner
) -> tuple[LocalBandwidths, Floats]:
    """Return the rows' bandwidths, and about how many rows of each group each class has."""
    table, moments = _pilot_table(pilot, scanner), pilot.moments
    tops = table.log_peaks + np.log(moments.divisor) + 1
    tally = scanner.scan("Averaging the pilot estimate", _Tally(table, tops))
    ranges = np.where(moments.present[:, None], tally[:, _LEAST:_BINS] * [1, -1], 0.0)
    means, groups = tally[:, _SUM] / moments.divisor, np.arange(len(tops))
    local = LocalBandwidths(smoothing, pilot.smoothing, table, groups, means, ranges, trim)

    edges = local.levels_of(
        tops[:, None] - np.arange(_BIN_COUNT, -1, -1) * _BIN_NATS, means[:, None]
    )
    below = np.pad(tally[:, : _BINS - 1 : -1].cumsum(axis=1), [(0, 0), (1, 0)])
    numbers = np.arange(int(local.level_ranges.max()) + 2)
    rows = [
        np.interp(numbers + 1, *curve) - np.interp(numbers - 1, *curve) * (numbers > 1)
        for curve in zip(edges, below, strict=True)
    ]
    return local, np.transpose(rows)


def _pilot_table(pilot: Fit, scanner: Scanner) -> PilotTable:
    boxes, hold_all_rows = choose_boxes(pilot, scanner)
    groups, sizes = len(pilot.moments.rows), [box.grid.cells for box in boxes]
    starts, nodes = np.cumsum([0, *sizes]), np.empty(sum(sizes), np.int16)
    tops = [
        as_nodes(values.ravel(), nodes[starts[k] : starts[k + 1]])
        for k, values in enumerate(_values_in(boxes, pilot, scanner))
    ]
    limits = [[b.low, b.high, b.grid.low + b.grid.cell / 2, b.grid.cell] for b in boxes]
    limits_by_axis = np.reshape(limits, (-1, 4, pilot.statistics.axes)).swapaxes(1, 2)
    layouts = [
        (start, *(1, *box.grid.size)[-2:]) for start, box in zip(starts, boxes, strict=False)
    ]
    table = PilotTable(
        boxes=np.ascontiguousarray(limits_by_axis[:, [0, -1]], float),
        layouts=np.array(layouts, np.int64).reshape(-1, 3),
        box_starts=np.searchsorted([box.group for box in boxes], np.arange(groups + 1)),
        nodes=nodes,
        box_tops=np.array(tops, float),
        listed=np.empty((3, 0)),
        listed_starts=np.zeros(groups + 1, np.int64),
        log_peaks=-pilot.smoothing.log_mass,
    )
    return table if hold_all_rows else _with_other_rows(table, pilot, scanner)


class _SumsInBox(Combined):
    def __init__(self, box: Box, pilot: Fit) -> None:
        statistics, self.group, grid = pilot.statistics, box.group, box.grid
        if grid.space.geographic:  # Rows keep their own longitudes, but a grid must not.
            turns = 360 * ((grid.low[0] + 180) // 360)
            grid = replace(grid, bounds=(tuple(np.array(grid.bounds[0]) - turns), grid.bounds[1]))
        group = np.array([box.group])
        self.problem = Problem(
            grid,
            pilot.smoothing.of(group),
            cell_means=False,
            tolerance=_TOLERANCE,
            rows=np.array([box.rows]),
            low=statistics.min[group],
            high=statistics.max[group],
            transform=statistics.transform and statistics.transform.of(group),
            coverage=pilot.settings.coverage("diggle", box.rows, len(pilot.moments.rows)),
        )
        self.plan = make_plan(self.problem)
        super().__init__(self.plan)
        self.batches_joined = max(self.batches_joined, 4)

    def add(self, state: list[Any], points: Points) -> None:
        first, last = points.starts[self.group : self.group + 2]
        if first < last:
            rows = points.pooled().between(first, last)
            super().add(state, rows)


def _values_in(boxes: Sequence[Box], pilot: Fit, scanner: Scanner) -> Iterator[Floats]:
    reductions = [_SumsInBox(box, pilot) for box in boxes]
    for run in in_scans([reduction.size for reduction in reductions]):
        states = scanner.scan("Summing the pilot estimate", Combined(*reductions[run]))
        for sums in reductions[run]:
            yield sums.plan.finish(states.pop(0)[0], sums.problem, scanner)


@dataclass(frozen=True)
class _RowsInNoBox(Reduction[list[Points]]):
    table: PilotTable

    def start(self) -> list[Points]:
        return []

    def add(self, state: list[Points], points: Points) -> None:
        logs = self.table.at(points, np.arange(len(points.starts) - 1))
        state.append(points._replace(weights=None).take(np.flatnonzero(np.isnan(logs))))
        _check_listed(state)

    def merge(self, first: list[Points], second: list[Points]) -> list[Points]:
        _check_listed(first + second)
        return first + second


def _check_listed(batches: Sequence[Points]) -> None:
    if sum(batch.starts[-1] for batch in batches) > MAX_LISTED_ROWS:
        raise DataError(
            f"Over {MAX_LISTED_ROWS:,} rows lie so thinly, for the pilot's bandwidth, that each "
            "would need an exact sum. Give a wider estimate.adaptive.pilot."
        )


def _with_other_rows(table: PilotTable, pilot: Fit, scanner: Scanner) -> PilotTable:
    """List the distinct rows that lie in no box, with the pilot estimate at each."""
    rows, _ = join(scanner.scan("Listing sparse rows", _RowsInNoBox(table)))
    keys = np.array([rows.groups, *rows.columns])
    order = np.lexsort(keys[::-1])
    distinct = order[(np.diff(keys[:, order], prepend=-np.inf) != 0).any(axis=0)]
    starts = keys[0, distinct].searchsorted(np.arange(len(rows.starts)))
    rows = Points.of(list(keys[1:, distinct]), starts)
    if not (count := len(distinct)):
        return table
    batches = [rows.between(k, min(k + BATCH_ROWS, count)) for k in range(0, count, BATCH_ROWS)]
    logs = np.concatenate(Scorer(scanner, pilot, count).score(batches))
    logs += rows.per_row(np.log(pilot.moments.divisor))
    listed = np.array([rows.columns[0], rows.columns[-1], logs])
    return table._replace(listed=listed, listed_starts=starts)


@jit()
def _add_to_tally(
    logs: Floats, weights: Floats | None, starts: Ints, tops: Floats, tally: Floats
) -> None:
    for group in range(len(starts) - 1):
        total, least, greatest = 0.0, tally[group, _LEAST], -tally[group, _GREATEST]
        for row in range(np.uint64(starts[group]), np.uint64(starts[group + 1])):
            total += logs[row] * (1.0 if weights is None else weights[row])
            least, greatest = min(least, logs[row]), max(greatest, logs[row])
            place = (tops[group] - logs[row]) * (1 / _BIN_NATS)
            tally[group, _BINS + (int(min(place, _BIN_COUNT - 1)) if place > 0 else 0)] += 1
        tally[group, _SUM] += total
        tally[group, _LEAST], tally[group, _GREATEST] = least, -greatest


class _Tally(Reduction[Floats]):
    def __init__(self, table: PilotTable, tops: Floats) -> None:
        self.table, self.tops, self.size = table, tops, len(tops) * _BIN_COUNT

    def start(self) -> Floats:
        tally = np.zeros((len(self.tops), _BINS + _BIN_COUNT))
        tally[:, _LEAST:_BINS] = np.inf
        return tally

    def add(self, state: Floats, points: Points) -> None:
        logs = self.table.at(points, np.arange(len(self.tops)))
        _add_to_tally(logs, points.weights, points.starts, self.tops, state)

    def merge(self, first: Floats, second: Floats) -> Floats:
        merged = first + second
        merged[:, _LEAST:_BINS] = np.minimum(first, second)[:, _LEAST:_BINS]
        return merged
