"""Read times from text, by a short list of unambiguous spellings or by the user's format."""

import re
from datetime import date
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.database import connect
from pipeline.errors import DataError
from pipeline.kde.compiled.arrays import Flags, Ints
from pipeline.sources.readers.csv_cells import MISSING, tidy
from pipeline.sources.time.zones import DAY, EPOCH, SECOND

_DAYS = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",  # 2026-03-01
    r"[12]\d{7}|99991231",  # 20260301
    r"\d\d?[-/.]\d\d?[-/.]\d{4}",  # 01/03/2026, where the order is known
    r"\d\d?(?:st|nd|rd|th)?[-/. ]*[a-z]{3,9}[-/., ]*\d{4}",  # 1 Mar 2026, 01-MAR-2026
    r"[a-z]{3,9}\.? +\d\d?(?:st|nd|rd|th)?(?:,? \d{4})?",  # March 1, 2026
    r"\d{4}[-/ ][a-z]{3,9}[-/ ]\d\d?",  # 2026-Mar-01
)
_MOMENT = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
    rf"(?P<day>{'|'.join(_DAYS)})"
    r"(?:(?:,? +|[T_:])(?P<hour>[01]?\d|2[0-3])"
    r"(?::?(?P<minute>[0-5]\d)(?::?(?P<second>[0-5]\d(?:[.,]\d+)?))?)?"
    r"[ \x{202f}]?(?P<half>[ap]m)?"
    r" *(?P<utc>z|utc|gmt)?"
    r"(?:(?P<sign>[-+])(?P<zone_hour>[01]?\d):?(?P<zone_minute>[0-5]\d)?(?: \(.*\)| utc)?)?"
    r"(?P<year> \d{4})?)?$"  # As `date` and `ctime` put it.
)
# Spellings that are first rewritten as another: a month alone, and a time with no separators.
_REWRITTEN = {r"^(\d{4}-\d\d)$": r"\1-01", r"^((?:19|20)\d{6})(\d{6})$": r"\1T\2"}
_MISSING_DATE = MISSING + r"|^(nat|0000-00-00( 00:00:00)?|)$"
# These are surely times, but the century, the order or the unit would be a guess.
_AMBIGUOUS = (
    r"(?i)^((\d\d?[-/. ](\d\d?|[a-z]{3,9})|[a-z]{3,9} \d\d?,?)[-/. ]\d\d($|[ ,T])"
    r"|(\d{6}|\d{9,}(\.\d*)?)$)"
)
_YEAR_LAST = r"^(?P<first>\d\d?)[-/.](?P<second>\d\d?)[-/.]\d{4}"
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    name[:letters]: number
    for number, name in enumerate(_MONTH_NAMES.split(), start=1)
    for letters in (3, 4, len(name))
}


class Spelling(NamedTuple):
    """A spelling is what the config or the whole file says of how times are written."""

    day_first: bool | None = None
    format: str | None = None


class WrittenTimes(NamedTuple):
    ticks: Ints  # Microseconds from 1970.
    in_utc: Flags  # Where the text names its zone. The others are times on a local clock.
    readable: Flags
    missing: Flags


def read_times(text: pa.Array, spelling: Spelling) -> WrittenTimes:
    """Read each text. One that could mean several times raises `DataError`."""
    text = tidy(text).fill_null("")
    missing = np.asarray(pc.match_substring_regex(text, _MISSING_DATE))
    if spelling.format:
        return WrittenTimes(*_by_format(text, spelling.format), missing)
    ticks, in_utc, readable = _by_known_spellings(text, spelling.day_first)
    unread = text.filter(~readable)
    if len(ambiguous := unread.filter(pc.match_substring_regex(unread, _AMBIGUOUS))):
        raise DataError(
            f"{ambiguous[0].as_py()!r} is not a time that can be read without a guess at its "
            'century, its order or its unit. Set input.time.format, such as "%m/%d/%y", or write '
            "it as 2026-12-25T08:30:00Z. For a count from 1970, use input.derive: epoch_ms(...) "
            "for milliseconds, or to_timestamp(...) for seconds."
        )
    return WrittenTimes(ticks, in_utc, readable, missing)


def _by_format(text: pa.Array, time_format: str) -> tuple[Ints, Flags, Flags]:
    from duckdb import ConstantExpression

    with connect() as connection:
        parse = f"epoch_us(try_strptime(text, {ConstantExpression(time_format)}))"
        column = connection.from_arrow(pa.table({"text": text})).project(parse).to_arrow_table()[0]
    ticks = column.fill_null(0).to_numpy()
    # DuckDB's %Y would take the year 26 for what it says, and it has words for infinity.
    readable = np.asarray(column.is_valid()) & (ticks > -683_000 * DAY)
    readable &= np.asarray(pc.match_substring_regex(text, r"\d"))
    return ticks, np.full(len(text), "%z" in time_format), readable


def _by_known_spellings(text: pa.Array, day_first: bool | None) -> tuple[Ints, Flags, Flags]:
    for pattern, replacement in _REWRITTEN.items():
        text = pc.replace_substring_regex(text, pattern, replacement)
    matches = pc.extract_regex(text, _MOMENT)
    fields = zip(matches.type, matches.flatten(), strict=True)
    captured = {field.name: column.fill_null("") for field, column in fields}

    def number(name: str) -> np.ndarray:
        digits = pc.replace_substring(pc.ascii_lpad(captured[name], 1, "0"), ",", ".")
        return digits.cast(pa.float64()).to_numpy()

    def equals(name: str, value: str) -> Flags:
        return np.asarray(pc.equal(pc.ascii_lower(captured[name]), value))

    # Days repeat, so each is read only once.
    days = pc.binary_join_element_wise(captured["day"], captured["year"], "").dictionary_encode()
    dates = [_read_day(day, day_first) for day in days.dictionary.to_pylist()]
    day_numbers = np.array([(day - EPOCH.date()).days if day else 0 for day in dates], np.int64)
    readable = np.array([day is not None for day in dates], bool)[days.indices]

    hour, twelve_hours = number("hour"), ~equals("half", "")
    readable &= ~twelve_hours | (hour <= 12)
    readable &= ~equals("minute", "") | equals("sign", "")  # 12-05 may well be five past twelve.
    hour = np.where(twelve_hours, hour % 12 + 12 * equals("half", "pm"), hour)
    sign = np.where(equals("sign", "-"), -1, 1)
    ahead = (60 * number("zone_hour") + number("zone_minute")) * sign
    seconds = 60 * (60 * hour + number("minute") - ahead) + number("second")
    ticks = day_numbers[days.indices] * DAY + np.floor(seconds * SECOND + 0.01).astype(np.int64)
    return ticks, ~(equals("utc", "") & equals("sign", "")), readable


def _read_day(text: str, day_first: bool | None) -> date | None:
    """Return the date that one of `_DAYS` stands for, or None if there is no such date."""
    numbers = re.findall(r"\d+", text)
    try:
        if name := re.search(r"[a-z]{3,}", re.sub(r"(?<=\d)(st|nd|rd|th)", "", text.lower())):
            day, year = sorted(numbers, key=len)
            return date(int(year), _MONTHS[name[0]], int(day))
        if len(numbers) == 1:
            return date.fromisoformat(text)
        first, second, third = map(int, numbers)
        if len(numbers[0]) == 4:
            return date(first, second, third)
        if min(first, second) not in range(1, 13) or max(first, second) > 31:
            return None
        if _has_day_first(text, first, second, day_first):
            return date(third, second, first)
        return date(third, first, second)
    except DataError:
        raise
    except (ValueError, KeyError):
        return None


def _has_day_first(text: str, first: int, second: int, known: bool | None) -> bool:
    shown = first > 12 if max(first, second) > 12 else None
    if None not in (shown, known) and shown != known:
        raise DataError(
            f"{text!r} has its day and month in the other order than input.time.day_first, or "
            "the file's other dates, say. Write all dates alike."
        )
    # Nobody writes the month first with dots.
    for order in (shown, known, True if first == second or "." in text else None):
        if order is not None:
            return order
    raise DataError(f"{text!r} could have its day or its month first. Set input.time.day_first.")


def shows_day_first(text: pa.Array) -> bool | None:
    """Return what a date such as 25/12/2026 among these proves about the order, if any does."""
    fields = pc.extract_regex(tidy(text), _YEAR_LAST).drop_null().flatten()
    first, second = (field.cast(pa.int64()).to_numpy() for field in fields)
    low, high = np.minimum(first, second), np.maximum(first, second)
    telling = (low >= 1) & (low <= 12) & (high > 12) & (high <= 31)
    return bool((first > second)[telling][0]) if telling.any() else None
