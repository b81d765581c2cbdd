"""Name runs that are being written, and clear what dead ones left."""

import contextlib
import hashlib
import os
import re
import secrets
import socket
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

from pipeline.outputs.runs.layout import MANIFEST, RUNS
from pipeline.outputs.runs.ranking import started_at
from pipeline.storage import Place

RUN_ID = r"\d{8}T\d{6}\.\d{6}Z-[0-9a-f]{6,}"

_DRAFT = re.compile(rf"\.staging-({RUN_ID})(?:-([0-9a-f]+)-(\d+))?")
_ABANDONED = timedelta(days=3)  # For a draft from another machine, whose process cannot be seen.


def new_run_id(fingerprint: str) -> str:
    """Return a new id. It ends with the fingerprint's start, so a like run is found by name."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}Z-{secrets.token_hex(3)}{fingerprint[:8]}"


@cache
def _machine() -> str:
    """Return an id that two processes share only if they see the same process ids."""
    clues = [socket.gethostname()]
    with contextlib.suppress(OSError):
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_text()
        clues += [boot_id, os.readlink("/proc/self/ns/pid")]
    return hashlib.sha256(" ".join(clues).encode()).hexdigest()[:10]


def draft_name(run_id: str) -> str:
    return f".staging-{run_id}-{_machine()}-{os.getpid()}"


def scratch_name(run_id: str) -> str:
    return f".scratch-{run_id}"


def drafts_in(folder: Place) -> dict[str, re.Match[str]]:
    """Return the parsed name of each draft in the folder, by run id."""
    return {match[1]: match for match in map(_DRAFT.fullmatch, folder.names()) if match}


def _is_dead(draft: re.Match[str]) -> bool:
    if draft[2] == _machine():
        import psutil

        try:
            return bool(psutil.Process(int(draft[3])).status() == psutil.STATUS_ZOMBIE)
        except psutil.Error as error:
            return isinstance(error, psutil.NoSuchProcess)
    return datetime.now(UTC) - started_at(draft[1]) > _ABANDONED


def clear_dead_drafts(folder: Place) -> None:
    """Remove dead drafts. On object storage a draft is a marker, with its files in `runs/`."""
    for run_id, draft in drafts_in(folder).items():
        if _is_dead(draft):
            if folder.remote and not (folder / RUNS / run_id / MANIFEST).exists():
                (folder / RUNS / run_id).remove_tree()
            (folder / scratch_name(run_id)).remove_tree()
            (folder / draft[0]).remove_tree()
            (folder / draft[0]).remove()
