"""The runs under an output path: finding one that need not be repeated, and deleting old ones."""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from pipeline.config import Config
from pipeline.errors import DataError
from pipeline.outputs.drafts import RUN_ID, drafts_in
from pipeline.outputs.latest import outranks, read_pointer
from pipeline.outputs.layout import MANIFEST, RUNS
from pipeline.outputs.manifest import versions
from pipeline.outputs.result import Result
from pipeline.sources.clock import Window
from pipeline.sources.files import DataFile
from pipeline.storage import Place

_REREAD_BYTES = 1 << 28  # A larger run is trusted if its files are all there.


def fingerprint_of(config: Config, window: Window | None, files: Sequence[DataFile]) -> str:
    """Of everything that a run's result follows from."""
    parts = [
        config.model_dump(mode="json"),
        window and [window.start, window.end],
        [[file.path, *file.entry] for file in files],
        versions(),
    ]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _run_ids(output: Place) -> list[str]:
    """Newest first."""
    return [name for name in (output / RUNS).names()[::-1] if re.fullmatch(RUN_ID, name)]


def earlier_run(output: Place, fingerprint: str, as_of: str | None) -> Result | None:
    """A whole run with this fingerprint, if doing it again would not move `latest.json` either."""
    pointer = read_pointer(output)
    names = _run_ids(output) if outranks(pointer, as_of) else [str(pointer.get("run_id"))]
    for name in (name for name in names if name.endswith(fingerprint[:8])):
        with contextlib.suppress(DataError):
            found = Result(output / RUNS / name, reused=True)
            if found.manifest.get("fingerprint") == fingerprint and not found.damaged(
                _REREAD_BYTES
            ):
                return found
    return None


def prune(output: Place, keep: int, own: str) -> None:
    """Never this run, the latest, or one still being published. Only files that a run's manifest
    lists are deleted, and the manifest last, so that a crash here is mended by the next run."""
    names = _run_ids(output)
    # In this order: a run that drops its draft has already moved the pointer, if it will.
    publishing = set(drafts_in(output))
    kept, others = {own, read_pointer(output).get("run_id")}, []
    for name in (name for name in names if name not in kept | publishing):
        if not output.remote and not os.path.islink((output / RUNS / name).url):
            with contextlib.suppress(OSError):  # Only if a crash here left it empty.
                os.rmdir((output / RUNS / name).url)
        with contextlib.suppress(DataError):
            run = Result(output / RUNS / name)
            if run.manifest.get("run_id") == name and not os.path.islink(run.place.url):
                others.append(run)
    for run in others[max(keep - len(kept), 0) :]:
        paths = [PurePosixPath(name) for name in run.manifest["checksums"]]
        paths = [path for path in paths if not path.is_absolute() and ".." not in path.parts]
        folders = {folder for path in paths for folder in path.parents[:-1]}
        for path in (*paths, *sorted(folders, reverse=True) * (not output.remote), MANIFEST):
            (run.place / str(path)).remove()
        run.place.remove()
