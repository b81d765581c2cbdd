"""Finding the data files that paths, folders and globs stand for."""

import glob
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from pipeline.errors import DataError

_PARQUET_SUFFIXES = (".parquet", ".parq", ".pq", ".pqt")
_LEFTOVER_SUFFIXES = (".tmp", ".crc", ".part", ".inprogress", "$folder$", "~")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class DataFile:
    path: str
    size: int
    modified_ns: int

    @property
    def folder_keys(self) -> dict[str, str | None]:
        """The columns that `key=value` folders above the file give it."""
        pairs = (part.split("=", 1) for part in Path(self.path).parts[:-1] if "=" in part)
        return {unquote(k): None if v == _HIVE_NULL else unquote(v) for k, v in pairs}


@dataclass(frozen=True)
class Listing:
    files: list[DataFile]
    ignored: list[str]  # Files in the folders that are neither Parquet nor a writer's leftovers.


def list_files(paths: Sequence[str], output: str, key: str = "input.path") -> Listing:
    """Every file once, in a fixed order. What runs wrote under `output` is never input."""
    written = tuple(os.path.join(os.path.realpath(output), name, "") for name in ("runs", "latest"))
    found: dict[tuple[str, str], list[DataFile]] = {}
    ignored: set[str] = set()
    checked: set[Path] = set()
    for path in paths:
        matched = False
        for name, named_outright in _candidates(path):
            real = os.path.realpath(name)
            if not named_outright:
                if real.startswith(written):
                    continue
                if not _is_parquet(name):
                    ignored.add(name)
                    continue
                for folder in set(Path(name).parents) - checked:
                    _refuse_table_formats(folder)
                    checked.add(folder)
            try:
                status = os.stat(name)
            except OSError as error:
                raise DataError(f"Cannot read {name}: {error.strerror}.") from None
            file, (parent, base) = (
                DataFile(name, status.st_size, status.st_mtime_ns),
                os.path.split(name),
            )
            found.setdefault((os.path.realpath(parent), base), []).append(file)
            matched = True
        if not matched:
            others = f" Other files are there, such as {min(ignored)}." if ignored else ""
            raise DataError(f"No Parquet file found at {path}.{others} Check {key}.")
    ignored.discard(os.path.join(output, "latest.json"))
    files = [file for routes in found.values() for file in _distinct(routes)]
    return Listing(sorted(files, key=lambda file: file.path), sorted(ignored))


def _distinct(routes: Sequence[DataFile]) -> list[DataFile]:
    """A second way to a folder, such as a `current` link, must not double its rows. A way through
    other `key=value` folders is a partition of its own, as is a link to the file itself."""
    most = max(len(file.folder_keys) for file in routes)
    by_keys = {tuple(file.folder_keys.items()): file for file in reversed(routes)}
    return [file for keys, file in by_keys.items() if len(keys) == most]


def _candidates(path: str) -> Iterator[tuple[str, bool]]:
    """Files, each with whether the user named that very file."""
    if os.path.isfile(path):
        yield path, True
        return
    # The folders that exist are taken as they are spelt, brackets and all.
    root = next(str(folder) for folder in (Path(path), *Path(path).parents) if folder.is_dir())
    pattern = os.path.relpath(path, root)
    for match in sorted(glob.glob(pattern, root_dir=root, recursive=True)):
        parts = set(Path(match).parts) - set(Path(pattern).parts)
        if not any(map(_is_hidden, parts)):
            name = os.path.normpath(os.path.join(root, match))
            yield from ((file, False) for file in _walk(name, frozenset()))


def _walk(path: str, above: frozenset[str]) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
    elif (real := os.path.realpath(path)) not in above:  # A link may lead back up.
        try:
            names = sorted(os.listdir(path))
        except OSError as error:
            raise DataError(f"Cannot list {path}: {error.strerror}.") from None
        for name in names:
            if not _is_hidden(name):
                yield from _walk(os.path.join(path, name), above | {real})


def _is_hidden(name: str) -> bool:
    marker = name.startswith(".") or (name.startswith("_") and "=" not in name)
    return marker or ("=" not in name and name.lower().endswith(_LEFTOVER_SUFFIXES))


def _is_parquet(path: str) -> bool:
    """Hive and Athena give their files no suffix, so those are told by their first bytes."""
    suffix = Path(path).suffix.lower()
    if suffix or not os.path.isfile(path):
        return suffix in _PARQUET_SUFFIXES
    with open(path, "rb") as file:
        return file.read(4) == b"PAR1"


def _refuse_table_formats(folder: Path) -> None:
    """These keep deleted rows in their Parquet files, so reading the folder would count them."""
    iceberg = folder.name == "data" and any(folder.parent.glob("metadata/*.metadata.json"))
    for kind, found in (
        ("a Delta Lake", os.path.isdir(folder / "_delta_log")),
        ("a Hudi", os.path.isdir(folder / ".hoodie")),
        ("an Iceberg", iceberg),
    ):
        if found:
            raise DataError(
                f"{folder} is part of {kind} table, whose folders keep the files of deleted rows. "
                "Export the table as plain Parquet, or list its live files in input.path."
            )
