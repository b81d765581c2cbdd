"""List the visible files under a path, without a run's output unless the path leads into it."""

import contextlib
import fnmatch
import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import unquote

from pipeline.errors import DataError
from pipeline.sources.tables.commit_markers import uncommitted
from pipeline.sources.tables.files import DataFile, is_hidden
from pipeline.storage import Entry, Place
from pipeline.storage.parallel import for_each

if TYPE_CHECKING:
    from pipeline.storage.remote import RemotePlace

_OUTPUT_NAMES = ("runs", "latest", "latest.json")
_HISTORY_MARKER = "history/terms.json"  # Without this file, a folder of that name is the user's.
_TABLE_MARKERS = {"_delta_log": "a Delta Lake", ".hoodie": "a Hudi"}
_ICEBERG = "an Iceberg"
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def _table_format_error(folder: str, kind: str) -> DataError:
    """Return the error for a table format, whose deleted rows a plain listing would count."""
    remedy = "Give the table's own folder as input.path, and choose rows with input.filter."
    if kind == _TABLE_MARKERS[".hoodie"]:
        remedy = "Export the table as plain Parquet, or list its live files in input.path."
    return DataError(
        f"{folder} is part of {kind} table, whose folders keep the files of deleted rows. {remedy}"
    )


def _data_file(path: str, entry: Entry, real_path: str, options: Mapping[str, Any]) -> DataFile:
    """Return the file, with the columns that the `key=value` folders above it give it."""
    pairs = (part.split("=", 1) for part in path.split("/")[:-1] if "=" in part)
    values = {unquote(key): None if text == _HIVE_NULL else unquote(text) for key, text in pairs}
    return DataFile(path, entry, values, real_path, options)


def walk_disk(place: Place, output: str) -> Iterator[DataFile]:
    path = place.url
    if os.path.isfile(path):
        yield _file_on_disk(path, os.path.realpath(os.path.dirname(path)))
        return
    # The folders that exist are taken as they are spelt, brackets and all.
    root = next(str(folder) for folder in (Path(path), *Path(path).parents) if folder.is_dir())
    pattern, real_folders, left_out = os.path.relpath(path, root), {}, set[str]()
    written = tuple(os.path.join(os.path.realpath(output), name, "") for name in _OUTPUT_NAMES)
    for match in sorted(glob.glob(pattern, root_dir=root, recursive=True)):
        if any(map(is_hidden, set(Path(match).parts) - set(Path(pattern).parts))):
            continue
        name = os.path.normpath(os.path.join(root, match))
        if (folder := os.path.dirname(name)) not in real_folders:
            real_folders[folder] = os.path.realpath(folder)
            for above in Path(name).parents:
                _refuse_table_format(str(above))
            if pattern != ".":
                siblings = Place(folder).names()
                left_out |= {f"{folder}/{n}" for n in uncommitted(Place(folder), siblings)}
        if name not in left_out and not _inside_an_output(root, match):
            for file in _walk(name, real_folders[folder], frozenset()):
                if not f"{file.real_path}/".startswith(written):
                    yield file


def _inside_an_output(root: str, match: str) -> bool:
    parts = match.split("/")
    folders = (os.path.join(root, *parts[:k]) for k, p in enumerate(parts) if p in _OUTPUT_NAMES)
    above = (os.path.join(root, *parts[:k]) for k, part in enumerate(parts) if part == "history")
    return any(os.path.isfile(f"{f}/{_HISTORY_MARKER}") for f in above) or any(
        os.path.isfile(f"{f}/latest.json") and os.path.isdir(f"{f}/runs") for f in folders
    )


def _file_on_disk(path: str, real_folder: str) -> DataFile:
    try:
        entry = Entry.of(os.stat(path))
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    return _data_file(path, entry, f"{real_folder}/{path.rpartition('/')[2]}", {})


def _walk(path: str, real_folder: str, above: frozenset[str]) -> Iterator[DataFile]:
    if os.path.isfile(path) or (not os.path.exists(path) and os.path.splitext(path)[1]):
        yield _file_on_disk(path, real_folder)  # A broken link to a data file is an error.
    elif os.path.isdir(path):
        yield from _walk_folder(path, os.path.realpath(path), above)


def _walk_folder(path: str, real: str, above: frozenset[str]) -> Iterator[DataFile]:
    if real in above:  # A link may lead back up.
        return
    try:
        entries = sorted(os.scandir(path), key=lambda entry: entry.name)
    except OSError as error:
        raise DataError(f"Cannot list {path}: {error.strerror}.") from None
    names = {entry.name for entry in entries}
    if path.endswith("/data") or not names.isdisjoint(_TABLE_MARKERS):
        _refuse_table_format(path)
    written = {*_OUTPUT_NAMES} if {"runs", "latest.json"} <= names else set()
    if "history" in names and os.path.isfile(f"{path}/{_HISTORY_MARKER}"):
        written.add("history")
    left_out = uncommitted(Place(path), names)
    for entry in entries:
        if is_hidden(entry.name) or entry.name in written or entry.name in left_out:
            continue
        if entry.is_symlink():
            yield from _walk(entry.path, real, above | {real})
        elif entry.is_dir():
            yield from _walk_folder(entry.path, f"{real}/{entry.name}", above | {real})
        elif entry.is_file():
            yield _file_on_disk(entry.path, real)


def _refuse_table_format(folder: str) -> None:
    for marker, kind in _TABLE_MARKERS.items():
        if os.path.isdir(f"{folder}/{marker}"):
            raise _table_format_error(folder, kind)
    if folder.endswith("/data") and any(Path(folder).parent.glob("metadata/*.metadata.json")):
        raise _table_format_error(folder, _ICEBERG)


def walk_store(given: Place, output: str) -> Iterator[DataFile]:
    place = root = cast("RemotePlace", given)
    # Listing comes first, as that is all that a folder needs. A web server has none to list.
    files: dict[str, Entry] = {}
    with contextlib.suppress(PermissionError):  # A role may read one file, but list nothing.
        files = {} if place.is_http else place.files()
    if not files:
        if entry := place.entry():
            yield _data_file(place.url, entry, place.url, place.options)
        if entry or place.is_http:
            return
        root = replace(place, url=re.sub(r"/[^/]*[*?\[].*", "", place.url))
        files = root.files()
    pattern = [part for part in place.url[len(root.url) + 1 :].split("/") if part]
    pointers = [name for name in files if f"/{name}".endswith("/latest.json")]
    outputs = [f"{output}/", *(f"{root.url}/{p.removesuffix('latest.json')}" for p in pointers)]
    written = tuple(f"{folder}{name}/" for folder in outputs for name in _OUTPUT_NAMES)
    histories = (name for name in files if f"/{name}".endswith(f"/{_HISTORY_MARKER}"))
    written += tuple(f"{root.url}/{name.removesuffix('terms.json')}" for name in histories)
    matching = [
        name
        for name in sorted(files)
        if _matches(pattern, parts := name.split("/"))
        and not any(map(is_hidden, set(parts) - set(pattern)))
        and not f"{root.url}/{name}/".startswith(written)
    ]
    _refuse_stored_table_format(root, list(files), matching)
    left_out = _uncommitted_in_store(root, list(files), matching)
    for name in (name for name in matching if name not in left_out):
        url = f"{root.url}/{name}"
        yield _data_file(url, files[name], url, place.options)


def _matches(pattern: Sequence[str], parts: Sequence[str]) -> bool:
    """Return whether a glob matches the path or a folder above it, as `glob` would on a disk."""
    if not (pattern and parts):
        return not pattern
    if pattern[0] == "**":
        return _matches(pattern[1:], parts) or _matches(pattern, parts[1:])
    return fnmatch.fnmatchcase(parts[0], pattern[0]) and _matches(pattern[1:], parts[1:])


def _uncommitted_in_store(root: Place, paths: Sequence[str], matching: Sequence[str]) -> set[str]:
    by_folder, folders = defaultdict(list), {path.rpartition("/")[0] for path in matching}
    for path in paths:
        folder, slash, name = path.rpartition("/")
        if folder in folders:
            by_folder[folder + slash].append(name)
    return {
        folder + name
        for folder, names in by_folder.items()
        for name in uncommitted(root / folder.rstrip("/") if folder else root, names)
    }


def _refuse_stored_table_format(root: Place, names: list[str], matching: list[str]) -> None:
    """Refuse the files that match if they lie in a table, whether it is below the root or above."""
    tables = {}
    for name in names:
        for marker, kind in _TABLE_MARKERS.items():
            if hit := re.search(rf"(^|/){re.escape(marker)}/", name):
                tables[name[: hit.end(1)]] = kind
        if hit := re.search(r"(^|/)metadata/[^/]*\.metadata\.json$", name):
            tables[name[: hit.end(1)]] = _ICEBERG
    for prefix, kind in tables.items():
        if any(name.startswith(prefix) for name in matching):
            raise _table_format_error(f"{root.url}/{prefix}".rstrip("/"), kind)
    folder, signs = root.url, []
    while names and folder.count("/") > 2:
        folder, child = folder.rsplit("/", 1)
        signs += [(folder, marker) for marker in _TABLE_MARKERS]
        signs += [(folder, "metadata")] if child == "data" else []

    def refuse_if_marked(sign: tuple[str, str]) -> None:
        folder, marker = sign
        with contextlib.suppress(PermissionError):  # A role may see only its own prefix.
            inside = replace(root, url=f"{folder}/{marker}").names()
            if any(marker != "metadata" or name.endswith(".metadata.json") for name in inside):
                raise _table_format_error(folder, _TABLE_MARKERS.get(marker, _ICEBERG))

    for_each(root, refuse_if_marked, signs)
