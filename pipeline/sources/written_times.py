"""Dates and times as people write them."""

import re
import warnings
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import DataError
from pipeline.kde.arrays import Ints

_TWO_FIELDS_FIRST = re.compile(r"\s*(\d{1,2})([-/.])(\d{1,2})[-/.]\d{2}")
_DAY_AND_CLOCK = (
    r"(?i)^(?P<day>\d+[-/. ]\w+[-/. ]\d+|[a-z]+ \d+,? \d+)(?:(?:,? |T)(?P<hour>[01]?\d|2[0-3])"
    r":(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:\.\d{1,6})?))? ?(?P<half>[ap]m)?)?$"
)


def shows_day_first(text: str) -> bool | None:
    """What a date such as 25/12/2026 proves about the order of its fields, if anything."""
    match = _TWO_FIELDS_FIRST.match(text)
    if match and (int(match[1]) > 12 or int(match[3]) > 12 or match[2] == "."):
        return int(match[3]) <= 12
    return None


def parse_moment(text: str, day_first: bool | None) -> datetime:
    from dateutil import parser

    if match := _TWO_FIELDS_FIRST.match(text):
        shown = shows_day_first(text)
        if day_first is None and shown is None and int(match[1]) != int(match[3]):
            raise DataError(
                f"{text!r} could have its day or its month first. Set input.time.day_first."
            )
        if day_first is not None and int(match[3 if day_first else 1]) > 12:
            raise DataError(f"{text!r} has its day and month in the other order than expected.")
        day_first = shown if day_first is None else day_first
    try:
        with warnings.catch_warnings(action="error"):  # Such as for a zone that it would ignore.
            moment = parser.parse(
                text, default=datetime(1, 1, 1), dayfirst=bool(match and day_first)
            )
    except (ValueError, OverflowError, Warning):
        moment = datetime.min
    if moment.year == 1:
        raise DataError(f"{text!r} is not a date or a time. Write it as 2026-12-25T08:30:00Z.")
    return moment


def split_off_clock(text: pa.Array) -> tuple[pa.Array, Ints] | None:
    """The days, and the microseconds into them; None unless all are written so, with no zone."""
    parts = pc.extract_regex(text, _DAY_AND_CLOCK)
    if parts.null_count or not len(text):
        return None
    day, *clock, half = parts.flatten()
    hour, minute, second = (
        pc.ascii_lpad(own, 1, "0").cast(pa.float64()).to_numpy() for own in clock
    )
    halved = np.asarray(pc.not_equal(half, ""))
    if (hour[halved] > 12).any():
        return None
    late = np.asarray(pc.equal(pc.ascii_lower(half), "pm"))
    hour = np.where(halved, hour % 12 + 12 * late, hour)
    return day, np.rint(((hour * 60 + minute) * 60 + second) * 1e6).astype(np.int64)
