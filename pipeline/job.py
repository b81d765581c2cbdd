"""The stages of a job and their order, for the flow and the direct run alike."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from pipeline.config import Config
from pipeline.config.translation import estimate_settings
from pipeline.engine.executors import open_executors
from pipeline.engine.scanner import DaskScanner
from pipeline.kde import estimation
from pipeline.kde.grid import check_requested
from pipeline.outputs.finished import FinishedRun
from pipeline.outputs.publishing import check_destination, publish
from pipeline.outputs.result import Result
from pipeline.progress import Progress
from pipeline.sources.listing import list_files

Value = TypeVar("Value")

# Runs one named stage. A stage may be run again after a `TransientError`.
StageRunner = Callable[[str, Callable[[], Any]], Any]


def run_job(
    config: Config, progress: Progress | None = None, runner: StageRunner = lambda _, work: work()
) -> Result:
    progress, settings = progress or Progress(), estimate_settings(config)
    check_requested(settings, groups=1)
    check_destination(config.output.path)
    timings: dict[str, float] = {}

    def stage(name: str, work: Callable[[], Value]) -> Value:
        started = time.perf_counter()
        value: Value = runner(name, work)
        timings[name] = time.perf_counter() - started
        return value

    with open_executors(config.cluster) as executors:

        def list_partitions() -> DaskScanner:
            listing = list_files(config.input.path, config.output.path)
            return DaskScanner(listing, config.input, executors, progress)

        scanner = stage("list-partitions", list_partitions)
        summary = stage("summarise", lambda: estimation.summarise(scanner, settings))
        fit = stage("choose-bandwidth", lambda: estimation.fit(summary))
        estimate = stage("evaluate", lambda: estimation.evaluate(summary, fit))
    finished = FinishedRun(config, scanner.reading(), estimate, timings)
    return stage("publish", lambda: publish(finished, progress))
