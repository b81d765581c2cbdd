"""Serve each config as a Prefect deployment on its own schedule."""

import contextlib
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pipeline.config import load_config
from pipeline.errors import ConfigError
from pipeline.flows.served_config import hand_on
from pipeline.flows.server import server_is_configured

_PATH_VARIABLE = re.compile(r"(PATH|_FILE|_DIR|_HOME|_BUNDLE|_CONFIG|_CREDENTIALS|_CERT|__KEY)$")


def serve_configs(paths: Sequence[str], overrides: Sequence[str] = ()) -> None:
    """Serve the configs until stopped. Only paths are stored, so each run reads its config anew."""
    files = {Path(path).stem: Path(path).absolute() for path in paths}
    if len(files) < len(paths):
        raise ConfigError(
            "Two configs have the same file name, which names the deployment. Rename one."
        )
    schedules = {name: load_config(path, overrides).schedule for name, path in files.items()}
    if missing := [name for name, schedule in schedules.items() if schedule is None]:
        raise ConfigError(
            f'{files[missing[0]]} has no schedule. Add one: schedule: {{cron: "0 3 * * *"}}'
        )
    if not server_is_configured():
        raise ConfigError(
            "Schedules need a running Prefect server. Start one with `prefect server start`, and "
            "set PREFECT_API_URL, as in http://127.0.0.1:4200/api."
        )
    from pipeline.flows.density import check_server, density_flow  # First: it silences telemetry.

    check_server()

    from prefect import serve
    from prefect.schedules import Cron
    from prefect.types.entrypoint import EntrypointType

    deployments: list[Any] = []
    for name, schedule in schedules.items():
        assert schedule is not None
        try:
            deployment = density_flow.to_deployment(
                name,
                schedule=Cron(schedule.cron, timezone=schedule.timezone),
                parameters={"config": str(files[name])},
                concurrency_limit=1,  # A late run waits for the one before it.
                entrypoint_type=EntrypointType.MODULE_PATH,
            )
        except ValueError as error:
            raise ConfigError(f"Prefect cannot serve {files[name]}: {error}") from None
        deployments.append(deployment)
    # Prefect imports a flow from the working directory first, where users may have a `pipeline`
    # of their own. Its settings are already loaded, and it hands them on to each run.
    hand_on(overrides)
    _make_environment_paths_absolute()
    with tempfile.TemporaryDirectory() as empty, contextlib.chdir(empty):
        serve(*deployments, limit=len(deployments))  # A run fills the cores, so late ones queue.


def _make_environment_paths_absolute() -> None:
    """Make the relative paths that libraries take from the environment hold in any directory."""
    for name, value in os.environ.items():
        if _PATH_VARIABLE.search(name) and value:
            paths = value.split(os.pathsep)
            absolute = (os.path.abspath(path) if os.path.exists(path) else path for path in paths)
            os.environ[name] = os.pathsep.join(absolute)
