"""Publishing a run whole: write it aside, rename it into place, then point at it."""

import errno
import json
import os
import secrets
import shutil
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from pipeline.errors import ConfigError, PipelineError, TransientError, is_passing_fault
from pipeline.outputs.finished import FinishedRun
from pipeline.outputs.layout import FORMAT_VERSION, LATEST_LINK, LATEST_POINTER, MANIFEST, RUNS
from pipeline.outputs.manifest import describe_run
from pipeline.outputs.result import Result
from pipeline.outputs.tables import write_density, write_summary
from pipeline.progress import Progress


def _write_pictures(run: FinishedRun, folder: Path) -> None:
    from pipeline.outputs.pictures import write_pictures  # Matplotlib is slow to import.

    write_pictures(run, folder)


WRITERS: dict[str, Callable[[FinishedRun, Path], None]] = {
    "parquet": write_density,
    "png": _write_pictures,
}


def check_destination(path: str) -> None:
    """Fail before the work, and never take over something that is the user's."""
    output = Path(path)
    existing = next(
        folder for folder in (output / RUNS, output, *output.parents) if os.path.lexists(folder)
    )
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise ConfigError(f"output.path: {existing} is not a folder that can be written to.")
    link, pointer = output / LATEST_LINK, output / LATEST_POINTER
    if link.exists() and not link.is_symlink():
        raise ConfigError(
            f"output.path: {link} is in the way of the link to the newest run. Move it, or choose "
            "another path."
        )
    if (
        pointer.exists()
        and not (output / RUNS).is_dir()
        and b'"run_id"' not in pointer.read_bytes()
    ):
        raise ConfigError(f"output.path: {pointer} was not written by a run. Choose another path.")


def publish(run: FinishedRun, progress: Progress) -> Result:
    output = Path(run.config.output.path)
    run_id = f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}Z-{secrets.token_hex(3)}"
    # Outside runs/, so that a glob over the runs never meets half of one.
    staging, final = output / f".staging-{run_id}", output / RUNS / run_id
    try:
        folder = staging / "run"
        folder.mkdir(parents=True)
        _write_run(run, run_id, folder, progress)
        pointer = {"format_version": FORMAT_VERSION, "run_id": run_id, "path": f"{RUNS}/{run_id}"}
        (staging / LATEST_POINTER).write_text(json.dumps(pointer, indent=2) + "\n")
        (staging / LATEST_LINK).symlink_to(Path(RUNS, run_id), target_is_directory=True)
        for path in (*folder.rglob("*"), folder, staging / LATEST_POINTER):
            _flush(path)

        final.parent.mkdir(exist_ok=True)
        folder.rename(final)
        _flush(final.parent)
        for name in (LATEST_POINTER, LATEST_LINK):
            (staging / name).replace(output / name)
        _flush(output)
    except OSError as error:
        kind = TransientError if is_passing_fault(error) else PipelineError
        raise kind(f"Cannot write the run to {output}: {error}") from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return Result(final)


def _write_run(run: FinishedRun, run_id: str, folder: Path, progress: Progress) -> None:
    started = time.perf_counter()
    writers = [write_summary, *(WRITERS[name] for name in dict.fromkeys(run.config.output.formats))]
    with progress.step("Writing", len(writers)) as advance:
        for write in writers:
            write(run, folder)
            advance()
    manifest = describe_run(run, run_id, folder, time.perf_counter() - started)
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")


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
