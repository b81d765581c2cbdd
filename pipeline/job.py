"""Run the stages of a job in order, for the flow and the direct run alike."""

import hashlib
import time
from collections.abc import Callable
from dataclasses import replace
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
from pipeline.kde.spaces.alignment import Alignment
from pipeline.kde.summary.scan_plan import Summariser
from pipeline.outputs.finished import Estimates, FinishedRun
from pipeline.outputs.formats.block_files import BlockFiles
from pipeline.outputs.formats.point_tables import write_samples, write_scores
from pipeline.outputs.formats.writers import check_installed, check_raster_size
from pipeline.outputs.runs.contents import Contents, EachColumn, OneEstimate
from pipeline.outputs.runs.layout import CACHE
from pipeline.outputs.runs.manifest import fingerprints
from pipeline.outputs.runs.publishing import Draft
from pipeline.outputs.runs.result import Result
from pipeline.outputs.runs.retention import fingerprint_of
from pipeline.progress import Progress
from pipeline.sources.time.clock import Window
from pipeline.storage import Place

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
    "save-cache": "Saving the cache",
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
    stages = _Stages(config, progress or Progress(), run_task)
    try:
        with config.variables.kept_out_of_errors():
            return _run_stages(config, stages, Window.of(config.input.time, as_of), force)
    except NoRowsError as error:
        if config.input.on_empty != "skip":
            raise
        stages.progress.log(f"Nothing is published, as on_empty asks. {error}")
        return None


class _Stages:
    """Run each stage as a task, show it, and time it."""

    def __init__(self, config: Config, progress: Progress, run_task: StageRunner) -> None:
        self._config, self.progress, self._run_task = config, progress, run_task
        self.timings: dict[str, float] = {}

    def run(self, name: str, work: Callable[[], Value], task: str | None = None) -> Value:
        started = time.perf_counter()
        with self.progress.stage(_STAGE_LABELS[name]):
            value = self._run_task(task or name, partial(self._guarded, work))
        self.timings[name] = self.timings.get(name, 0.0) + time.perf_counter() - started
        if isinstance(value, NoRowsError):
            raise value
        return cast(Value, value)

    def _guarded(self, work: Callable[[], Any]) -> Any:
        """Do a task's work. To a scheduler, a night with no rows must not look like a failure."""
        try:
            with self._config.variables.kept_out_of_errors():
                return work()
        except NoRowsError as error:
            if self._config.input.on_empty == "skip" or self._config.input.each:
                return error
            raise


def _run_stages(config: Config, stages: _Stages, window: Window | None, force: bool) -> Result:
    for part in _with_known_settings(config):
        check_requested(job_settings(part), groups=1)
    check_installed(config.output.formats if config.grid else ())
    with (
        Draft(config) as draft,
        open_runner(config.cluster, stages.progress, config.input.locations) as runner,
    ):
        begun = stages.run("list-partitions", lambda: _begin(config, window, draft, runner, force))
        if isinstance(begun, Result):
            return begun
        if isinstance(begun, Opened):
            contents: Contents = OneEstimate(_estimate(begun, stages, draft))
        else:
            contents = _estimate_each(config, begun, stages, draft, runner)
        result = stages.run("publish", lambda: draft.publish(contents, stages.progress))
        for run_id in result.deleted_runs:
            stages.progress.log(f"Deleted the run {run_id}, as keep_runs asks")
        return result


def _with_known_settings(config: Config) -> list[Config]:
    """Return the job, or that of each column. A geometry's settings depend on its files."""
    return [] if config.input.geometry else list(config.by_column().values()) or [config]


def _begin(
    config: Config, window: Window | None, draft: Draft, runner: TaskRunner, force: bool
) -> Result | Opened | dict[str, Inputs]:
    """Return an earlier run that will do, or else the opened input, or each column's input."""
    draft.check()
    inputs = Inputs.listed(config, window)
    as_of = window.describe(inputs.selection.zone)["as_of"] if window else None
    # With no version to go by, a file may have been rewritten at the same size.
    force = force or not all(file.entry.version for file in inputs.files)
    fingerprint = fingerprint_of(config, window, inputs.files, inputs.polygons.checksums)
    if earlier := draft.begin(fingerprint, as_of, force):
        return earlier
    settings = map(job_settings, _with_known_settings(config))
    tiled = any(s.given_grid and is_tiled(s.given_grid, 1, s) for s in settings)
    runner.workers.check(inputs.files, draft.heartbeat if tiled or config.incremental else None)
    return inputs.by_column(runner) if config.input.each else _open(inputs, draft, runner)


def _open(inputs: Inputs, draft: Draft, runner: TaskRunner) -> Opened:
    cache = _own_folder(draft.output / CACHE, inputs.config) if inputs.config.incremental else None
    return inputs.open(runner, cache, draft.is_backfill)


def _own_folder(folder: Place, config: Config) -> Place:
    """Return the folder, or for one of the columns under `each`, a folder of its own in there."""
    if not config.input.is_one_of_each:
        return folder
    return folder / hashlib.sha256(config.input.coordinates[0].encode()).hexdigest()[:16]


def _estimate(opened: Opened, stages: _Stages, draft: Draft) -> FinishedRun:
    config, source, settings = opened.config, opened.source, job_settings(opened.config)
    settings = settings.aligned(draft.alignment(config))
    estimator = estimator_of(settings)
    summariser = Summariser(source, settings, None if opened.cache else estimator)
    for scan in summariser.plan:
        if scan.skips_few_rows and summariser.statistics.sample_is_whole:
            scan.run(summariser)  # It reads nothing, and a task would take longer than it does.
        else:
            stages.run("summarise", partial(scan.run, summariser), scan.name)
    fit = stages.run("choose-bandwidth", lambda: _fit(summariser, config, draft))
    field, written, scoring = None, dict[str, str](), None
    if config.grid:
        field, written = stages.run("evaluate", lambda: _evaluate(opened, fit, summariser, draft))
    if config.score:
        scoring = stages.run("score", lambda: draft.write(_score, opened, fit))
    if config.sample:
        stages.run("sample", lambda: draft.write(_sample, opened, fit))
    read = stages.run("save-cache", opened.finish) if opened.cache else opened.finish()
    facts = read, opened.polygons, field, scoring, stages.timings, written
    return FinishedRun(config, opened.dataset, fit, *facts, remarks=[])


def _estimate_each(
    config: Config, inputs: dict[str, Inputs], stages: _Stages, draft: Draft, runner: TaskRunner
) -> EachColumn:
    """Estimate the columns in turn. One with no values does not hold up the others."""
    runs, empty = {}, {}
    for number, (name, column) in enumerate(inputs.items(), start=1):
        stages.progress.log(f"Column {number} of {len(inputs)}: {name!r}")
        try:
            opened = stages.run("list-partitions", partial(_open, column, draft, runner))
            runs[name] = _estimate(opened, stages, draft)
        except NoRowsError as error:
            empty[name] = error
    if not runs:
        raise next(iter(empty.values()))
    return EachColumn(config, runs, {name: str(error) for name, error in empty.items()})


def _fit(summariser: Summariser, config: Config, draft: Draft) -> Fit:
    """Fit the estimate. A history's first run settles its cells, unless another is sooner."""
    statistics, settings = summariser.statistics, summariser.settings
    fit = estimator_of(settings).fit(statistics, summariser.source)
    if not (draft.history and fit.grid) or settings.given_grid:
        return fit
    alignment = draft.alignment(config, Alignment.like(fit.grid))
    if alignment is None or alignment.covering(fit.grid) == fit.grid:
        return fit
    statistics = replace(statistics, settings=settings.aligned(alignment))
    return estimator_of(settings).fit(statistics, summariser.source)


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
    scratch = _own_folder(draft.scratch, opened.config)
    files = BlockFiles.of(estimates, tiled.tiling, draft.shared_folder, alive, scratch)
    weighted = bool(opened.config.input.weight) or scanner is not opened.scanner
    finisher, runner = tile_finisher(fit, tiled.tiling), opened.scanner.runner
    return evaluate_in_tiles(tiled, finisher, scanner, runner, weighted, scratch, files)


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
