"""The stages of a job and their order, for the flow and the direct run alike."""

import time
from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import Any, TypeVar

from pipeline.config import Config
from pipeline.config.translation import job_settings
from pipeline.engine.executors import open_executors
from pipeline.engine.folding import Folder
from pipeline.engine.inputs import Inputs, Opened
from pipeline.kde import estimation, sampling
from pipeline.kde.fit import Fit
from pipeline.kde.grid import check_requested
from pipeline.outputs.finished import Estimates, FinishedRun
from pipeline.outputs.history import fingerprint_of
from pipeline.outputs.layout import CACHE
from pipeline.outputs.manifest import fingerprints
from pipeline.outputs.point_tables import write_samples, write_scores
from pipeline.outputs.publishing import Draft
from pipeline.outputs.result import Result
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
        on_grid = stage("evaluate", lambda: opened.evaluate(fit)) if config.grid else None
        scoring = stage("score", lambda: draft.write(_score, opened, fit)) if config.score else None
        if config.sample:
            stage("sample", lambda: draft.write(_sample, opened, fit))

        def publish() -> Result:
            reading = opened.finish()
            run = FinishedRun(config, opened.dataset, fit, reading, on_grid, scoring, timings)
            return draft.publish(run, progress)

        return stage("publish", publish)


def _open(
    config: Config, window: Window | None, draft: Draft, folder: Folder, force: bool
) -> Opened | Result:
    draft.check()
    inputs = Inputs.listed(config, window)
    as_of = window.describe(inputs.wanted.zone)["as_of"] if window else None
    earlier = draft.begin(fingerprint_of(config, window, inputs.files), as_of, force)
    return earlier or inputs.open(folder, draft.output / CACHE if config.incremental else None)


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
