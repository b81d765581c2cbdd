"""Read the markers by which Spark on Databricks says which of a folder's files count.

A write leaves `_started_<id>`, then files with `-tid-<id>-` in their names, and at last
`_committed_<id>`: JSON with the names that it `added` and those that an overwrite `removed`.
"""

import json
import re
from collections.abc import Collection

from pipeline.errors import DataError
from pipeline.sources.tables.files import is_hidden
from pipeline.storage import Place

_MARKER = re.compile(r"_(started|committed)_(\w+)")
_TRANSACTION = re.compile(r"-tid-(\d+)-")


def uncommitted(folder: Place, names: Collection[str]) -> set[str]:
    """Return the folder's names that no finished write added, or that a later one removed."""
    markers = [marker for marker in map(_MARKER.fullmatch, names) if marker]
    if not markers:
        return set()
    commits = {m[2]: _read_commit(folder / m[0]) for m in markers if m[1] == "committed"}
    unfinished = {m[2] for m in markers if m[1] == "started"} - commits.keys()
    left_out = {name for commit in commits.values() for name in commit.get("removed", ())}
    added = {key: set(commit["added"]) for key, commit in commits.items() if "added" in commit}
    for name in (name for name in names if not is_hidden(name)):
        if transaction := _TRANSACTION.search(name):
            key = transaction[1]
            if key in unfinished or (key in added and name not in added[key]):
                left_out.add(name)
        elif unfinished and "=" not in name and not any(name in files for files in added.values()):
            raise DataError(
                f"{folder / f'_started_{min(unfinished)}'} marks a write that has not finished, "
                f"and {name} may be part of it. Wait for the write, or delete its files and marker."
            )
    return left_out


def _read_commit(marker: Place) -> dict[str, list[str]]:
    try:
        commit = json.loads(marker.read() or "{}")
        return {key: list(commit[key]) for key in ("added", "removed") if key in commit}
    except (ValueError, TypeError):
        raise DataError(f"{marker} is damaged, so the files that count are unknown.") from None
