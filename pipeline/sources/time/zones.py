"""Convert between instants and the clocks of a time zone. Both count microseconds from 1970.

The rules come from Python's `zoneinfo`. Arrow's own functions need the system's zone files, and
apply no summer time after 2037.
"""

import bisect
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np

from pipeline.kde.compiled.arrays import Ints

EPOCH, TICK = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
SECOND = 1_000_000
HOUR, DAY = 3600 * SECOND, 86_400 * SECOND
# The instants that Python can show in any zone: its years 1 to 9999, less a day at each end.
EARLIEST, LATEST = -719_161 * DAY, 2_932_896 * DAY

_INTERVAL = 64 * DAY  # A zone's rules are looked up for this long at a time.


def moment_of(instant: int, zone: str) -> datetime:
    """Return the instant as the zone's clocks show it."""
    return (EPOCH + min(max(instant, EARLIEST), LATEST) * TICK).astimezone(ZoneInfo(zone))


def offset_at(instant: int, zone: str) -> int:
    """Return how far the zone's clocks are ahead of UTC."""
    return (moment_of(instant, zone).utcoffset() or timedelta()) // TICK


@lru_cache(4096)
def _offsets_in(interval: int, zone: str) -> list[tuple[int, int]]:
    """Return each offset that holds in the interval, after the instant from which it does."""
    start = interval * _INTERVAL
    periods = [(start, offset_at(start, zone))]
    for day in range(start, start + _INTERVAL, DAY):
        if (offset := offset_at(day + DAY, zone)) != periods[-1][1]:
            seconds = range(day, day + DAY + 1, SECOND)
            change = bisect.bisect_left(seconds, True, key=lambda t: offset_at(t, zone) == offset)
            periods.append((seconds[change], offset))
    return periods


def _offsets_near(times: Ints, zone: str) -> tuple[Ints, Ints]:
    """Return the ascending starts, and the offsets, of the periods that these times may lie in."""
    intervals = np.unique(np.append(times, 0).clip(EARLIEST, LATEST) // _INTERVAL)
    intervals = np.unique(intervals[:, None] + [-1, 0, 1]).tolist()
    starts, offsets = np.array([p for s in intervals for p in _offsets_in(s, zone)]).T
    starts[0] = np.iinfo(np.int64).min
    return starts, offsets


def shifts_from_utc(zone: str, instants: Ints) -> Ints:
    """Return what must be added to each instant to give the time on the zone's clocks."""
    starts, offsets = _offsets_near(instants, zone)
    return offsets[starts.searchsorted(instants, "right") - 1]


def shifts_to_utc(zone: str, clock_times: Ints) -> Ints:
    """Return what must be added to each time on the zone's clocks to give its instant.

    A time that a clock change repeats is its first occurrence, and one that it skips is the change.
    """
    starts, offsets = _offsets_near(clock_times, zone)
    period = (starts[1:] + offsets[:-1]).searchsorted(clock_times, "right")
    return np.maximum(clock_times - offsets[period], starts[period]) - clock_times
