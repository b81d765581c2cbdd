"""Instants, buckets and windows. An instant is a count of microseconds from 1970 in UTC."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import partial
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.selection import Time, duration
from pipeline.errors import ConfigError
from pipeline.kde.arrays import Ints
from pipeline.kde.jit import jit
from pipeline.sources.written_times import parse_moment, split_off_clock

_EPOCH, _TICK = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_HOUR, _DAY = 3_600_000_000, 86_400_000_000
_EARLIEST, _LATEST = -719_100 * _DAY, 2_932_890 * _DAY  # Within Python's years 1 to 9999.
_UNEVEN = -(1 << 63)


def instant_of(moment: date, zone: str) -> int:
    """A time that a clock change repeats is its first occurrence."""
    moment = datetime.fromisoformat(moment.isoformat())  # Plain, whatever library it came from.
    return ((moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(zone))) - _EPOCH) // _TICK


def moment_of(instant: int, zone: str) -> datetime:
    return (_EPOCH + min(max(instant, _EARLIEST), _LATEST) * _TICK).astimezone(ZoneInfo(zone))


@jit()
def _hours_spanned(ticks: Ints) -> tuple[int, int]:
    low = high = ticks[0]
    for i in range(len(ticks)):
        low, high = min(low, ticks[i]), max(high, ticks[i])
    return low // _HOUR, high // _HOUR


@jit()
def _look_up(ticks: Ints, start: int, by_hour: Ints) -> Ints:
    found = np.empty(len(ticks), np.int64)
    for i in range(len(ticks)):
        found[i] = by_hour[np.uint64(ticks[i] - start) // np.uint64(_HOUR)]
    return found


def _hourly(function: Callable[[Ints], Ints], ticks: Ints) -> Ints:
    """Looking up a zone is slow. So where an hour starts and ends with one value, all of it has."""
    first, last = _hours_spanned(ticks) if len(ticks) else (0, 1)
    if last - first > len(ticks) // 4:
        return function(ticks)
    starts = np.arange(first, last + 1) * _HOUR
    at_start, at_end = np.split(function(np.append(starts, starts + _HOUR - 1)), 2)
    found = _look_up(ticks, starts[0], np.where(at_start == at_end, at_start, _UNEVEN))
    if (at_start != at_end).any():
        uneven = np.flatnonzero(found == _UNEVEN)
        found[uneven] = function(ticks[uneven])
    return found


def _shift_to_utc(zone: str, wall: Ints) -> Ints:
    times = pa.array(wall, pa.timestamp("us"))
    zoned = pc.assume_timezone(times, zone, ambiguous="earliest", nonexistent="latest")
    return np.asarray(zoned.cast(pa.int64()).to_numpy() - wall)


def _shift_from_utc(zone: str, times: Ints) -> Ints:
    wall = pc.local_timestamp(pa.array(times, pa.timestamp("us", zone)))
    return np.asarray(wall.cast(pa.int64()).to_numpy() - times)


def instants(column: pa.Array, zone: str, day_first: bool | None = None) -> pa.Array:
    """Of timestamps, dates or text. Those that name no zone are in `zone`."""
    if pa.types.is_dictionary(column.type):
        return instants(column.dictionary, zone, day_first).take(column.indices)
    if not (pa.types.is_temporal(column.type) or pa.types.is_null(column.type)):
        column = column.cast(pa.string())
        for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
            try:
                column[:16].cast(kind)  # A failure costs as much as the whole column's parsing.
                return instants(column.cast(kind), zone)
            except pa.ArrowInvalid:
                pass
        distinct = column.dictionary_encode()
        return _written_instants(distinct.dictionary, zone, day_first).take(distinct.indices)
    own_zone = getattr(column.type, "tz", None)
    ticks = column.cast(pa.timestamp("us", own_zone), safe=False).cast(pa.int64())
    if own_zone is not None or zone == "UTC":
        return ticks
    shifts = _hourly(partial(_shift_to_utc, zone), without_nulls(ticks))
    return pc.add(ticks, pa.array(shifts))


def without_nulls(ticks: pa.Array) -> Ints:
    """A null takes another row's time, so that the span stays short."""
    return np.asarray(ticks.fill_null(pc.min(ticks).as_py() or 0) if ticks.null_count else ticks)


def _written_instants(text: pa.Array, zone: str, day_first: bool | None) -> pa.Array:
    """The parser takes tens of microseconds, so it sees each day once, and no plain time of day."""
    if (split := split_off_clock(text)) is None:
        moments = (parse_moment(own, day_first) for own in text.to_pylist())
        return pa.array([instant_of(own, zone) for own in moments], pa.int64())
    days, into_day = split[0].dictionary_encode(), split[1]
    starts = [
        instant_of(parse_moment(day, day_first), "UTC") for day in days.dictionary.to_pylist()
    ]
    return instants(pa.array(np.take(starts, days.indices) + into_day, pa.timestamp("us")), zone)


def bucket_starts(times: Ints, bucket: str, zone: str) -> tuple[Ints, Ints]:
    """The distinct starts, and which each time has. An hour that repeats is two buckets, and a
    week starts on Monday."""

    def coarse(own: Ints) -> Ints:
        local = own if zone == "UTC" else own + _hourly(partial(_shift_from_utc, zone), own)
        return own - local % _HOUR if bucket == "hour" else local // _DAY

    encoded = pa.array(_hourly(coarse, times)).dictionary_encode()
    distinct, codes = encoded.dictionary.to_numpy(), encoded.indices.to_numpy().astype(np.int64)
    if bucket == "hour":
        return distinct, codes
    days = distinct - (distinct + 3) % 7 if bucket == "week" else distinct
    days = days.astype("datetime64[D]").astype(
        "datetime64[M]" if bucket == "month" else "datetime64[D]"
    )
    midnights = pa.array(days.astype("datetime64[us]"))
    return instants(midnights, zone).to_numpy(), codes


@dataclass(frozen=True)
class Window:
    start: int
    end: int  # The as-of time, which is outside.

    @classmethod
    def of(cls, time: Time | None, as_of: date | str | None) -> "Window | None":
        """Days and longer go by the calendar, so a day may have 23 or 25 hours."""
        from dateutil.relativedelta import relativedelta

        if isinstance(as_of, str):
            try:
                as_of = datetime.fromisoformat(as_of.strip())
            except ValueError:
                raise ConfigError(
                    f"The as-of time {as_of!r} is not like 2026-12-25 or 2026-12-25T08:30:00Z."
                ) from None
        if time is None or time.window is None:
            return None
        zone, (count, unit) = time.timezone, duration(time.window)
        end = instant_of(as_of or datetime.now(UTC), zone)
        if time.bucket:
            end = int(bucket_starts(np.array([end]), time.bucket, zone)[0][0])
        if unit in ("minute", "hour"):
            return cls(end - count * (_HOUR // 60 if unit == "minute" else _HOUR), end)
        wall = moment_of(end, zone).replace(tzinfo=None, fold=0)
        if time.bucket not in (None, "hour"):  # A day whose midnight was skipped starts at 01:00.
            wall = wall.replace(hour=0, minute=0)
        try:
            return cls(instant_of(wall - relativedelta(**{f"{unit}s": count}), zone), end)
        except (ValueError, OverflowError):
            return cls(_EARLIEST, end)

    def describe(self, zone: str) -> dict[str, str]:
        start, end = (moment_of(instant, zone).isoformat() for instant in (self.start, self.end))
        return {"start": start, "as_of": end}
