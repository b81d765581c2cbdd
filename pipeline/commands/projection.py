"""Project the memory and the output that a job would take, from a pilot run's fit."""

import math
from typing import NamedTuple

import numpy as np

from pipeline.config import Config
from pipeline.config.formats import FORMATS
from pipeline.engine.executors import threads_per_process
from pipeline.engine.scanner import rows_per_task, tasks_for
from pipeline.engine.tiles import CELLS_PER_TASK, HELD_BY_A_TASK
from pipeline.kde.core.points import BATCH_ROWS, Points
from pipeline.kde.core.reduction import Reduction, Scanner
from pipeline.kde.estimators.estimation import estimator_of, in_tiles, sums_for
from pipeline.kde.fields.tiles.routing import route
from pipeline.kde.fields.tiles.sums import Tiled
from pipeline.kde.fit import Fit
from pipeline.kde.spaces.great_circles import RADIUS_KM
from pipeline.kde.summary.reductions.quantiles import KEPT_VALUES, sample_rates
from pipeline.sources.dataset import Dataset
from pipeline.storage.spool import BYTES_IN_FLIGHT, MEMORY_BYTES

# Bytes: the libraries with the pictures', and compiling the loops on first use.
_LIBRARIES, _EACH_THREAD = 650e6, 40e6


class Projection(NamedTuple):
    """A projection names a job's method, and bounds its memory and output."""

    method: str
    memory: float  # Bytes in one process.
    output: float  # Bytes.
    cells: float  # Those that are written.


class TilesReached(Reduction[list[np.ndarray]]):
    """This reduction lists the tiles that the pilot's rows reach."""

    def __init__(self, tiled: Tiled) -> None:
        self.tiled = tiled

    def start(self) -> list[np.ndarray]:
        return []

    def add(self, state: list[np.ndarray], points: Points) -> None:
        for first in range(0, points.starts[-1], 8192):
            batch = points.between(first, min(first + 8192, points.starts[-1]))
            state.append(np.unique(route(batch, self.tiled.summand, self.tiled.tiling)[0]))

    def merge(self, first: list[np.ndarray], second: list[np.ndarray]) -> list[np.ndarray]:
        return first + second


def project(
    config: Config, dataset: Dataset, fit: Fit, scanner: Scanner, growth: float
) -> Projection:
    """Scale the pilot up to the whole job, which has `growth` rows for each of the pilot's."""
    settings, axes = fit.settings, len(config.axis_names)
    threads = threads_per_process(config.cluster)
    cells: float = fit.grid.cells * len(fit.bandwidth) if fit.grid else 0
    estimator, rows = estimator_of(settings), np.ceil(fit.moments.rows * growth).astype(np.int64)
    method = estimator.title(settings)
    if fit.tiled:
        tiled = in_tiles(fit)
        tiling = tiled.tiling
        reached = len(np.unique(np.concatenate(scanner.scan("", TilesReached(tiled)))))
        tiled.check_filled(reached)
        method += f", in {'at least ' if growth > 1 else ''}{reached:,} of {tiling.tiles:,} tiles"
        cells = min(cells, reached * growth * tiling.cells)
        # A task holds its rows to sort, or its tiles' sums, one tile's work and the encoded file.
        per_task = max(4 * HELD_BY_A_TASK, 6 * CELLS_PER_TASK + 12 * tiling.cells)
        numbers: float = threads * per_task + 2**25
    else:
        held = cells * estimator.numbers_per_cell(settings)
        if fit.problems:
            plans = sums_for(fit, rows)
            names = dict.fromkeys(str(method["name"]) for method in plans.describe())
            method, held = f"{method}, by {' and '.join(names)}", plans.size
        tasks = math.ceil(dataset.rows / rows_per_task(dataset.rows, int(held)))
        if fit.problems:
            tasks = max(tasks, tasks_for(plans, dataset.rows))
        # Sums made in the quartiles' scan allow for a range of bandwidths, and are larger.
        states = (min(threads, tasks) + math.log2(tasks) + 2) * (2 if settings.rule else 1)
        numbers = held * states + 5 * cells
        if fit.problems:  # A long batch is held as it came, joined, and sorted.
            numbers += threads * 4 * min(plans.batches_joined * BATCH_ROWS, dataset.rows * axes)
    columns = settings.frame_columns
    if fit.statistics.quartiles is not None or not (settings.grid and settings.grid.bounds):
        drawn = (sample_rates(rows, columns) * rows).sum() * columns
        numbers += 4 * (drawn + min(12 * drawn, 4 * KEPT_VALUES, dataset.rows * columns - drawn))
    if dataset.read.cached is not None and not config.cluster.distributed:
        numbers += 1.5 * dataset.rows * len(dataset.reader.check.ranges)
    if any(partition.file.spool for partition in dataset.partitions):
        numbers += (MEMORY_BYTES + 3 * BYTES_IN_FLIGHT) / 8
    drawn = axes * len(fit.bandwidth) * config.sample.rows if config.sample else 0
    numbers += 6 * drawn + (min(10 * dataset.rows * axes, 1e8) if config.score else 0)
    formats = config.output.formats
    hexagons = 0.0
    if "h3" in formats and fit.grid:
        km2 = cells * fit.grid.cell_volumes().mean() / (1 if fit.grid.space.geographic else 1e6)
        hexagons = km2 / (4 * math.pi * RADIUS_KM**2) * 120 * 7**config.output.h3_resolution
    # GDAL's cache and buffers, the tiles that are read back, and one group's hexagons.
    if fit.tiled and any(FORMATS[name].for_maps or FORMATS[name].mass_columns for name in formats):
        numbers += 1e8
    numbers += 14 * hexagons / len(fit.bandwidth)
    numbers_per_cell = {"parquet": axes + 1, "zarr": 1, "cog": 1}
    per_cell = 8 * sum(n for name, n in numbers_per_cell.items() if name in formats)
    point_bytes = 8 * ((dataset.rows if config.score else 0) + drawn)
    overhead = 1e6 * (1 + len(formats) + (7 if "report" in formats else 0))
    output = cells * per_cell + point_bytes + overhead + 32 * hexagons
    return Projection(method, _LIBRARIES + _EACH_THREAD * threads + 8 * numbers, output, cells)
