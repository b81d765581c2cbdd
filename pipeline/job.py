"""The stages of a job and their order, for the flow and the direct run alike."""

import time
from collections.abc import Callable, Mapping
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pipeline.config import Config
from pipeline.config.translation import job_settings
from pipeline.engine.executors import open_executors
from pipeline.engine.folding import Folder
from pipeline.engine.inputs import Inputs, Opened
from pipeline.engine.tiles import evaluate_in_tiles
from pipeline.kde import estimation, sampling
from pipeline.kde.fit import Fit, GridValues
from pipeline.kde.grid import check_requested, is_tiled, requested_grid
from pipeline.kde.tiling.layout import Tiling
from pipeline.kde.tiling.sums import Tiled
from pipeline.outputs.finished import Estimates, FinishedRun
from pipeline.outputs.history import fingerprint_of
from pipeline.outputs.layout import CACHE
from pipeline.outputs.manifest import fingerprints
from pipeline.outputs.point_tables import write_samples, write_scores
from pipeline.outputs.publishing import Draft
from pipeline.outputs.result import Result
from pipeline.outputs.tile_files import TileFiles
from pipeline.outputs.writers import check_installed, check_raster_size
from pipeline.progress import Progress
from pipeline.sources.clock import Window

Value = TypeVar("Value")

# Runs one named stage. A stage may be run again after a `TransientError`.
StageRunner = Callable[[str, Callable[[], Any]], Any]


def run_job(
    config: Config,
    progress: Progress | None = None,
    runner: StageRunner = lambda _, work: work(),
    as_of: date | str | None = None,
    force: bool = False,
) -> Result:
    progress, window = progress or Progress(), Window.of(config.input.time, as_of)
    if not config.input.geometry:
        check_requested(job_settings(config), groups=1)
    check_installed(config.output.formats if config.grid else ())
    timings: dict[str, float] = {}

    def stage(name: str, work: Callable[[], Value]) -> Value:
        started = time.perf_counter()
        value: Value = runner(name, work)
        timings[name] = time.perf_counter() - started
        return value

    with (
        Draft(config.output) as draft,
        open_executors(config.cluster, config.input.path) as executors,
    ):
        folder = Folder(*executors, progress)
        opened = stage("list-partitions", lambda: _open(config, window, draft, folder, force))
        if isinstance(opened, Result):
            return opened
        config = opened.config
        summary = stage("summarise", opened.summarise)
        fit = stage("choose-bandwidth", lambda: estimation.fit(summary))
        filled = (
            stage("evaluate", lambda: _evaluate(opened, fit, draft)) if config.grid else _Filled()
        )
        scoring = stage("score", lambda: draft.write(_score, opened, fit)) if config.score else None
        if config.sample:
            stage("sample", lambda: draft.write(_sample, opened, fit))

        def publish() -> Result:
            reading = opened.finish()
            run = FinishedRun(
                config,
                opened.dataset,
                fit,
                reading,
                filled.values,
                scoring,
                timings,
                filled.tiling,
                filled.written,
                draft.scratch,
            )
            result = draft.publish(run, progress)
            for run_id in result.deleted_runs:
                progress.note(f"Deleted the run {run_id}, as keep_runs asks")
            return result

        return stage("publish", publish)


def _open(
    config: Config, window: Window | None, draft: Draft, folder: Folder, force: bool
) -> Opened | Result:
    draft.check()
    inputs = Inputs.listed(config, window)
    as_of = window.describe(inputs.wanted.zone)["as_of"] if window else None
    # With no version to go by, a file may have been rewritten at the same size.
    force = force or not all(file.entry.version for file in inputs.files)
    earlier = draft.begin(fingerprint_of(config, window, inputs.files), as_of, force)
    if earlier:
        return earlier
    settings = None if config.input.geometry else job_settings(config)
    tiled = settings and (grid := requested_grid(settings)) and is_tiled(grid, 1, settings)
    folder.workers.check(inputs.files, draft.sign_of_life if tiled or config.incremental else None)
    cache = draft.output / CACHE if config.incremental else None
    return inputs.open(folder, cache, draft.is_backfill)


class _Filled(NamedTuple):
    values: GridValues | None = None
    tiling: Tiling | None = None
    written: Mapping[str, str] = {}


def _evaluate(opened: Opened, fit: Fit, draft: Draft) -> _Filled:
    check_raster_size(opened.config.output.formats, fit.grid)
    summed = opened.ready_to_sum(fit)
    if not fit.tiled:
        return _Filled(estimation.evaluate(summed))
    tiled, folder, alive = Tiled.of(summed), opened.scanner.folder, draft.sign_of_life()
    folder.workers.check((), lambda: alive)
    files = TileFiles.of(
        Estimates(opened.config, opened.dataset, fit),
        tiled.tiling,
        draft.shared_folder,
        alive,
        draft.scratch,
    )
    every_tile = bool(files.table and files.table.negligible is None)
    weighted = bool(opened.config.input.weight or summed.stand_ins)
    values, written = evaluate_in_tiles(
        summed, tiled, weighted, folder, draft.scratch, files, every_tile
    )
    return _Filled(values, tiled.tiling, written)


def _score(opened: Opened, fit: Fit, folder: Path) -> dict[str, object]:
    config, queries = opened.config, opened.queries
    assert config.score is not None and queries is not None
    scorer = estimation.scorer(opened.scanner, fit, queries.rows, config.score.leave_one_out)
    return {
        "inputs": fingerprints(queries.partitions),
        **write_scores(queries, scorer, config, folder),
    }


def _sample(opened: Opened, fit: Fit, folder: Path) -> None:
    config = opened.config
    assert config.sample is not None
    draws = sampling.draw(opened.scanner, fit, config.sample.rows, config.sample.seed)
    write_samples(draws, Estimates(config, opened.dataset, fit), folder)
