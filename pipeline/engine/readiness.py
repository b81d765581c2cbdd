"""Whether a running cluster can do a job, asked before any work starts."""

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
    """The scheduler too: it opens the tasks that it hands on."""
    found = {f"The Dask worker at {at}": own for at, own in client.run(eval, _VERSION, {}).items()}
    for who, version in (
        {"The Dask scheduler": client.run_on_scheduler(eval, _VERSION, {})} | found
    ).items():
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


def _fault(files: Sequence[DataFile], shared: Place | None) -> tuple[bool, str] | None:
    """Runs on each worker. Says whether it is the input that is at fault, and how."""
    try:
        for file in files:
            with file.place.failing_as(DataError, "read"):
                file.place.read(0, 1) if file.entry.size else file.place.exists()
                file.check_unchanged()
    except PipelineError as error:
        return True, str(error)
    try:
        if shared:
            with shared.failing_as(ConfigError, "read and write"):
                shared.write(shared.read())
    except PipelineError as error:
        return False, str(error)
    return None


def check_access(client: Any, files: Sequence[DataFile], shared: Place | None) -> None:
    """`shared` is a file that this process has just written beside the output."""
    sample = files[:: len(files) // 4 + 1]
    for address, fault in client.run(_fault, sample, shared).items():
        if fault:
            kind, what = (DataError, "input") if fault[0] else (ConfigError, "output")
            raise kind(
                f"The Dask worker at {address} cannot see the {what}. {fault[1]} Put the {what} on "
                "storage that every worker has at the same path, such as S3, with credentials."
            )
