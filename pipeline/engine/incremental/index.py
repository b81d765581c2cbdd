"""The cache's index: which files it knows, and which blobs hold what was kept of them.

It is plain JSON, since whoever can write to the output could make a pickle run code. A cache that
is damaged, or was made for other rows or by another version, counts as empty.
"""

import base64
import contextlib
import hashlib
import json
import os
import time
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from pipeline import __version__
from pipeline.config import Config
from pipeline.errors import PipelineError
from pipeline.sources.partition import Columns, Partition
from pipeline.sources.tables.files import DataFile
from pipeline.storage import Place

# A backfill keeps an index of its own, so that the nightly run still finds what it left.
_INDEX, _BACKFILL_INDEX = "index.json", "backfill.json"


def packed(content: Any) -> str:
    return base64.b64encode(content).decode()


def unpacked(text: str) -> bytes:
    return base64.b64decode(text)


def _blobs_named(index: dict[str, Any]) -> set[str]:
    of_files = {blob for file in index.get("files", {}).values() for blob in file["blobs"].values()}
    return of_files | {
        kept["total"] for kept in index.get("reductions", {}).values() if "total" in kept
    }


class Index:
    def __init__(
        self, cache: Place, config: Config, files: Sequence[DataFile], backfill: bool
    ) -> None:
        self.cache = cache
        self._name, self._other = (
            (_BACKFILL_INDEX, _INDEX) if backfill else (_INDEX, _BACKFILL_INDEX)
        )
        rows = config.input.model_dump(
            mode="json", exclude={"path": True, "storage_options": True, "time": {"window"}}
        )
        domain = config.estimate.model_dump(mode="json", include={"transform", "support", "wrap"})
        self._purpose = json.dumps([__version__, rows, domain]).encode()
        content = self._read(self._name)
        if backfill:  # It starts from whichever knows more of its files. Blobs never change.
            paths = {file.path for file in files}
            both = content, self._read(self._other)
            content = max(both, key=lambda index: len(paths & index.get("files", {}).keys()))
        self.layouts: list[dict[str, Any]] = content.get("layouts", [])
        self.files: dict[str, dict[str, Any]] = content.get("files", {})  # By path.
        self.reductions: dict[str, dict[str, Any]] = content.get(
            "reductions", {}
        )  # Pins and totals.
        self.keys: str | None = content.get("keys")  # Every group ever seen, in that order.

    def _seal(self, body: bytes) -> bytes:
        return hashlib.sha256(self._purpose + body).hexdigest().encode()

    def _read(self, name: str) -> dict[str, Any]:
        with (
            self.cache.failing_as(PipelineError, "read the cache in"),
            contextlib.suppress(FileNotFoundError, NotADirectoryError),
        ):
            seal, _, body = (self.cache / name).read().partition(b"\n")
            if seal == self._seal(body):
                return dict(json.loads(body))
        return {}

    def known(self, files: Sequence[DataFile]) -> dict[str, Partition]:
        """The footers of those that are unchanged. All other files are forgotten."""
        layouts = [
            Columns(
                {name: tuple(path) for name, path in own["fields"].items()},
                own["folders"],
                {f.name: f.type for f in pa.ipc.read_schema(pa.py_buffer(unpacked(own["types"])))},
                tuple(own["available"]),
                own["details"],
            )
            for own in self.layouts
        ]
        same = {
            file.path: file
            for file in files
            if file.entry.version and self.files.get(file.path, {}).get("is") == file.fingerprint()
        }
        self.files = {path: self.files[path] for path in same}
        return {
            path: Partition(
                same[path],
                layouts[own["layout"]],
                tuple(own["row_groups"]),
                frozenset(own["skipped"]),
                tuple(span and tuple(span) for span in own["spans"]),
            )
            for path, own in self.files.items()
        }

    def learn(self, partitions: Sequence[Partition]) -> None:
        for partition in (each for each in partitions if each.file.path not in self.files):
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
        """Blobs that no index names are deleted. A run beside this one may have to remake
        some."""
        content = {name: getattr(self, name) for name in ("layouts", "files", "reductions", "keys")}
        body = json.dumps(content, separators=(",", ":")).encode()
        used = _blobs_named(content) | _blobs_named(self._read(self._other))
        with self.cache.failing_as(PipelineError, "write the cache in"):
            (self.cache / self._name).write(self._seal(body) + b"\n" + body)
            for name in set(self.cache.names()) - used - {_INDEX, _BACKFILL_INDEX}:
                if not name.endswith(".tmp") or self._is_stale(name):
                    (self.cache / name).remove()

    def _is_stale(self, name: str) -> bool:
        with contextlib.suppress(OSError):
            return time.time() - os.stat((self.cache / name).url).st_mtime > 3600
        return False
