"""The cache's index lists the files it knows, and the blobs that hold what was kept of them.

It is plain JSON, since whoever can write to the output could make a pickle run code. A cache that
is damaged, or was made for other rows or by another version, counts as empty.
"""

import contextlib
import hashlib
import json
import os
import time
from base64 import b64decode, b64encode
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from pipeline import __version__
from pipeline.config import Config
from pipeline.errors import PipelineError
from pipeline.sources.partition import Columns, Partition
from pipeline.sources.tables.files import DataFile
from pipeline.storage import Place
from pipeline.storage.parallel import for_each

# A backfill keeps an index of its own, so that the nightly run still finds what it left.
_INDEX, _BACKFILL_INDEX = "index.json", "backfill.json"


def packed(content: Any) -> str:
    """Return the bytes as base64 text, which JSON can hold."""
    return b64encode(content).decode()


def _blobs_named(index: dict[str, Any]) -> set[str]:
    of_files = {blob for file in index.get("files", {}).values() for blob in file["blobs"].values()}
    totals = {kept["total"] for kept in index.get("reductions", {}).values() if "total" in kept}
    return of_files | totals


def _columns_of(layout: dict[str, Any]) -> Columns:
    fields = {name: tuple(path) for name, path in layout["fields"].items()}
    types = {f.name: f.type for f in pa.ipc.read_schema(pa.py_buffer(b64decode(layout["types"])))}
    return Columns(fields, layout["folders"], types, tuple(layout["available"]), layout["details"])


class Index:
    def __init__(
        self,
        cache: Place,
        config: Config,
        files: Sequence[DataFile],
        backfill: bool,
        region_checksum: str | None,
    ) -> None:
        self.cache = cache
        self._name = _BACKFILL_INDEX if backfill else _INDEX
        self._other = _INDEX if backfill else _BACKFILL_INDEX
        ignored: Any = {
            "path": True,
            "version": True,
            "on_empty": True,
            "storage_options": True,
            "time": {"window"},
        }
        rows = config.input.model_dump(mode="json", exclude=ignored)
        domain = config.estimate.model_dump(mode="json", include={"transform", "support", "wrap"})
        self._settings = json.dumps([__version__, rows, domain, region_checksum]).encode()
        content = self._read(self._name)
        if backfill:  # It starts from whichever knows more of its files. Blobs never change.
            paths = {file.path for file in files}
            both = content, self._read(self._other)
            content = max(both, key=lambda index: len(paths & index.get("files", {}).keys()))
        self.layouts: list[dict[str, Any]] = content.get("layouts", [])
        self.files: dict[str, dict[str, Any]] = content.get("files", {})  # By path.
        # By name, each reduction's parameters and its total over the files.
        self.reductions: dict[str, dict[str, Any]] = content.get("reductions", {})
        self.keys: str | None = content.get("keys")  # Every group ever seen, in that order.

    def _digest(self, body: bytes) -> bytes:
        return hashlib.sha256(self._settings + body).hexdigest().encode()

    def _read(self, name: str) -> dict[str, Any]:
        with (
            self.cache.failing_as(PipelineError, "read the cache in"),
            contextlib.suppress(FileNotFoundError, NotADirectoryError),
        ):
            digest, _, body = (self.cache / name).read().partition(b"\n")
            if digest == self._digest(body):
                return dict(json.loads(body))
        return {}

    def known(self, files: Sequence[DataFile]) -> dict[str, Partition]:
        """Return the partitions of the files that are unchanged, and forget all other files."""
        layouts = [_columns_of(layout) for layout in self.layouts]
        unchanged = {
            file.path: file
            for file in files
            if file.entry.version and self.files.get(file.path, {}).get("is") == file.fingerprint()
        }
        self.files = {path: self.files[path] for path in unchanged}
        return {
            path: Partition(
                unchanged[path],
                layouts[record["layout"]],
                tuple(record["row_groups"]),
                frozenset(record["skipped"]),
                tuple(span and tuple(span) for span in record["spans"]),
            )
            for path, record in self.files.items()
        }

    def add(self, partitions: Sequence[Partition]) -> None:
        for partition in (p for p in partitions if p.file.path not in self.files):
            columns = partition.columns
            layout = vars(columns) | {"types": packed(pa.schema(columns.types.items()).serialize())}
            if (layout := json.loads(json.dumps(layout))) not in self.layouts:
                self.layouts.append(layout)
            self.files[partition.file.path] = {
                "is": partition.file.fingerprint(),
                "layout": self.layouts.index(layout),
                "row_groups": partition.row_groups,
                "skipped": sorted(partition.skipped),
                "spans": partition.spans,
                "blobs": {},
            }

    def save(self) -> None:
        """Write the index, and delete unused blobs. A concurrent run may have to remake some."""
        content = {name: getattr(self, name) for name in ("layouts", "files", "reductions", "keys")}
        body = json.dumps(content, separators=(",", ":")).encode()
        used = _blobs_named(content) | _blobs_named(self._read(self._other))
        with self.cache.failing_as(PipelineError, "write the cache in"):
            (self.cache / self._name).write(self._digest(body) + b"\n" + body)
            unused = set(self.cache.names()) - used - {_INDEX, _BACKFILL_INDEX}
            unused = {name for name in unused if not name.endswith(".tmp") or self._is_stale(name)}
            for_each(self.cache, lambda name: (self.cache / name).remove(), unused)

    def _is_stale(self, name: str) -> bool:
        with contextlib.suppress(OSError):
            return time.time() - os.stat((self.cache / name).url).st_mtime > 3600
        return False
