"""Read which run `latest.json` and `latest/` name, and move them safely."""

import contextlib
import errno
import fcntl
import json
import os
import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from pipeline.errors import ConfigError, TransientError
from pipeline.outputs.runs import layout
from pipeline.outputs.runs.drafts import RUN_ID
from pipeline.outputs.runs.ranking import Standing
from pipeline.storage import Place
from pipeline.storage.parallel import for_each

_NO_LINKS = errno.EPERM, errno.EACCES, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL, errno.EIO


def check_destination(output: Place) -> None:
    """Fail before the work, and never take over something that is the user's."""
    if output.url.startswith(("http://", "https://")):
        raise ConfigError("output.path: a run cannot be written over HTTP. Give a folder, or S3.")
    if not output.remote:
        folder = Path(output.url)
        existing = next(filter(os.path.lexists, (folder / layout.RUNS, folder, *folder.parents)))
        if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
            raise ConfigError(f"output.path: {existing} is not a folder that can be written to.")
    link, pointer = output / layout.LATEST_LINK, output / layout.LATEST_POINTER
    if output.remote:
        in_the_way = not pointer.exists() and bool(link.files())
    else:
        names = {name for name in link.names() if not name.endswith(".tmp")} - {layout.MANIFEST}
        copies = pointer.exists() and os.path.isdir(link.url) and names <= set(layout.TABLES)
        in_the_way = link.exists() and not (os.path.islink(link.url) or copies)
    if in_the_way:
        raise ConfigError(
            f"output.path: {link} is in the way of the link to the newest run. Move it, or choose "
            "another path."
        )
    if pointer.exists() and b'"format_version"' not in pointer.read():
        raise ConfigError(
            f"output.path: {pointer} was not written by a run. Move it, or choose another path."
        )


def read_pointer(output: Place) -> Standing | None:
    """Return the run that `latest.json` names, or None if there is none to go by."""
    with contextlib.suppress(FileNotFoundError, ValueError, TypeError, KeyError):
        pointer = json.loads((output / layout.LATEST_POINTER).read())
        if re.fullmatch(RUN_ID, pointer["run_id"]):
            as_of = pointer.get("as_of")
            return Standing(pointer["run_id"], as_of and datetime.fromisoformat(as_of).isoformat())
    return None


def is_outranked(output: Place, run: Standing) -> bool:
    """Return whether `latest.json` names another run, which is there and stays ahead of this."""
    current = read_pointer(output)
    if current is None or current.run_id == run.run_id or not current.outranks(run):
        return False
    return (output / layout.RUNS / current.run_id / layout.MANIFEST).exists()


@contextlib.contextmanager
def exclusively(output: Place) -> Iterator[None]:
    """Lock out other runs on this machine, and on any mount that shares its locks."""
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


def point_at(output: Place, run: Standing, scratch: Path) -> None:
    """Point `latest.json` at the run, unless outranked. `scratch` is on a local output's disk."""
    run_id, as_of = run
    path = f"{layout.RUNS}/{run_id}"
    pointer = {"format_version": layout.FORMAT_VERSION, "run_id": run_id, "path": path}
    content = (json.dumps(pointer | ({"as_of": as_of} if as_of else {}), indent=2) + "\n").encode()
    target: Any = output / layout.LATEST_POINTER
    for _ in range(20):
        version = target.version() if output.remote else None
        if is_outranked(output, run):
            return
        if not output.remote:
            (scratch / layout.LATEST_POINTER).write_bytes(content)
            flush(scratch / layout.LATEST_POINTER)
            (scratch / layout.LATEST_POINTER).replace(target.url)
            return
        if target.swap(version, content):
            return
    raise TransientError(f"Other runs keep replacing {target}.")


def follow_pointer(output: Place, scratch: Path) -> None:
    """Bring `latest/` in line with `latest.json`, which a crash or another run may have moved."""
    followed = None
    while (current := read_pointer(output)) and current != followed:
        followed = current
        link, path = output / layout.LATEST_LINK, f"{layout.RUNS}/{current.run_id}"
        if output.remote or not _linked(link, path, scratch):
            with contextlib.suppress(FileNotFoundError):  # A newer run has just pruned it.
                _copy_tables(output / path, link)


def _linked(link: Place, target: str, scratch: Path) -> bool:
    """Make the symbolic link. Return False on a mount that has none, or where copies stand."""
    if os.path.islink(link.url):
        if os.readlink(link.url) == target:
            return True
    elif link.exists():
        return False
    (scratch / layout.LATEST_LINK).unlink(missing_ok=True)
    try:
        (scratch / layout.LATEST_LINK).symlink_to(target, target_is_directory=True)
    except OSError as error:
        if error.errno not in _NO_LINKS:
            raise
        if os.path.islink(link.url):  # Copies must not go through it, into another run.
            os.unlink(link.url)
        return False
    (scratch / layout.LATEST_LINK).replace(link.url)
    flush(Path(link.url).parent)
    return True


def _copy_tables(run: Place, latest: Place) -> None:
    """Copy a run's tables. The manifest goes last, so it matches only once the tables do."""
    with contextlib.suppress(FileNotFoundError):
        if (latest / layout.MANIFEST).read() == (run / layout.MANIFEST).read():
            return
    files, copies = run.files(), latest.files()
    (latest / layout.MANIFEST).remove()

    def bring_in_line(name: str) -> None:
        if name in files:
            (latest / name).copy_from(run / name)
        elif name in copies:
            (latest / name).remove()

    for_each(latest, bring_in_line, layout.TABLES)
    bring_in_line(layout.MANIFEST)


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
