"""Run the job as a Prefect flow, with one task for each stage and plain Dask inside."""

import contextlib
import hashlib
import logging
import os
import re
import sys
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any, cast

from pipeline.config import Config, load_config
from pipeline.config.loading import without_secrets
from pipeline.errors import PipelineError, TransientError
from pipeline.flows.served_config import load_as_served
from pipeline.flows.server import secure_embedded_server, silence_telemetry
from pipeline.job import run_job
from pipeline.outputs.runs.result import Result
from pipeline.outputs.text.closing import closing_summary
from pipeline.progress import Progress, ProgressBar

silence_telemetry()

from prefect import Flow, get_client, get_run_logger, task  # noqa: E402
from prefect.artifacts import create_markdown_artifact  # noqa: E402
from prefect.cache_policies import NO_CACHE  # noqa: E402
from prefect.context import FlowRunContext  # noqa: E402

secure_embedded_server()

RETRY_DELAYS_SECONDS = [2.0, 10.0, 30.0]


def _is_transient(_task: Any, _task_run: Any, state: Any) -> bool:
    return isinstance(state.data, TransientError)


def _run_as_task(name: str, work: Callable[[], Any]) -> Any:
    # The work is a closure, so Prefect has no large arguments to hash, walk or store.
    @task(
        name=name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(RETRY_DELAYS_SECONDS),
        retry_delay_seconds=RETRY_DELAYS_SECONDS,
        retry_condition_fn=_is_transient,
    )
    def stage() -> Any:
        return work()

    return stage()


class _RedactedFlow(Flow[..., Result | None]):
    """The server stores a flow's parameters, so it is shown the config without its secrets."""

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        shown = parameters | {"config": without_secrets(parameters.get("config"))}
        return super().serialize_parameters(shown)

    def with_options(self, **options: Any) -> Any:
        copy = super().with_options(**options)
        copy.__class__ = _RedactedFlow
        return copy


@partial(_RedactedFlow, name="kde-pipeline", validate_parameters=False, persist_result=False)
def density_flow(
    config: str | os.PathLike[str] | dict[str, Any],
    as_of: datetime | str | None = None,
    force: bool = False,
) -> Result | None:
    """Run a job from the path of a YAML config, or from a dict, and return the published run.

    Without `as_of`, a time window ends at the time that the run was scheduled for.
    """
    log, context = get_run_logger().info, FlowRunContext.get()
    scheduled = context.flow_run.expected_start_time if context and context.flow_run else None
    progress = ProgressBar() if sys.stderr.isatty() else Progress(log)
    is_served = bool(context and context.flow_run and context.flow_run.deployment_id)
    job = load_as_served(config) if is_served else load_config(config)
    result = run_job(job, progress, _run_as_task, as_of or scheduled, force)
    log(summary := closing_summary(result))
    with contextlib.suppress(Exception):  # The run is published, whatever the server says to this.
        fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", summary)))
        markdown = f"{fence}\n{summary}\n{fence}"
        key = artifact_key(job.output.path)
        create_markdown_artifact(markdown, key=key, description="The run's summary")
    return result


def artifact_key(output_path: str) -> str:
    """Return a key for one job's summaries, which Prefect then shows as one history."""
    name = re.sub(r"[^a-z0-9]+", "-", os.path.basename(output_path).lower()).strip("-")
    checksum = hashlib.sha256(os.fsencode(output_path)).hexdigest()[:8]
    return "-".join(filter(None, ["kde-pipeline", name[:40].rstrip("-"), checksum]))


def check_server() -> None:
    with get_client(sync_client=True) as client:
        try:
            client.hello().raise_for_status()
        except Exception as error:
            server = client.api_url.copy_with(userinfo=b"")
            raise PipelineError(
                f"Cannot use the Prefect server at {server} ({type(error).__name__}). Check that "
                "it is running and accepts your credentials, or run with --no-prefect."
            ) from None


def run_as_flow(config: Config, as_of: str | None, force: bool) -> Result | None:
    """Run the flow for the command line, whose users should see a cause and not a traceback."""
    check_server()
    with contextlib.ExitStack() as filters:
        for logger in map(logging.getLogger, ("prefect.flow_runs", "prefect.task_runs")):
            logger.addFilter(_strip_expected_traceback)
            filters.callback(logger.removeFilter, _strip_expected_traceback)
        return density_flow(cast(Any, config), as_of, force)


def _strip_expected_traceback(record: logging.LogRecord) -> bool:
    if record.exc_info and isinstance(record.exc_info[1], PipelineError | KeyboardInterrupt):
        record.exc_info = record.exc_text = None
    return True
