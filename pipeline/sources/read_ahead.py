"""Ask an object store for the bytes of the next files and row groups, while these are read."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from pipeline.sources.tables.files import DataFile
from pipeline.storage.spool import Segment

Item = TypeVar("Item")
ByteRange = tuple[int, int]
FileRange = tuple[DataFile, ByteRange]

# Each task keeps about this much on its way, beyond what it is reading.
_BYTES_AHEAD, _RANGES_AHEAD = 1 << 24, 64
# Ranges are joined into one request across holes up to this size, as Arrow joins them.
_WIDEST_HOLE, LONGEST_REQUEST = 1 << 13, 1 << 25


def read_ahead(
    items: Iterable[Item], ranges_of: Callable[[Item], Iterable[FileRange]]
) -> Iterator[Item]:
    """Yield each item, once the first ranges of it and of the next few have been requested."""
    waiting: deque[tuple[Item, list[Segment], int]] = deque()
    size_ahead = ranges_ahead = 0
    for item in items:
        segments, size = list[Segment](), 0
        for file, (start, end) in ranges_of(item):
            assert file.spool is not None
            segments += file.spool.request(file, start, end)
            if (size := size + end - start) > _BYTES_AHEAD or len(segments) > _RANGES_AHEAD:
                break
        if waiting:
            size_ahead, ranges_ahead = size_ahead + size, ranges_ahead + len(segments)
        waiting.append((item, segments, size))
        while waiting and (
            size_ahead > _BYTES_AHEAD or ranges_ahead > _RANGES_AHEAD or not waiting[0][1]
        ):
            yield waiting[0][0]  # Its segments are held until it has been read.
            waiting.popleft()
            if waiting:
                size_ahead -= waiting[0][2]
                ranges_ahead -= len(waiting[0][1])
    while waiting:
        yield waiting[0][0]
        waiting.popleft()


def coalesced(ranges: Iterable[ByteRange]) -> list[ByteRange]:
    """Return the requests that cover these ranges. One too long to hold is left to be streamed."""
    requests: list[ByteRange] = []
    for start, end in sorted(ranges):
        first, last = requests[-1] if requests else (0, -LONGEST_REQUEST)
        if start - last <= _WIDEST_HOLE and end - first <= LONGEST_REQUEST:
            requests[-1] = first, max(last, end)
        elif 0 < end - start <= LONGEST_REQUEST:
            requests.append((start, end))
    return requests
