"""Object storage, through fsspec."""

import contextlib
import json
import os
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import IO, Any

import fsspec

from pipeline.errors import ConfigError
from pipeline.storage.place import Entry, Place

# Without these, a stalled server hangs s3fs for ever. It tries each call five times itself.
_S3_CLIENT = {"connect_timeout": 10, "read_timeout": 30, "retries": {"total_max_attempts": 2}}
_FETCHED_WHOLE = 1 << 20

_FILE_SYSTEMS: dict[tuple[object, ...], Any] = {}


def entry_of(info: dict[str, Any]) -> Entry:
    """Stores name the same things differently."""
    time = next(
        filter(None, map(info.get, ("LastModified", "mtime", "last_modified", "created"))), 0
    )
    seconds = time.timestamp() if isinstance(time, datetime) else time
    version = next(filter(None, map(info.get, ("ETag", "etag", "generation"))), time)
    return Entry(info["size"] or 0, int(seconds * 1e9), str(version).strip('"'))


@dataclass(frozen=True, repr=False)
class RemotePlace(Place):
    remote = True

    def __repr__(self) -> str:
        return f"RemotePlace({self.url!r})"

    @property
    def scheme(self) -> str:
        return self.url.split("://")[0]

    @property
    def is_s3(self) -> bool:
        return self.scheme in ("s3", "s3a")

    @property
    def fs(self) -> Any:
        """One for all threads: fsspec would make each its own, at a tenth of a second apiece."""
        credentials = tuple(item for item in os.environ.items() if item[0].startswith("AWS_"))
        server = None if self.is_s3 else self.url.split("/")[2]
        key = self.scheme, server, json.dumps(self.options, default=repr), credentials, os.getpid()
        if key not in _FILE_SYSTEMS:
            _FILE_SYSTEMS[key] = self._connect()
        return _FILE_SYSTEMS[key]

    def _connect(self) -> Any:
        options = {"use_listings_cache": False, "skip_instance_cache": True, **self.options}
        if self.is_s3:
            options["config_kwargs"] = _S3_CLIENT | (options.get("config_kwargs") or {})
        try:
            fs = fsspec.url_to_fs(self.url, **options)[0]
            if self.is_s3:
                fs.connect()
        except ImportError as error:
            remedy = 'Install the s3 extra: pip install ".[s3]"' if self.is_s3 else error
            raise ConfigError(
                f"{self.scheme}:// needs a package that is missing. {remedy}"
            ) from None
        except (TypeError, ValueError) as error:  # Their messages may repeat an option's value.
            raise ConfigError(
                f"Cannot use {self.scheme}:// ({type(error).__name__}). Check the scheme, and the "
                f"storage_options ({', '.join(self.options) or 'none given'})."
            ) from None
        return fs

    @cached_property
    def path(self) -> str:
        return str(self.fs._strip_protocol(self.url))

    def exists(self) -> bool:
        return bool(self.fs.exists(self.path))

    def open(self, size: int | None = None) -> IO[bytes]:
        """Readers ask for just the ranges they need, so reading ahead would only waste bytes."""
        whole = size is not None and size <= _FETCHED_WHOLE
        return self.fs.open(self.path, "rb", cache_type="all" if whole else "none")

    def read(self, start: int = 0, length: int | None = None) -> bytes:
        if length is None and not start:
            return bytes(self.fs.cat_file(self.path))
        return bytes(self.fs.cat_file(self.path, start=start, end=length and start + length))

    def write(self, content: bytes | memoryview) -> None:
        self.fs.pipe_file(self.path, bytes(content))

    def upload(self, source: str) -> None:
        self.fs.put_file(source, self.path)

    def copy_from(self, source: "RemotePlace") -> None:
        self.fs.cp_file(source.path, self.path)

    def version(self) -> str | None:
        with contextlib.suppress(FileNotFoundError):
            return entry_of(self.fs.info(self.path)).version
        return None

    def swap(self, version: str | None, content: bytes) -> bool:
        """Write it only if it still has this version, or none. Only S3 makes that one step."""
        if self.is_s3:
            condition = {"IfMatch": f'"{version}"'} if version else {"IfNoneMatch": "*"}
            try:
                self.fs.pipe_file(self.path, content, **condition)
            except OSError as error:
                answer = getattr(error.__cause__, "response", {}).get("ResponseMetadata", {})
                if answer.get("HTTPStatusCode") in (404, 409, 412) or isinstance(
                    error, FileExistsError
                ):
                    return False
                if answer.get("HTTPStatusCode") != 501:  # A server without conditional puts.
                    raise
            else:
                return True
        if self.version() != version:
            return False
        self.write(content)
        return True

    def names(self) -> list[str]:
        with contextlib.suppress(FileNotFoundError):
            paths = self.fs.ls(self.path, detail=False)
            return sorted(filter(None, {path[len(self.path) :].strip("/") for path in paths}))
        return []

    def files(self) -> dict[str, Entry]:
        prefix = f"{self.path}/"
        return {
            path.removeprefix(prefix): entry_of(info)
            for path, info in self.fs.find(self.path, detail=True).items()
            if path.startswith(prefix) and not path.endswith("/") and info["type"] == "file"
        }

    def remove(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.fs.rm_file(self.path)

    def remove_tree(self) -> None:
        for name in self.files():  # Not `fs.rm`, which would take a bracket in the path as a glob.
            (self / name).remove()
