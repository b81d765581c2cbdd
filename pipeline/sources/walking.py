"""The visible files under one path. What a run wrote is left out, unless the path leads into it."""

import contextlib
import glob
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

from pipeline.errors import DataError
from pipeline.sources.files import DataFile, dead_files, is_hidden
from pipeline.storage import Entry, Place

if TYPE_CHECKING:
    from pipeline.storage.remote import RemotePlace

_WRITTEN = ("runs", "latest", "latest.json")
_TABLE_MARKERS = {"_delta_log": "a Delta Lake", ".hoodie": "a Hudi"}
_ICEBERG = "an Iceberg"


class Found(NamedTuple):
    file: DataFile
    identity: str  # The same for every way to it.


def walk_disk(place: Place, output: str) -> Iterator[Found]:
    path = place.url
    if os.path.isfile(path):
        yield _found(path, os.path.realpath(os.path.dirname(path)))
        return
    # The folders that exist are taken as they are spelt, brackets and all.
    root = next(str(folder) for folder in (Path(path), *Path(path).parents) if folder.is_dir())
    pattern, real_folders = os.path.relpath(path, root), {}
    written = tuple(os.path.join(os.path.realpath(output), name, "") for name in _WRITTEN)
    for match in sorted(glob.glob(pattern, root_dir=root, recursive=True)):
        if any(map(is_hidden, set(Path(match).parts) - set(Path(pattern).parts))):
            continue
        name = os.path.normpath(os.path.join(root, match))
        if (folder := os.path.dirname(name)) not in real_folders:
            real_folders[folder] = os.path.realpath(folder)
            for above in Path(name).parents:
                _refuse_table_format(str(above))
        if not _inside_an_output(root, match):
            for found in _walk(name, real_folders[folder], frozenset()):
                if not f"{found.identity}/".startswith(written):
                    yield found


def _inside_an_output(root: str, match: str) -> bool:
    parts = match.split("/")
    return any(
        part in _WRITTEN and _is_output(os.path.join(root, *parts[:k]))
        for k, part in enumerate(parts)
    )


def _is_output(folder: str) -> bool:
    return os.path.isfile(f"{folder}/latest.json") and os.path.isdir(f"{folder}/runs")


def _found(path: str, real_folder: str) -> Found:
    try:
        entry = Entry.of(os.stat(path))
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    return Found(DataFile(path, entry), f"{real_folder}/{path.rpartition('/')[2]}")


def _walk(path: str, real_folder: str, above: frozenset[str]) -> Iterator[Found]:
    if os.path.isfile(path) or (not os.path.exists(path) and os.path.splitext(path)[1]):
        yield _found(path, real_folder)  # A broken link to a data file is an error.
    elif os.path.isdir(path):
        yield from _walk_folder(path, os.path.realpath(path), above)


def _walk_folder(path: str, real: str, above: frozenset[str]) -> Iterator[Found]:
    if real in above:  # A link may lead back up.
        return
    try:
        entries = sorted(os.scandir(path), key=lambda entry: entry.name)
    except OSError as error:
        raise DataError(f"Cannot list {path}: {error.strerror}.") from None
    names = {entry.name for entry in entries}
    if path.endswith("/data") or not names.isdisjoint(_TABLE_MARKERS):
        _refuse_table_format(path)
    written = _WRITTEN if {"runs", "latest.json"} <= names else ()
    for entry in entries:
        if is_hidden(entry.name) or entry.name in written:
            continue
        if entry.is_symlink():
            yield from _walk(entry.path, real, above | {real})
        elif entry.is_dir():
            yield from _walk_folder(entry.path, f"{real}/{entry.name}", above | {real})
        elif entry.is_file():
            yield _found(entry.path, real)


def _refuse_table_format(folder: str) -> None:
    for marker, kind in _TABLE_MARKERS.items():
        if os.path.isdir(f"{folder}/{marker}"):
            raise dead_files(folder, kind)
    if folder.endswith("/data") and any(Path(folder).parent.glob("metadata/*.metadata.json")):
        raise dead_files(folder, _ICEBERG)


def walk_store(given: Place, output: str) -> Iterator[Found]:
    from fsspec.utils import glob_translate

    from pipeline.storage.remote import entry_of

    place = root = cast("RemotePlace", given)
    try:
        if (info := place.fs.info(place.path))["type"] == "file":
            yield Found(DataFile(place.url, entry_of(info), place.options), place.url)
            return
    except FileNotFoundError:
        root = replace(place, url=re.sub(r"/[^/]*[*?\[].*", "", place.url))
    files, pattern = root.files(), place.url[len(root.url) + 1 :]
    _refuse_stored_table_format(root, list(files))
    outputs = [f"{output}/"] + [
        f"{root.url}/{name.removesuffix('latest.json')}"
        for name in files
        if f"/{name}".endswith("/latest.json")
    ]
    written = tuple(f"{folder}{name}/" for folder in outputs for name in _WRITTEN)
    wanted = re.compile(
        "|".join(map(glob_translate, (pattern, f"{pattern}/**"))) if pattern else ""
    )
    for name, entry in sorted(files.items()):
        url, parts = f"{root.url}/{name}", set(name.split("/")) - set(pattern.split("/"))
        if (
            wanted.match(name)
            and not any(map(is_hidden, parts))
            and not f"{url}/".startswith(written)
        ):
            yield Found(DataFile(url, entry, place.options), url)


def _refuse_stored_table_format(root: "RemotePlace", names: list[str]) -> None:
    for name in names:
        for marker, kind in {**_TABLE_MARKERS, r"metadata/.*\.metadata\.json$": _ICEBERG}.items():
            if found := re.search(rf"(^|/){marker}" + "/" * (kind != _ICEBERG), name):
                raise dead_files(f"{root.url}/{name[: found.start()]}".rstrip("/"), kind)
    folder = root.url
    while names and folder.count("/") > 2:
        folder, own = folder.rsplit("/", 1)
        above = replace(root, url=folder)
        with contextlib.suppress(PermissionError):  # A role may see only its own prefix.
            for marker, kind in _TABLE_MARKERS.items():
                if (above / marker).exists():
                    raise dead_files(folder, kind)
            if own == "data" and any(
                n.endswith(".metadata.json") for n in (above / "metadata").names()
            ):
                raise dead_files(folder, _ICEBERG)
