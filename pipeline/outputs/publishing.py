"""Publishing a run whole: write it aside, rename it into place, then point at it."""

import errno
import json
import os
import secrets
import shutil
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

from pipeline.errors import ConfigError, PipelineError, TransientError, is_passing_fault
from pipeline.kde.fit import GridValues
from pipeline.outputs.finished import FinishedRun
from pipeline.outputs.layout import FORMAT_VERSION, LATEST_LINK, LATEST_POINTER, MANIFEST, RUNS
from pipeline.outputs.manifest import describe_run
from pipeline.outputs.result import Result
from pipeline.outputs.summary_table import write_summary
from pipeline.outputs.tables import write_density
from pipeline.progress import Progress

Value = TypeVar("Value")


def _write_pictures(run: FinishedRun, on_grid: GridValues, folder: Path) -> None:
    from pipeline.outputs.pictures import write_pictures  # Matplotlib is slow to import.

    write_pictures(run, on_grid, folder)


WRITERS: dict[str, Callable[[FinishedRun, GridValues, Path], None]] = {
    "parquet": write_density,
    "png": _write_pictures,
}


class Draft:
    """A run being written. Unless it is published, it leaves nothing behind."""

    def __init__(self, output: str) -> None:
        self.output = Path(output)
        _check_destination(self.output)
        self.run_id = f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}Z-{secrets.token_hex(3)}"
        # Outside runs/, so that a glob over the runs never meets half of one.
        self._staging = self.output / f".staging-{self.run_id}"
        self._final = self.output / RUNS / self.run_id

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self._staging, ignore_errors=True)

    def write(self, writer: Callable[..., Value], *arguments: Any) -> Value:
        """Call `writer(*arguments, folder)` on the run's folder."""
        try:
            (self._staging / "run").mkdir(parents=True, exist_ok=True)
            return writer(*arguments, self._staging / "run")
        except OSError as error:
            kind = TransientError if is_passing_fault(error) else PipelineError
            raise kind(f"Cannot write the run to {self.output}: {error}") from error

    def publish(self, run: FinishedRun, progress: Progress) -> Result:
        if not self._final.exists():  # It may, if this is a second attempt.
            self.write(self._finish, run, progress)
        self.write(self._point)
        return Result(self._final)

    def _finish(self, run: FinishedRun, progress: Progress, folder: Path) -> None:
        started = time.perf_counter()
        writers = [partial(write_summary, run)]
        if run.on_grid:
            formats = dict.fromkeys(run.config.output.formats)
            writers += [partial(WRITERS[name], run, run.on_grid) for name in formats]
        with progress.step("Writing", len(writers)) as advance:
            for write in writers:
                write(folder)
                advance()
        (folder / MANIFEST).unlink(missing_ok=True)
        _write_json(
            folder / MANIFEST, describe_run(run, self.run_id, folder, time.perf_counter() - started)
        )
        for path in (*folder.rglob("*"), folder):
            _flush(path)
        self._final.parent.mkdir(exist_ok=True)
        folder.rename(self._final)

    def _point(self, scratch: Path) -> None:
        path = f"{RUNS}/{self.run_id}"
        _write_json(
            scratch / LATEST_POINTER,
            {"format_version": FORMAT_VERSION, "run_id": self.run_id, "path": path},
        )
        (scratch / LATEST_LINK).unlink(missing_ok=True)
        (scratch / LATEST_LINK).symlink_to(path, target_is_directory=True)
        _flush(scratch / LATEST_POINTER)
        _flush(self._final.parent)
        for name in (LATEST_POINTER, LATEST_LINK):
            (scratch / name).replace(self.output / name)
        _flush(self.output)


def _check_destination(output: Path) -> None:
    """Fail before the work, and never take over something that is the user's."""
    existing = next(
        path for path in (output / RUNS, output, *output.parents) if os.path.lexists(path)
    )
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise ConfigError(f"output.path: {existing} is not a folder that can be written to.")
    link, pointer = output / LATEST_LINK, output / LATEST_POINTER
    if link.exists() and not link.is_symlink():
        raise ConfigError(
            f"output.path: {link} is in the way of the link to the newest run. Move it, or choose "
            "another path."
        )
    if pointer.exists() and b'"format_version"' not in pointer.read_bytes():
        raise ConfigError(
            f"output.path: {pointer} was not written by a run. Move it, or choose another path."
        )


def _write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n")


def _flush(path: Path) -> None:
    """Force a file or a folder's entries to disk, so that a power cut cannot reorder the steps."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some network mounts cannot flush a folder.
            raise
    finally:
        os.close(descriptor)
