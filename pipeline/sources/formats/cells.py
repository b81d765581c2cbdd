"""What the text in a CSV column means. A whole file is seen before any of it is converted."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import DataError
from pipeline.sources.clock import shows_day_first

# Only among numbers: as a key, NA is Namibia.
_MISSING = r"(?i)^(na|n/a|#n/a|nan|null|none|\\N|-|\.\.?)$"
_WHOLE = r"([1-9]\d{0,2}([GROUP '\x{a0}\x{202f}]\d{3})+|\d+)"
_NUMBER = r"(?i)^[-+\x{2212}]?((" + _WHOLE + r"([MARK]\d*)?|[MARK]\d+)(e[-+]?\d+)?|inf|infinity)$"
_PATTERNS = {
    mark: _NUMBER.replace("GROUP", group).replace("MARK", mark) for mark, group in (".,", ",.")
}


def tidy(column: pa.Array) -> pa.Array:
    """Without the spaces round it, and null where that leaves nothing."""
    text = pc.utf8_trim_whitespace(column.cast(pa.string()))
    return pc.if_else(empty, None, text) if (empty := pc.equal(text, "")).true_count else text


def _plain_numbers(text: pa.Array) -> pa.Array | None:
    with contextlib.suppress(pa.ArrowInvalid):
        text[:16].cast(pa.float64())  # A failure costs as much as the whole column's parsing.
        return text.cast(pa.float64())
    return None


def _misfits(text: pa.Array, mark: str) -> pa.Array:
    fits = pc.or_(*(pc.match_substring_regex(text, p) for p in (_PATTERNS[mark], _MISSING)))
    return pc.invert(fits).fill_null(False)


@dataclass
class Evidence:
    """By decimal mark: how many values do not fit it, and the first of them with its row."""

    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_PATTERNS, 0))
    misfits: dict[str, tuple[int, str]] = field(default_factory=dict)
    with_comma: str | None = None
    whole: bool = True  # Integers, written as they would be printed: 7, but not 007.
    padded: bool = False
    empty: bool = True
    day_first: bool | None = None

    def seen(self, text: pa.Array, first_row: int) -> Self:
        self.empty &= text.null_count == len(text)
        plain = _plain_numbers(text) is not None
        for mark in _PATTERNS:
            # Once plain numbers have ruled out the comma, more of them prove nothing.
            if plain and (mark == "." or mark in self.misfits):
                self.counts[mark] += len(text) * (mark == ",")
            elif (row := pc.index(odd := _misfits(text, mark), True).as_py()) >= 0:
                self.misfits.setdefault(mark, (first_row + row, text[row].as_py()))
                self.counts[mark] += odd.true_count
        if not plain and (row := pc.index(pc.match_substring(text, ","), True).as_py()) >= 0:
            self.with_comma = self.with_comma or text[row].as_py()
        if self.whole:
            self.whole = pc.all(
                pc.match_substring_regex(text, r"^(0|-?[1-9]\d{0,17})$"), min_count=0
            ).as_py()
        if not self.whole and not self.padded:  # A code, or an id too long for a float.
            self.padded = bool(pc.any(pc.match_substring_regex(text, r"^(\+|0\d|\d{16})")).as_py())
        if not plain and self.day_first is None:
            dates = text.filter(pc.match_substring_regex(text, r"^\d\d?[-/.]\d\d?[-/.]\d\d"))
            shown = map(shows_day_first, pc.utf8_slice_codeunits(dates, 0, 8).unique().to_pylist())
            self.day_first = next((order for order in shown if order is not None), None)
        return self

    def fits(self, mark: str) -> bool:
        return mark not in self.misfits

    def type_with(self, mark: str) -> pa.DataType:
        """For a column that the config does not call a number."""
        if self.empty or self.whole:
            return pa.null() if self.empty else pa.int64()
        numeric = self.fits(mark) and self.counts != dict.fromkeys(_PATTERNS, 0) and not self.padded
        return pa.float64() if numeric else pa.string()


def decimal_mark(numbers: Mapping[str, Evidence], path: str) -> str:
    """The one that more of the file's numbers fit."""
    point, comma = (sum(own.counts[mark] for own in numbers.values()) for mark in ".,")
    for name, own in numbers.items():
        if point == comma and own.with_comma and own.with_comma != own.misfits.get(".", (0, ""))[1]:
            raise DataError(
                f"{path}: in column {name!r}, the comma of {own.with_comma!r} could mark decimals "
                'or thousands. Set input.csv.decimal to "," or ".".'
            )
    return "," if comma < point else "."


def converted(text: pa.Array, kind: pa.DataType, mark: str) -> pa.Array:
    """Text that is no number becomes infinite, and so an invalid row."""
    if kind != pa.float64():
        return pa.nulls(len(text)) if kind == pa.null() else text.cast(kind)
    if mark == "." and (plain := _plain_numbers(text)) is not None:
        return plain
    digits = pc.if_else(pc.match_substring_regex(text, _PATTERNS[mark]), text, None)
    digits = pc.replace_substring_regex(
        digits, rf"[{'.' if mark == ',' else ','} '\x{{a0}}\x{{202f}}]", ""
    )
    digits = pc.replace_substring(pc.replace_substring(digits, ",", "."), "\u2212", "-")
    return pc.if_else(_misfits(text, mark), np.inf, digits.cast(pa.float64()))
