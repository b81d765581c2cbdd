"""`latest.json` and `latest/`: which run they name, and moving them safely."""

import contextlib
import errno
import fcntl
import json
import os
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from pipeline.errors import ConfigError, TransientError
from pipeline.outputs.layout import (
    FORMAT_VERSION,
    LATEST_LINK,
    LATEST_POINTER,
    MANIFEST,
    RUNS,
    TABLES,
)
from pipeline.storage import Place


def check_destination(output: Place) -> None:
    """Fail before the work, and never take over something that is the user's."""
    if not output.remote:
        folder = Path(output.url)
        existing = next(
            path for path in (folder / RUNS, folder, *folder.parents) if os.path.lexists(path)
        )
        if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
            raise ConfigError(f"output.path: {existing} is not a folder that can be written to.")
    link, pointer = output / LATEST_LINK, output / LATEST_POINTER
    ours = pointer.exists() if output.remote else os.path.islink(link.url)
    if not ours and (link.files() if output.remote else link.exists()):
        raise ConfigError(
            f"output.path: {link} is in the way of the link to the newest run. Move it, or choose "
            "another path."
        )
    if pointer.exists() and b'"format_version"' not in pointer.read():
        raise ConfigError(
            f"output.path: {pointer} was not written by a run. Move it, or choose another path."
        )


def read_pointer(output: Place) -> dict[str, Any]:
    """Empty if there is none to go by."""
    with contextlib.suppress(FileNotFoundError, ValueError):
        pointer = json.loads((output / LATEST_POINTER).read())
        if isinstance(pointer, dict) and "run_id" in pointer:
            return pointer
    return {}


def outranks(pointer: dict[str, Any], as_of: str | None) -> bool:
    """Whether the run it names is of a later window."""
    theirs = pointer.get("as_of")
    return bool(theirs and as_of and datetime.fromisoformat(theirs) > datetime.fromisoformat(as_of))


@contextlib.contextmanager
def exclusively(output: Place) -> Iterator[None]:
    """Against other runs on this machine, and on any mount that shares its locks."""
    if output.remote:
        yield
        return
    descriptor = os.open(output.url, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # Some mounts have no locks.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def point_at(output: Place, run_id: str, as_of: str | None, scratch: Path) -> None:
    """Unless a later window is there. `scratch` is on the output's disk, if it has one."""
    pointer = {"format_version": FORMAT_VERSION, "run_id": run_id, "path": f"{RUNS}/{run_id}"}
    content = (json.dumps(pointer | ({"as_of": as_of} if as_of else {}), indent=2) + "\n").encode()
    target: Any = output / LATEST_POINTER
    for _ in range(20):
        version, current = target.version() if output.remote else None, read_pointer(output)
        if outranks(current, as_of) and (output / RUNS / current["run_id"] / MANIFEST).exists():
            return
        if not output.remote:
            (scratch / LATEST_POINTER).write_bytes(content)
            flush(scratch / LATEST_POINTER)
            (scratch / LATEST_POINTER).replace(target.url)
            return
        if target.swap(version, content):
            return
    raise TransientError(f"Other runs keep replacing {target}.")


def follow_pointer(output: Place, scratch: Path) -> None:
    """Bring `latest/` in line with `latest.json`, which a crash or another run may have moved."""
    followed = None
    while (run_id := read_pointer(output).get("run_id")) != followed:
        followed, link, path = run_id, output / LATEST_LINK, f"{RUNS}/{run_id}"
        if output.remote:
            with contextlib.suppress(FileNotFoundError):  # A newer run has just pruned it.
                _copy_tables(output / path, link)
        elif not os.path.islink(link.url) or os.readlink(link.url) != path:
            (scratch / LATEST_LINK).unlink(missing_ok=True)
            (scratch / LATEST_LINK).symlink_to(path, target_is_directory=True)
            (scratch / LATEST_LINK).replace(link.url)
            flush(Path(output.url))


def _copy_tables(run: Any, latest: Any) -> None:
    """The manifest goes last, so that it is the run's own only once the tables are."""
    with contextlib.suppress(FileNotFoundError):
        if (latest / MANIFEST).read() == (run / MANIFEST).read():
            return
    files, copies = run.files(), latest.files()
    (latest / MANIFEST).remove()
    for name in (*TABLES, MANIFEST):
        if name in files:
            (latest / name).copy_from(run / name)
        elif name in copies:
            (latest / name).remove()


def flush(path: Path) -> None:
    """Force a file or a folder's entries to disk, so that a power cut cannot reorder the steps."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some network mounts cannot flush a folder.
            raise
    finally:
        os.close(descriptor)
