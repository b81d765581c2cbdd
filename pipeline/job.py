"""Run the stages of a job in order, for the flow and the direct run alike."""

import time
from collections.abc import Callable
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

from pipeline.config import Config
from pipeline.config.translation import job_settings
from pipeline.engine.inputs import Inputs, Opened
from pipeline.engine.task_runner import TaskRunner, open_runner
from pipeline.engine.tiles import evaluate_in_tiles
from pipeline.errors import NoRowsError
from pipeline.kde.estimators.estimation import estimator_of, evaluate, in_tiles, tile_finisher
from pipeline.kde.fields.field import Field
from pipeline.kde.fit import Fit
from pipeline.kde.limits import check_requested, is_tiled
from pipeline.kde.scoring import sampling
from pipeline.kde.summary.scan_plan import Summariser
from pipeline.outputs.finished import Estimates, FinishedRun
from pipeline.outputs.formats.block_files import BlockFiles
from pipeline.outputs.formats.point_tables import write_samples, write_scores
from pipeline.outputs.formats.writers import check_installed, check_raster_size
from pipeline.outputs.runs.layout import CACHE
from pipeline.outputs.runs.manifest import fingerprints
from pipeline.outputs.runs.publishing import Draft
from pipeline.outputs.runs.result import Result
from pipeline.outputs.runs.retention import fingerprint_of
from pipeline.progress import Progress
from pipeline.sources.time.clock import Window

Value = TypeVar("Value")

# This runs one named stage. A stage may be run again after a `TransientError`.
StageRunner = Callable[[str, Callable[[], Any]], Any]

_STAGE_LABELS = {
    "list-partitions": "Listing the input",
    "summarise": "Summarising the rows",
    "choose-bandwidth": "Choosing the bandwidth and the grid",
    "evaluate": "Evaluating the grid",
    "score": "Scoring rows",
    "sample": "Drawing samples",
    "publish": "Publishing",
}


def run_job(
    config: Config,
    progress: Progress | None = None,
    run_task: StageRunner = lambda _, work: work(),
    as_of: date | str | None = None,
    force: bool = False,
) -> Result | None:
    """Run a job and return its published run, or an earlier run if nothing has changed.

    With `on_empty: skip` and no rows, publish nothing and return None.
    """
    progress, skips = progress or Progress(), config.input.on_empty == "skip"

    def guarded(work: Callable[[], Any]) -> Any:
        """Do a task's work. To a scheduler, a night with no rows must not look like a failure."""
        try:
            with config.variables.kept_out_of_errors():
                return work()
        except NoRowsError as error:
            if not skips:
                raise
            return error

    def run_guarded(name: str, work: Callable[[], Any]) -> Any:
        if isinstance(value := run_task(name, partial(guarded, work)), NoRowsError):
            raise value
        return value

    result = guarded(lambda: _run_stages(config, progress, run_guarded, as_of, force))
    if isinstance(result, NoRowsError):
        progress.log(f"Nothing is published, as on_empty asks. {result}")
        return None
    return cast(Result, result)


def _run_stages(
    config: Config, progress: Progress, run_task: StageRunner, as_of: date | str | None, force: bool
) -> Result:
    window = Window.of(config.input.time, as_of)
    if not config.input.geometry:
        check_requested(job_settings(config), groups=1)
    check_installed(config.output.formats if config.grid else ())
    timings: dict[str, float] = {}

    def stage(name: str, work: Callable[[], Value], task: str | None = None) -> Value:
        started = time.perf_counter()
        with progress.stage(_STAGE_LABELS[name]):
            value: Value = run_task(task or name, work)
        timings[name] = timings.get(name, 0.0) + time.perf_counter() - started
        return value

    with (
        Draft(config.output) as draft,
        open_runner(config.cluster, progress, config.input.locations) as runner,
    ):
        opened = stage("list-partitions", lambda: _open(config, window, draft, runner, force))
        if isinstance(opened, Result):
            return opened
        config, settings = opened.config, job_settings(opened.config)
        source, dataset = opened.source, opened.dataset
        estimator = estimator_of(settings)
        summariser = Summariser(source, settings, None if opened.cache else estimator)
        for scan in summariser.plan:
            if scan.skips_few_rows and summariser.statistics.sample_is_whole:
                scan.run(summariser)  # It reads nothing, and a task would take longer than it does.
            else:
                stage("summarise", partial(scan.run, summariser), scan.name)
        fit = stage("choose-bandwidth", lambda: estimator.fit(summariser.statistics, source))
        field, written = None, dict[str, str]()
        if config.grid:
            field, written = stage("evaluate", lambda: _evaluate(opened, fit, summariser, draft))
        scoring = stage("score", lambda: draft.write(_score, opened, fit)) if config.score else None
        if config.sample:
            stage("sample", lambda: draft.write(_sample, opened, fit))

        def publish() -> Result:
            read = opened.finish()
            facts = read, opened.polygons, field, scoring, timings, written
            run = FinishedRun(config, dataset, fit, *facts, remarks=[])
            result = draft.publish(run, progress)
            for run_id in result.deleted_runs:
                progress.log(f"Deleted the run {run_id}, as keep_runs asks")
            return result

        return stage("publish", publish)


def _open(
    config: Config, window: Window | None, draft: Draft, runner: TaskRunner, force: bool
) -> Opened | Result:
    draft.check()
    inputs = Inputs.listed(config, window)
    as_of = window.describe(inputs.selection.zone)["as_of"] if window else None
    # With no version to go by, a file may have been rewritten at the same size.
    force = force or not all(file.entry.version for file in inputs.files)
    fingerprint = fingerprint_of(config, window, inputs.files, inputs.polygons.checksums)
    if earlier := draft.begin(fingerprint, as_of, force):
        return earlier
    settings = None if config.input.geometry else job_settings(config)
    tiled = settings and (grid := settings.given_grid) and is_tiled(grid, 1, settings)
    runner.workers.check(inputs.files, draft.heartbeat if tiled or config.incremental else None)
    cache = draft.output / CACHE if config.incremental else None
    return inputs.open(runner, cache, draft.is_backfill)


def _evaluate(
    opened: Opened, fit: Fit, summariser: Summariser, draft: Draft
) -> tuple[Field, dict[str, str]]:
    """Return the field, and the checksums of any files that the workers have written of it."""
    check_raster_size(opened.config.output.formats, fit.grid)
    summed, scanner = opened.ready_to_sum(fit)
    if not fit.tiled:
        return evaluate(summed, scanner, summariser.take_early_sums), {}
    tiled, alive = in_tiles(summed), draft.heartbeat()
    opened.scanner.runner.workers.check((), lambda: alive)
    estimates = Estimates(opened.config, opened.dataset, fit)
    files = BlockFiles.of(estimates, tiled.tiling, draft.shared_folder, alive, draft.scratch)
    weighted = bool(opened.config.input.weight) or scanner is not opened.scanner
    finisher, runner = tile_finisher(fit, tiled.tiling), opened.scanner.runner
    return evaluate_in_tiles(tiled, finisher, scanner, runner, weighted, draft.scratch, files)


def _score(opened: Opened, fit: Fit, folder: Path) -> dict[str, object]:
    config, queries = opened.config, opened.queries
    assert config.score is not None and queries is not None
    estimator = estimator_of(fit.settings)
    scorer = estimator.scorer(fit, opened.scanner, queries.rows, config.score.leave_one_out)
    inputs = fingerprints(queries.partitions)
    return {"inputs": inputs, **write_scores(queries, scorer, config, folder)}


def _sample(opened: Opened, fit: Fit, folder: Path) -> None:
    config = opened.config
    assert config.sample is not None
    draws = sampling.draw(opened.scanner, fit, config.sample.rows, config.sample.seed)
    write_samples(draws, Estimates(config, opened.dataset, fit), folder)
