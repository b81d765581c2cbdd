"""Check that a running cluster can do a job, before any work starts."""

from collections.abc import Sequence
from typing import Any

from pipeline import __version__
from pipeline.engine.executors import keep_freed_memory
from pipeline.errors import ConfigError, DataError, PipelineError
from pipeline.sources.tables.files import DataFile
from pipeline.storage import Place

# Text for `eval`, since a function of ours could not even be sent to a process that lacks us.
_VERSION = (
    "getattr(__import__('pipeline'), '__version__', 'another package of that name') "
    "if __import__('importlib.util').util.find_spec('pipeline') else None"
)


def other_version(who: str, version: str | None) -> ConfigError:
    has = f"has version {version} of kde-pipeline" if version else "cannot import kde-pipeline"
    return ConfigError(f"{who} {has}. Install version {__version__} there, and restart it.")


def check_versions(client: Any) -> None:
    """Check the version on each worker, and on the scheduler, which unpickles the tasks too."""
    on_workers = client.run(eval, _VERSION, {})
    versions = {"The Dask scheduler": client.run_on_scheduler(eval, _VERSION, {})}
    versions |= {f"The Dask worker at {address}": v for address, v in on_workers.items()}
    for who, version in versions.items():
        if version != __version__:
            raise other_version(who, version)


def with_version(version: str, work: Any, *arguments: Any) -> Any:
    """Run a task on a worker, which may have joined after the check."""
    if version != __version__:
        raise ConfigError(
            f"A Dask worker has version {__version__} of kde-pipeline. Install version {version} "
            "there, and restart it."
        )
    keep_freed_memory()
    return work(*arguments)


def _access_error(files: Sequence[DataFile], shared: Place | None) -> tuple[str, str] | None:
    """Return what this worker cannot reach, "input" or "output", and why."""
    side = "input"
    try:
        for file in files:
            with file.place.failing_as(DataError, "read"):
                file.place.read(0, 1) if file.entry.size else file.place.exists()
                file.check_unchanged()
        side = "output"
        if shared:
            with shared.failing_as(ConfigError, "read and write"):
                shared.write(shared.read())
    except PipelineError as error:
        return side, str(error)
    return None


def check_access(client: Any, files: Sequence[DataFile], shared: Place | None) -> None:
    """Check that the workers reach the files, and `shared`, which lies beside the output."""
    sample = files[:: len(files) // 4 + 1]
    for address, fault in client.run(_access_error, sample, shared).items():
        if fault:
            side, cause = fault
            raise (DataError if side == "input" else ConfigError)(
                f"The Dask worker at {address} cannot see the {side}. {cause} Put the {side} on "
                "storage that every worker has at the same path, such as S3, with credentials."
            )
