"""Reach object storage and HTTP through fsspec, retrying each call after a transient error."""

import contextlib
import io
import json
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import IO, Any, Self

import fsspec
import fsspec.asyn

from pipeline.errors import ConfigError, DataError
from pipeline.storage.faults import TRIES, http_status, retried
from pipeline.storage.parallel import for_each
from pipeline.storage.place import Entry, Place
from pipeline.storage.spool import REQUESTS_IN_FLIGHT, Content

# Without these, a stalled server hangs a job for ever.
CONNECT_SECONDS, READ_SECONDS = 10.0, 30.0
_FETCHED_WHOLE = 1 << 20  # Bytes. For a smaller file, more requests would cost more than they save.

_FILE_SYSTEMS: dict[tuple[object, ...], Any] = {}
_CONNECTING = threading.Lock()
_ONE_CALL_AT_A_TIME = threading.RLock()  # For clients with a single connection, such as SFTP's.


def entry_of(info: dict[str, Any]) -> Entry:
    """Convert fsspec's description of a file, whose keys differ from store to store."""
    times = map(info.get, ("LastModified", "mtime", "last_modified", "created"))
    time = next(filter(None, times), 0)
    seconds = time.timestamp() if isinstance(time, datetime) else time
    version = next(filter(None, map(info.get, ("ETag", "etag", "generation"))), time or "")
    return Entry(info["size"] or 0, int(seconds * 1e9), str(version).strip('"'))


@dataclass(frozen=True)
class RemotePlace(Place):
    remote = True

    @property
    def scheme(self) -> str:
        return self.url.split("://")[0]

    @property
    def is_s3(self) -> bool:
        return self.scheme in ("s3", "s3a")

    @property
    def is_http(self) -> bool:
        return self.scheme in ("http", "https")

    @property
    def fs(self) -> Any:
        """All threads share a file system: fsspec would make one each, at 0.1 s apiece."""
        credentials = tuple(item for item in os.environ.items() if item[0].startswith("AWS_"))
        server = None if self.is_s3 else self.url.split("/")[2]
        key = self.scheme, server, json.dumps(self.options, default=repr), credentials, os.getpid()
        with _CONNECTING:
            if key not in _FILE_SYSTEMS:
                _FILE_SYSTEMS[key] = self._connect()
        return _FILE_SYSTEMS[key]

    @property
    def _client_retries(self) -> bool:
        """This is true if the user has set the S3 client's own retries, which replace ours."""
        return "retries" in (self.options.get("config_kwargs") or {})

    def _connect(self) -> Any:
        options = {"skip_instance_cache": True, **self.options}
        try:
            # Object stores' listings would go stale. Other clients refuse the option.
            if fsspec.get_filesystem_class(self.scheme).async_impl:
                options.setdefault("use_listings_cache", False)
            if self.is_s3:
                options["config_kwargs"] = {
                    "connect_timeout": CONNECT_SECONDS,
                    "read_timeout": READ_SECONDS,
                    "retries": {"total_max_attempts": 1},
                    "max_pool_connections": 2 * REQUESTS_IN_FLIGHT,
                } | (options.get("config_kwargs") or {})
            elif self.is_http:
                from aiohttp import ClientTimeout

                timeout = ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=READ_SECONDS)
                options["client_kwargs"] = {"timeout": timeout} | options.get("client_kwargs", {})
            fs = fsspec.url_to_fs(self.url, **options)[0]
            if self.is_s3:
                fs.retries = fs.retries if self._client_retries else 1
                fs.connect()
        except ImportError as error:
            extra = "s3" if self.is_s3 else "http" if self.is_http else None
            remedy = f'Install the {extra} extra: pip install ".[{extra}]"' if extra else error
            problem = f"{self.scheme}:// needs a package that is missing."
            raise ConfigError(f"{problem} {remedy}") from None
        except (TypeError, ValueError) as error:  # Their messages may repeat an option's value.
            raise ConfigError(
                f"Cannot use {self.scheme}:// ({type(error).__name__}). Check the scheme, and the "
                f"storage_options ({', '.join(self.options) or 'none given'})."
            ) from None
        return fs

    def _call(self, method: str, *arguments: Any, **options: Any) -> Any:
        fs = self.fs

        def call() -> Any:
            with contextlib.nullcontext() if fs.async_impl else _ONE_CALL_AT_A_TIME:
                return getattr(fs, method)(*arguments, **options)

        return retried(call, 1 if self._client_retries else TRIES)

    @cached_property
    def path(self) -> str:
        _ = self.fs  # Connecting comes first, since it names a library that is missing.
        return str(fsspec.core.strip_protocol(self.url))

    def _info(self) -> dict[str, Any] | None:
        """Return fsspec's `info` or None. Its `exists` takes a failure for a missing file."""
        try:
            return self._call("info", self.path)
        except FileNotFoundError as error:
            if error.__cause__ and self.is_http and http_status(error) != 404:
                raise
            return None

    def exists(self) -> bool:
        return self._info() is not None

    def entry(self) -> Entry | None:
        """Describe the file, or return None if there is no file here."""
        info = self._info()
        return entry_of(info) if info and info["type"] == "file" else None

    def open(self, size: int | None = None) -> IO[bytes]:
        """Open it for reading. Giving the `size` from a listing saves a request."""
        size = entry_of(self._call("info", self.path)).size if size is None else size

        def fetch(start: int, end: int | None) -> bytes:
            # With our own errors, so that no parser takes a failed request for a bad file.
            with self.failing_as(DataError, "read"):
                return self.read(start, end and end - start)

        if size <= _FETCHED_WHOLE:  # A web server may not say the size, which is then 0.
            return io.BytesIO(fetch(0, None if self.is_http or not size else size))
        return RangeReader(self.url, size, fetch)  # type: ignore[return-value]

    def read_with_version(self, start: int, end: int) -> tuple[bytes, str | None]:
        """Return a range, and the version that it is of. Only S3 tells both in one request."""
        if not self.is_s3:
            return self.read(start, end - start), self.version()
        fs = self.fs
        bucket, key, _ = fs.split_path(self.path)

        def get() -> tuple[bytes, str]:
            span = f"bytes={start}-{end - 1}"
            answer = fs.call_s3("get_object", Bucket=bucket, Key=key, Range=span, **fs.req_kw)
            content = fsspec.asyn.sync(fs.loop, answer["Body"].read)
            return content, entry_of(answer | {"size": 0}).version

        return retried(get, 1 if self._client_retries else TRIES)

    def read(self, start: int = 0, length: int | None = None) -> bytes:
        if length is None and not start:
            return bytes(self._call("cat_file", self.path))
        return bytes(self._call("cat_file", self.path, start=start, end=length and start + length))

    def write(self, content: bytes | memoryview) -> None:
        self._make_folder()
        self._call("pipe_file", self.path, bytes(content))

    def upload(self, source: str) -> None:
        self._make_folder()
        self._call("put_file", source, self.path)

    def copy_from(self, source: Self) -> None:
        self._make_folder()
        try:
            self._call("cp_file", source.path, self.path)
        except NotImplementedError:
            self.write(source.read())

    def _make_folder(self) -> None:
        """Make the parent folder on a file server. Object stores have no folders."""
        if not self.fs.async_impl:
            self._call("makedirs", self.path.rpartition("/")[0], exist_ok=True)

    def version(self) -> str | None:
        return entry.version if (entry := self.entry()) else None

    def swap(self, version: str | None, content: bytes) -> bool:
        """Write it only if it still has this version, or none. Only S3 makes that one step.

        Some S3 servers know an ETag only without its quotes, and some honour no condition. Either
        shows as a refusal although the version is still the same.
        """
        conditions = [{"IfNoneMatch": "*"}]
        if version:
            conditions = [{"IfMatch": f'"{version}"'}, {"IfMatch": version}]
        for condition in conditions if self.is_s3 else ():
            try:
                self._call("pipe_file", self.path, content, **condition)
            except OSError as error:
                refused = http_status(error) in (404, 409, 412, 501)
                if not (refused or isinstance(error, FileExistsError)):
                    raise
                # A 409 says that another write is under way.
                if http_status(error) == 409 or self.version() != version:
                    return False
            else:
                return True
        if self.version() != version:
            return False
        self.write(content)
        return True

    def names(self) -> list[str]:
        with contextlib.suppress(FileNotFoundError):
            paths = self._call("ls", self.path, detail=False)
            return sorted(filter(None, {path[len(self.path) :].strip("/") for path in paths}))
        return []

    def files(self) -> dict[str, Entry]:
        prefix = f"{self.path}/"
        return {
            path.removeprefix(prefix): entry_of(info)
            for path, info in self._call("find", self.path, detail=True).items()
            if path.startswith(prefix) and not path.endswith("/") and info["type"] == "file"
        }

    def remove(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._call("rm_file", self.path)

    def remove_tree(self) -> None:
        # Not `fs.rm`, which would take a bracket in the path as a glob.
        for_each(self, lambda name: (self / name).remove(), self.files())


class RangeReader(io.RawIOBase):
    """Read a remote file, fetching just the ranges that are asked for."""

    def __init__(self, url: str, size: int, fetch: Callable[[int, int], Content]) -> None:
        self._url, self._size, self._fetch = url, size, fetch
        self._position = 0
        self._whole: Content | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> Any:
        start = min(self._position, self._size)
        length = self._size - start if size < 0 else min(size, self._size - start)
        self._position = start + length
        if self._whole is None and length:
            content = self._fetch(start, start + length)
            if len(content) == length:
                return content
            if len(content) != self._size:
                raise DataError(f"{self._url} changed during the run, or was cut short.")
            self._whole = content  # The server knows no ranges, and has sent it all.
        return (self._whole or b"")[start : start + length]
