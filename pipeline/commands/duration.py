"""Project how long a job would take, by timing its steps on a pilot's rows.

Time spent on rows grows with them, and the rest is taken as it was. Steps that a pilot cannot try
have costs from `benchmarks/`, scaled by this machine's speed at a simple loop.
"""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.config import Config
from pipeline.engine.scanner import DaskScanner
from pipeline.kde.compiled.jit import compiler_seconds
from pipeline.kde.core.points import Points, join
from pipeline.kde.core.reduction import Reduction, State
from pipeline.kde.estimators.estimation import evaluate, sums_for
from pipeline.kde.fit import Fit
from pipeline.kde.scoring.costs import scoring_cost
from pipeline.kde.summary.reductions.moments import CountMoments

# Nanoseconds, on a core that counts moments at `_PER_MOMENT` for each value.
_PER_MOMENT = 0.25
_PER_CELL_WRITTEN = {"parquet": 11, "zarr": 35, "cog": 70, "contours": 40, "h3": 1000, "report": 30}
_PER_PICTURE, _PER_RUN = 3e8, 2e6
_PER_TILED_ROW, _PER_TILED_CELL = 30, 40
_TRIAL_SECONDS = 0.3


@dataclass
class Stopwatch:
    seconds: float = 0.0

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Add the time that passes, less what goes on compiling or loading loops."""
        started = time.perf_counter()
        with compiler_seconds() as compiling:
            yield
        self.seconds += max(time.perf_counter() - started - sum(compiling), 0.0)


class TimedScanner(DaskScanner):
    """This scanner keeps count of the time that its scans take."""

    scanning = Stopwatch()

    def scan_each(self, label: str, reductions: Sequence[Reduction[State]]) -> list[State]:
        with self.scanning.running():
            return super().scan_each(label, reductions)

    def projected(self, growth: float, step: Callable[[], object]) -> float:
        """Take a step, and return how long it would last if the scans were so much longer."""
        self.scanning, whole = Stopwatch(), Stopwatch()
        with whole.running():
            step()
        return whole.seconds + (growth - 1) * self.scanning.seconds


def remaining_seconds(
    config: Config, fit: Fit, scanner: TimedScanner, growth: float, cells: float, cores: int
) -> float:
    """Return the time after the fit. `cells` are those that will be written."""
    source, reading = scanner.source, Stopwatch()
    with reading.running():
        batches = [points for block in source.split(1) for points in source.read(block, Counter())]
    points, rows = join(batches)[0], np.ceil(fit.moments.rows * growth).astype(np.int64)
    shared = min(cores, rows.sum() / 1e5 + 1)
    by_model = (
        _PER_RUN + sum(_PER_CELL_WRITTEN.get(name, 0) for name in config.output.formats) * cells
    )
    if fit.grid and "png" in config.output.formats:
        by_model += _PER_PICTURE
    scans, seconds = bool(config.sample) + 2 * bool(config.score), 0.0
    if config.score:
        by_model += scoring_cost(fit, rows) / shared
    if fit.tiled:
        scans, by_model = (
            scans + 1,
            by_model + (_PER_TILED_ROW * rows.sum() + _PER_TILED_CELL * cells) / cores,
        )
    elif fit.problems:
        sums = sums_for(fit, rows)
        per_row, state = _time_to_add(sums, points)
        seconds = per_row * rows.sum() / shared + scanner.projected(
            1, lambda: sums.finish(state, scanner)
        )
        scans += not fit.settings.kernel.is_gaussian
    elif fit.grid:
        seconds = scanner.projected(growth, lambda: evaluate(fit, scanner))
    many = Points.of([np.linspace(0, 1, 1 << 17)], np.array([0, 1 << 17]))
    slowness = _time_to_add(CountMoments(1, 1), many)[0] * 1e9 / _PER_MOMENT
    return float(seconds + scans * reading.seconds * growth / shared + by_model / 1e9 * slowness)


def _time_to_add(reduction: Reduction[State], points: Points) -> tuple[float, State]:
    """Return the least time for a row, over ever larger samples until one takes long."""
    state, rows, best = reduction.start(), int(points.starts[-1]), np.inf
    for stride in (4096, 256, 32, 4, 1, 1):
        sample, adding = points.take(np.arange(0, rows, stride)), Stopwatch()
        with adding.running():
            reduction.add(state, sample)
        best = min(best, adding.seconds / sample.starts[-1] or np.inf)
        if adding.seconds > _TRIAL_SECONDS / 2:
            break
    return float(best), state
