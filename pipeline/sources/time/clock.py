"""Compute instants, buckets and windows. An instant counts microseconds from 1970 in UTC."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import partial
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.selection import Time, duration
from pipeline.errors import ConfigError
from pipeline.kde.compiled.arrays import Flags, Ints
from pipeline.kde.compiled.jit import jit
from pipeline.sources.time import zones
from pipeline.sources.time.written_times import Spelling, read_times
from pipeline.sources.time.zones import DAY, EARLIEST, EPOCH, HOUR, LATEST, TICK, moment_of

UNREADABLE = -(1 << 63)  # In place of the instant of a text that is not a time.

_UNEVEN = -(1 << 63)  # In place of the value of an hour within which it changes.
_ANY_SPELLING = Spelling()


def instant_of(moment: date, zone: str) -> int:
    """Return the instant of a date or time. One that a clock change repeats is its first."""
    moment = datetime.fromisoformat(moment.isoformat())  # Plain, whatever library it came from.
    return ((moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(zone))) - EPOCH) // TICK


@jit()
def _hours_spanned(ticks: Ints) -> tuple[int, int]:
    low = high = ticks[0]
    for i in range(len(ticks)):
        low, high = min(low, ticks[i]), max(high, ticks[i])
    return low // HOUR, high // HOUR


@jit()
def _look_up(ticks: Ints, start: int, by_hour: Ints) -> Ints:
    values = np.empty(len(ticks), np.int64)
    for i in range(len(ticks)):
        values[i] = by_hour[np.uint64(ticks[i] - start) // np.uint64(HOUR)]
    return values


def _hourly(function: Callable[[Ints], Ints], ticks: Ints) -> Ints:
    """Apply a slow function of time once per hour, wherever an hour's two ends agree."""
    first, last = _hours_spanned(ticks) if len(ticks) else (0, 1)
    if last - first > len(ticks) // 4 or first * HOUR < EARLIEST or last * HOUR > LATEST:
        return function(ticks)
    starts = np.arange(first, last + 1) * HOUR
    at_start, at_end = np.split(function(np.append(starts, starts + HOUR - 1)), 2)
    values = _look_up(ticks, starts[0], np.where(at_start == at_end, at_start, _UNEVEN))
    if (at_start != at_end).any():
        uneven = np.flatnonzero(values == _UNEVEN)
        values[uneven] = function(ticks[uneven])
    return values


def instants(column: pa.Array, zone: str, spelling: Spelling = _ANY_SPELLING) -> pa.Array:
    """Return the instants of timestamps, dates or text. Those that name no zone are in `zone`.

    A missing time is null, and text that is no time gives `UNREADABLE`.
    """
    if pa.types.is_dictionary(column.type):
        return instants(column.dictionary, zone, spelling).take(column.indices)
    if not (pa.types.is_temporal(column.type) or pa.types.is_null(column.type)):
        return _written_instants(column.cast(pa.string()), zone, spelling)
    column_zone = getattr(column.type, "tz", None)
    ticks = column.cast(pa.timestamp("us", column_zone), safe=False).cast(pa.int64())
    if column_zone is not None or zone == "UTC":
        return ticks
    shifts = _hourly(partial(zones.shifts_to_utc, zone), without_nulls(ticks))
    return pc.add(ticks, pa.array(shifts))


def without_nulls(ticks: pa.Array) -> Ints:
    """Fill nulls with the earliest time, so that the span of the times stays short."""
    return np.asarray(ticks.fill_null(pc.min(ticks).as_py() or 0) if ticks.null_count else ticks)


def _written_instants(text: pa.Array, zone: str, spelling: Spelling) -> pa.Array:
    # Arrow reads plain ISO 8601 to the same values, many times as fast.
    for kind in () if spelling.format else (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with contextlib.suppress(pa.ArrowInvalid):
            text[:16].cast(kind)  # A failure costs as much as the whole column's parsing.
            return instants(text.cast(kind), zone)
    distinct = text.dictionary_encode()
    times = read_times(distinct.dictionary, spelling)
    ticks, local = np.where(times.readable, times.ticks, UNREADABLE), times.readable & ~times.in_utc
    ticks[local] += _hourly(partial(zones.shifts_to_utc, zone), ticks[local])
    return pa.array(ticks, mask=times.missing).take(distinct.indices)


def has_a_bucket(times: Ints) -> Flags:
    """Return which instants lie in the years 1 to 9999, in some zone."""
    return (times >= EARLIEST - 2 * DAY) & (times <= LATEST + 2 * DAY)


def bucket_starts(times: Ints, bucket: str, zone: str) -> tuple[Ints, Ints]:
    """Return the distinct starts of the times' buckets, and each time's index among them.

    An hour that repeats is two buckets, and a week starts on Monday.
    """
    # Placeholders such as 9999-12-31 23:59:59 must not end up in a year that no reader can show.
    last = LATEST + DAY - 1 - max(zones.offset_at(LATEST, zone), 0)
    shifts = partial(zones.shifts_from_utc, zone)

    def hour_or_day(ticks: Ints) -> Ints:
        ticks = ticks.clip(EARLIEST + DAY, last)
        local = ticks if zone == "UTC" else ticks + _hourly(shifts, ticks)
        return ticks - local % HOUR if bucket == "hour" else local // DAY

    encoded = pa.array(_hourly(hour_or_day, times)).dictionary_encode()
    distinct, codes = encoded.dictionary.to_numpy(), encoded.indices.to_numpy().astype(np.int64)
    if bucket == "hour":
        return distinct, codes
    days = distinct - (distinct + 3) % 7 if bucket == "week" else distinct
    unit = {"month": "datetime64[M]", "year": "datetime64[Y]"}.get(bucket, "datetime64[D]")
    midnights = pa.array(days.astype("datetime64[D]").astype(unit).astype("datetime64[us]"))
    return instants(midnights, zone).to_numpy().clip(EARLIEST), codes


@dataclass(frozen=True)
class Window:
    start: int
    end: int  # The as-of time, which is outside.

    @classmethod
    def of(cls, time: Time | None, as_of: date | str | None) -> "Window | None":
        """Return the job's window, if any. Days go by the calendar, so may have 23 or 25 hours."""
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
        if not EARLIEST < end < LATEST:
            raise ConfigError(f"The as-of time {as_of} is too near the end of the calendar.")
        if time.bucket:
            end = int(bucket_starts(np.array([end]), time.bucket, zone)[0][0])
        if unit in ("minute", "hour"):
            return cls(end - count * (HOUR // 60 if unit == "minute" else HOUR), end)
        wall = moment_of(end, zone).replace(tzinfo=None, fold=0)
        if time.bucket not in (None, "hour"):  # A day whose midnight was skipped starts at 01:00.
            wall = wall.replace(hour=0, minute=0)
        try:
            return cls(instant_of(wall - relativedelta(**{f"{unit}s": count}), zone), end)
        except (ValueError, OverflowError):
            return cls(EARLIEST, end)

    def describe(self, zone: str) -> dict[str, str]:
        start, end = (moment_of(instant, zone).isoformat() for instant in (self.start, self.end))
        return {"start": start, "as_of": end}
