"""Find an earlier run that need not be repeated, and delete old runs."""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from pipeline.config import Config
from pipeline.errors import DataError
from pipeline.outputs.runs.drafts import RUN_ID, drafts_in
from pipeline.outputs.runs.latest import is_outranked, read_pointer
from pipeline.outputs.runs.layout import MANIFEST, RUNS
from pipeline.outputs.runs.manifest import versions
from pipeline.outputs.runs.ranking import Standing, newest_first
from pipeline.outputs.runs.result import Result
from pipeline.sources.tables.files import DataFile
from pipeline.sources.time.clock import Window
from pipeline.storage import Place
from pipeline.storage.parallel import for_each

_REREAD_BYTES = 1 << 28  # A larger run is trusted if its files are all there.


def fingerprint_of(
    config: Config, window: Window | None, files: Sequence[DataFile], polygons: Mapping[str, str]
) -> str:
    """Return a hash of everything that a run's result follows from."""
    causes = [
        config.model_dump(mode="json", exclude={"input": {"on_empty"}}),
        window and [window.start, window.end],
        [list(file.fingerprint().values()) for file in files],
        polygons,
        versions(),
    ]
    return hashlib.sha256(json.dumps(causes).encode()).hexdigest()


def _run_ids(output: Place) -> list[str]:
    """Return the ids of the runs under an output path, newest first."""
    return [name for name in (output / RUNS).names()[::-1] if re.fullmatch(RUN_ID, name)]


def earlier_run(output: Place, fingerprint: str, new: Standing) -> Result | None:
    """Return an intact run with this fingerprint, unless `new` would move `latest.json`."""
    if is_outranked(output, new):
        names = _run_ids(output)
    else:
        # A run that was made before its as-of is made again once that has come.
        current = read_pointer(output)
        names = [current.run_id] if current and current.is_premature == new.is_premature else []
    for name in (name for name in names if name.endswith(fingerprint[:8])):
        with contextlib.suppress(DataError):
            run = Result(output / RUNS / name, reused=True)
            if run.manifest.get("fingerprint") == fingerprint and not run.damaged(_REREAD_BYTES):
                return run
    return None


def prune(output: Place, keep: int, this_run: str) -> list[str]:
    """Delete all but the `keep` newest runs, and return the ids of those that went.

    This run stays too, as do the latest and any that is still being published. Only files that a
    run's manifest lists are deleted, and the manifest last, so the next run mends a crash here.
    """
    names = _run_ids(output)
    # In this order: a run that drops its draft has already moved the pointer, if it will.
    publishing = set(drafts_in(output)) - {this_run}
    current, runs = read_pointer(output), {}
    for name in (name for name in names if name not in publishing):
        if not output.remote and not os.path.islink((output / RUNS / name).url):
            with contextlib.suppress(OSError):  # Only if a crash here left it empty.
                os.rmdir((output / RUNS / name).url)
        with contextlib.suppress(DataError):
            run = Result(output / RUNS / name)
            if run.manifest.get("run_id") == name and not os.path.islink(run.place.url):
                runs[name] = run
    latest = current.run_id if current else this_run
    ranked = newest_first(run.standing for name, run in runs.items() if name != latest)
    deleted = [run_id for run_id, _ in ranked[keep - 1 :] if run_id != this_run]
    for run in map(runs.__getitem__, deleted):
        paths = [PurePosixPath(name) for name in run.manifest["checksums"]]
        paths = [path for path in paths if not path.is_absolute() and ".." not in path.parts]
        if not output.remote:
            folders = {folder for path in paths for folder in path.parents[:-1]}
            paths += sorted(folders, reverse=True)
        for_each(output, lambda place: place.remove(), [run.place / str(path) for path in paths])
        (run.place / MANIFEST).remove()
        run.place.remove()
    return deleted
