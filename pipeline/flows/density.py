"""The job as a Prefect flow: one task for each stage, with plain Dask inside."""

import contextlib
import logging
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from pipeline.config import Config, load_config
from pipeline.errors import PipelineError, TransientError
from pipeline.flows.server import secure_embedded_server, silence_telemetry
from pipeline.job import run_job
from pipeline.outputs.closing import closing_summary
from pipeline.outputs.result import Result
from pipeline.progress import Progress, ProgressBar

silence_telemetry()

from prefect import flow, get_client, get_run_logger, task  # noqa: E402
from prefect.cache_policies import NO_CACHE  # noqa: E402

secure_embedded_server()

RETRY_DELAYS_SECONDS = [2.0, 10.0, 30.0]


def _may_pass(_task: Any, _task_run: Any, state: Any) -> bool:
    return isinstance(state.data, TransientError)


def _run_as_task(name: str, work: Callable[[], Any]) -> Any:
    # The work is a closure, so Prefect has no large arguments to hash, walk or store.
    @task(
        name=name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(RETRY_DELAYS_SECONDS),
        retry_delay_seconds=RETRY_DELAYS_SECONDS,
        retry_condition_fn=_may_pass,
    )
    def stage() -> Any:
        return work()

    return stage()


@flow(name="kde-pipeline", validate_parameters=False, persist_result=False)
def density_flow(config: str | os.PathLike[str] | dict[str, Any]) -> Result:
    """Run a job from the path of a YAML config, or from a dict, and return the published run."""
    log = get_run_logger().info
    progress = ProgressBar() if sys.stderr.isatty() else Progress(log)
    result = run_job(load_config(config), progress, _run_as_task)
    log(closing_summary(result))
    return result


def run_as_flow(config: Config) -> Result:
    """For the command, whose users should see a cause and not a traceback."""
    with get_client(sync_client=True) as client:
        try:
            client.hello().raise_for_status()
        except Exception as error:
            server = client.api_url.copy_with(userinfo=b"")
            raise PipelineError(
                f"Cannot use the Prefect server at {server} ({type(error).__name__}). Check that "
                "it is running and accepts your credentials, or run with --no-prefect."
            ) from None
    with _without_expected_tracebacks():
        return density_flow(config.model_dump(mode="json"))


@contextlib.contextmanager
def _without_expected_tracebacks() -> Iterator[None]:
    def strip(record: logging.LogRecord) -> bool:
        if record.exc_info and isinstance(record.exc_info[1], PipelineError):
            record.exc_info = record.exc_text = None
        return True

    loggers = [logging.getLogger(f"prefect.{kind}_runs") for kind in ("flow", "task")]
    for logger in loggers:
        logger.addFilter(strip)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(strip)
