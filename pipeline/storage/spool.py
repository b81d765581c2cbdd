"""Keep what a run has fetched from an object store, so that each byte crosses the network once.

Each process has one spool for a run. It fetches byte ranges in the background, and keeps them in
memory and then in a temporary file. That file has no name, so even a crash leaves nothing behind.
A range that fits in neither lasts only while a reader holds it, and is fetched again if needed.
"""

import contextlib
import os
import shutil
import tempfile
import threading
import time
import weakref
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import IO, Any, Protocol

from pipeline.thread_pool import ThreadPool

MEMORY_BYTES = 1 << 26
DISK_BYTES = 1 << 34  # Or half of the free space, if that is less.
BYTES_IN_FLIGHT, REQUESTS_IN_FLIGHT = 1 << 26, 48
IDLE_SECONDS = 900.0  # A worker then takes the run for dead, and clears its spool.

Content = bytes | memoryview


class StoredObject(Protocol):
    """This is one version of an object. Equal ones have the same bytes."""

    def fetch(self, start: int, end: int) -> bytes:
        """Return a range from the store, or raise an error if the object has changed."""


@dataclass(eq=False)
class Segment:
    """A segment is a fetched range. Its content is the bytes, or their offset in the file."""

    start: int
    end: int
    content: Future[bytes | int] = field(default_factory=Future)


_SPOOLS: weakref.WeakValueDictionary[str, "Spool"] = weakref.WeakValueDictionary()
_REGISTERING = threading.Lock()


def spool_of(run: str) -> "Spool":
    """Return this process's spool for a run."""
    with _REGISTERING:
        return _SPOOLS.get(run) or _SPOOLS.setdefault(run, Spool(run))


class Spool:
    """A spool that is sent to a worker arrives as that worker's own spool for the run."""

    # It asks the other processes of the run for a range, before the store is asked.
    ask_others: Callable[[StoredObject, int, int], bytes | None] | None = None

    def __init__(self, run: str) -> None:
        self.run = run
        self._lock = threading.Condition()
        self._segments: dict[StoredObject, weakref.WeakSet[Segment]] = defaultdict(weakref.WeakSet)
        self._kept: list[Segment] = []
        self._pool: ThreadPool | None = None
        self._file: IO[bytes] | None = None
        self._memory_left = self._disk_left = self._disk_used = self._in_flight = 0
        self._last_used = 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        return spool_of, (self.run,)

    @property
    def has_room(self) -> bool:
        """This is false once ranges have begun to be let go."""
        return self._pool is None or self._disk_left > 0

    def request(self, source: StoredObject, start: int, end: int) -> list[Segment]:
        """Return the segments that cover a range, in order, and start to fetch the missing ones."""
        with self._lock:
            pool, self._last_used = self._pool or self._start(), time.monotonic()
            segments, known = [], self._overlapping(source, start, end)
            for following in (*known, Segment(end, end)):
                if start < following.start:
                    segments.append(missing := Segment(start, following.start))
                    self._segments[source].add(missing)
                    pool.submit(self._fetch, source, missing)
                segments.append(following)
                start = following.end
            return segments[:-1]

    def read(self, source: StoredObject, start: int, end: int) -> Content:
        segments = self.request(source, start, end)
        slices = [self._slice(s, max(start, s.start), min(end, s.end)) for s in segments]
        return slices[0] if len(slices) == 1 else b"".join(slices)

    def peek(self, source: StoredObject, start: int, end: int) -> bytes | None:
        """Return a range only if all of it is here."""
        with self._lock:
            known = self._overlapping(source, start, end)
        held = sum(min(end, segment.end) - max(start, segment.start) for segment in known)
        return bytes(self.read(source, start, end)) if held == end - start else None

    def clear(self) -> None:
        """Let go of all ranges, and abandon the fetches that are under way."""
        with self._lock:
            if self._pool:
                self._pool.abandon()
            self._segments.clear()
            self._kept.clear()
            self._pool = self._file = None  # The file goes once no thread is using it.
            self._lock.notify_all()

    def _overlapping(self, source: StoredObject, start: int, end: int) -> list[Segment]:
        overlapping = [s for s in self._segments[source] if s.start < end and start < s.end]
        return sorted(overlapping, key=lambda segment: segment.start)

    def _start(self) -> ThreadPool:
        self._pool = ThreadPool(REQUESTS_IN_FLIGHT)
        self._memory_left, self._disk_left, self._disk_used = MEMORY_BYTES, 0, 0
        with contextlib.suppress(OSError):  # There may be no folder to write in.
            self._disk_left = min(DISK_BYTES, shutil.disk_usage(tempfile.gettempdir()).free // 2)
        threading.Thread(target=self._clear_when_idle, args=[self._pool], daemon=True).start()
        return self._pool

    def _clear_when_idle(self, pool: ThreadPool) -> None:
        """Keep the spool alive between a worker's tasks, but not for ever if the caller dies."""
        while not pool.closing.wait(IDLE_SECONDS / 10):
            if time.monotonic() - self._last_used > IDLE_SECONDS:
                self.clear()

    def _fetch(self, source: StoredObject, segment: Segment) -> None:
        size = segment.end - segment.start
        with self._lock:
            self._lock.wait_for(lambda: self._in_flight <= max(BYTES_IN_FLIGHT - size, 0))
            self._in_flight += size
        try:
            content = self.ask_others and self.ask_others(source, segment.start, segment.end)
            content = content or source.fetch(segment.start, segment.end)
            segment.content.set_result(self._keep(segment, content))
        except BaseException as error:
            with self._lock:
                self._segments[source].discard(segment)  # A retry of the stage must ask again.
            segment.content.set_exception(error)
        finally:
            with self._lock:
                self._in_flight -= size
                self._lock.notify_all()

    def _keep(self, segment: Segment, content: bytes) -> bytes | int:
        with self._lock:
            if len(content) <= self._memory_left:
                self._memory_left -= len(content)
                self._kept.append(segment)
                return content
            self._disk_left -= len(content)
            if self._disk_left < 0:
                return content
            offset, self._disk_used = self._disk_used, self._disk_used + len(content)
        with contextlib.suppress(OSError):
            with self._lock:
                file = self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            if os.pwrite(file.fileno(), content, offset) == len(content):
                self._kept.append(segment)
                return offset
        self._disk_left = 0  # The disk is full, or cannot be written.
        return content

    def _slice(self, segment: Segment, start: int, end: int) -> Content:
        content, skipped = segment.content.result(), start - segment.start
        if isinstance(content, bytes):
            return memoryview(content)[skipped : skipped + end - start]
        file = self._file
        assert file is not None
        return os.pread(file.fileno(), end - start, content + skipped)
