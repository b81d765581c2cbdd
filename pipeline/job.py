"""The stages of a job and their order, for the flow and the direct run alike."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pipeline.config import Config
from pipeline.config.translation import job_settings
from pipeline.engine.executors import open_executors
from pipeline.engine.folding import Folder
from pipeline.engine.opening import open_dataset, read_partitions
from pipeline.engine.scanner import DaskScanner
from pipeline.kde import estimation, sampling
from pipeline.kde.fit import Fit
from pipeline.kde.grid import check_requested
from pipeline.outputs.finished import Estimates, FinishedRun
from pipeline.outputs.manifest import fingerprints
from pipeline.outputs.point_tables import write_samples, write_scores
from pipeline.outputs.publishing import Draft
from pipeline.outputs.result import Result
from pipeline.progress import Progress
from pipeline.sources.dataset import Dataset
from pipeline.sources.listing import list_files
from pipeline.sources.queries import QueryTable

Value = TypeVar("Value")

# Runs one named stage. A stage may be run again after a `TransientError`.
StageRunner = Callable[[str, Callable[[], Any]], Any]


def run_job(
    config: Config, progress: Progress | None = None, runner: StageRunner = lambda _, work: work()
) -> Result:
    progress, settings = progress or Progress(), job_settings(config)
    check_requested(settings, groups=1)
    timings: dict[str, float] = {}

    def stage(name: str, work: Callable[[], Value]) -> Value:
        started = time.perf_counter()
        value: Value = runner(name, work)
        timings[name] = time.perf_counter() - started
        return value

    with Draft(config.output.path) as draft:
        with open_executors(config.cluster) as executors:
            folder = Folder(*executors, progress)
            dataset, queries = stage("list-partitions", lambda: _open_tables(config, folder))
            scanner = DaskScanner(dataset, folder)
            summary = stage("summarise", lambda: estimation.summarise(scanner, settings))
            fit = stage("choose-bandwidth", lambda: estimation.fit(summary))
            on_grid = stage("evaluate", lambda: estimation.evaluate(fit)) if config.grid else None
            scoring = None
            if queries:
                scoring = stage("score", lambda: draft.write(_score, config, scanner, fit, queries))
            if config.sample:
                stage("sample", lambda: draft.write(_sample, config, scanner, fit, dataset))
        run = FinishedRun(
            config, dataset, fit, +scanner.dropped, scanner.scans, on_grid, scoring, timings
        )
        return stage("publish", lambda: draft.publish(run, progress))


def _open_tables(config: Config, folder: Folder) -> tuple[Dataset, QueryTable | None]:
    """Both at the start, so that a mistake in the table to score costs no wait."""
    source, score = config.input, config.score
    dataset = open_dataset(list_files(source.path, config.output.path), config, folder)
    if config.sample:
        sampling.check_draws(config.sample.rows, len(dataset.group_rows), len(source.coordinates))
    if score is None:
        return dataset, None
    listing = dataset.listing
    if score.path:
        listing = list_files(score.path, config.output.path, key="score.path")
        source = source.model_copy(update={"weight": None})
    partitions = read_partitions(listing, source, folder, also=score.keep)
    return dataset, QueryTable(partitions, source, score.keep, dataset)


def _score(
    config: Config, scanner: DaskScanner, fit: Fit, queries: QueryTable, folder: Path
) -> dict[str, object]:
    scorer = estimation.scorer(
        scanner, fit, queries.rows, bool(config.score and config.score.leave_one_out)
    )
    return {
        "inputs": fingerprints(queries.partitions),
        **write_scores(queries, scorer, config, folder),
    }


def _sample(config: Config, scanner: DaskScanner, fit: Fit, dataset: Dataset, folder: Path) -> None:
    assert config.sample is not None
    draws = sampling.draw(scanner, fit, config.sample.rows, config.sample.seed)
    write_samples(draws, Estimates(config, dataset, fit), folder)
