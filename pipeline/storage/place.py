"""A file or a folder on a local or mounted disk. `RemotePlace` is the same on object storage."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import IO, Any, NamedTuple, Self

from pipeline.errors import PipelineError, TransientError, is_passing_fault, is_storage_fault


class Entry(NamedTuple):
    size: int
    modified_ns: int
    version: str  # Changes on a rewrite that keeps the size and the time: an ETag, or the ctime.

    @classmethod
    def of(cls, status: os.stat_result) -> "Entry":
        return cls(status.st_size, status.st_mtime_ns, str(status.st_ctime_ns))


@dataclass(frozen=True)
class Place:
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
        """Whole or not at all. Folders above it are made."""
        folder, name = os.path.split(self.url)
        os.makedirs(folder, exist_ok=True)
        draft = Place(f"{folder}/.{name}.{secrets.token_hex(4)}.tmp")
        try:
            with open(draft.url, "wb") as file:
                file.write(content)
            os.replace(draft.url, self.url)
        except BaseException:
            draft.remove()
            raise

    def names(self) -> list[str]:
        """What is directly inside; nothing, if it is not a folder."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return sorted(os.listdir(self.url))
        return []

    def files(self) -> dict[str, Entry]:
        """Every file below, by its relative path."""
        return {
            os.path.relpath(path, self.url): Entry.of(os.lstat(path))
            for folder, _, names in os.walk(self.url)
            for path in (os.path.join(folder, name) for name in names)
        }

    def remove(self) -> None:
        """A file, or a folder if it is empty."""
        with contextlib.suppress(OSError):
            (os.rmdir if os.path.isdir(self.url) and not os.path.islink(self.url) else os.unlink)(
                self.url
            )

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
            cause = (isinstance(error, OSError) and error.strerror) or str(error)
            if isinstance(error, FileNotFoundError):
                cause = "it, or its folder or bucket, does not exist"
            if self.remote and not is_passing_fault(error):
                cause = (
                    f"{cause.rstrip('.')}. Check the address, the credentials and storage_options"
                )
            kind = TransientError if is_passing_fault(error) else kind
            raise kind(f"Cannot {doing} {self.url}: {cause.rstrip('.')}.") from None
