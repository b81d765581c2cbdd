"""Read and write on a local or mounted disk. `RemotePlace` does the same on object storage."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import IO, Any, NamedTuple, Self

from pipeline.config.paths import without_queries
from pipeline.errors import PipelineError, TransientError
from pipeline.storage.faults import http_status, is_storage_fault, is_transient


class Entry(NamedTuple):
    size: int
    modified_ns: int
    # It changes on a rewrite that keeps the size and the time: an ETag, or the ctime. It is empty
    # if the store gives none, and then nothing may be taken to be unchanged.
    version: str

    @classmethod
    def of(cls, status: os.stat_result) -> "Entry":
        return cls(status.st_size, status.st_mtime_ns, str(status.st_ctime_ns))


@dataclass(frozen=True)
class Place:
    """A place is the path of a file or a folder, which need not exist."""

    url: str
    options: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)  # Secret.
    remote = False

    def __truediv__(self, name: str) -> Self:
        return replace(self, url=f"{self.url}/{name}")

    def __str__(self) -> str:
        return self.url

    def exists(self) -> bool:
        return os.path.exists(self.url)

    def open(self) -> IO[bytes]:
        return open(self.url, "rb")

    def read(self, start: int = 0, length: int | None = None) -> bytes:
        with self.open() as file:
            file.seek(start)
            return file.read(-1 if length is None else length)

    def write(self, content: bytes | memoryview) -> None:
        """Write the file atomically, and make the folders above it."""
        with self._replacing() as draft, open(draft, "wb") as file:
            file.write(content)

    def copy_from(self, source: Self) -> None:
        """Copy a file here atomically."""
        with self._replacing() as draft:
            shutil.copyfile(source.url, draft)

    @contextlib.contextmanager
    def _replacing(self) -> Iterator[str]:
        """Yield the path of a hidden file, which takes this one's place once it is written."""
        folder, name = os.path.split(self.url)
        os.makedirs(folder, exist_ok=True)
        draft = Place(f"{folder}/.{name}.{secrets.token_hex(4)}.tmp")
        try:
            yield draft.url
            os.replace(draft.url, self.url)
        except BaseException:
            draft.remove()
            raise

    def names(self) -> list[str]:
        """Return the names directly inside, or none if this is not a folder."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return sorted(os.listdir(self.url))
        return []

    def files(self) -> dict[str, Entry]:
        """Return every file below, by its relative path."""
        return {
            os.path.relpath(path, self.url): Entry.of(os.lstat(path))
            for folder, _, names in os.walk(self.url)
            for path in (os.path.join(folder, name) for name in names)
        }

    def remove(self) -> None:
        """Remove a file, or a folder if it is empty."""
        is_folder = os.path.isdir(self.url) and not os.path.islink(self.url)
        with contextlib.suppress(OSError):
            (os.rmdir if is_folder else os.unlink)(self.url)

    def remove_tree(self) -> None:
        shutil.rmtree(self.url, ignore_errors=True)

    @contextlib.contextmanager
    def failing_as(self, kind: type[PipelineError], doing: str) -> Iterator[None]:
        """Turn storage's own errors into ours: `kind`, or `TransientError` if they may pass."""
        try:
            yield
        except Exception as error:
            if not is_storage_fault(error):
                raise
            cause = _cause_of(error)
            if is_transient(error):
                kind = TransientError
            elif self.remote:
                cause += ". Check the address, the credentials and storage_options"
            raise kind(f"Cannot {doing} {self.url}: {cause}.") from None


def _cause_of(error: Exception) -> str:
    """Say what went wrong. A client may quote the signed URL that it was redirected to."""
    status = http_status(error)
    if isinstance(error, FileNotFoundError):
        if status not in (None, 404):
            return f"the server answered {status}"
        if not is_transient(error):
            return "it, or its folder or bucket, does not exist"
        return "the server did not answer"
    cause = (isinstance(error, OSError) and error.strerror) or str(error) or type(error).__name__
    return without_queries(cause).rstrip(".")
