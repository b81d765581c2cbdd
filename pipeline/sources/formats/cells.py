"""What the text in a CSV column means, which only the whole file can settle."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pipeline.errors import DataError
from pipeline.kde.arrays import Flags
from pipeline.sources.written_times import shows_day_first

# Only among numbers: as a key, NA is Namibia.
_MISSING = r"(?i)^(na|n/a|#n/a|nan|null|none|\\N|-|\.\.?)$"
_WHOLE = r"([1-9]\d{0,2}([GROUP '\x{a0}\x{202f}]\d{3})+|\d+)"
_NUMBER = r"(?i)^[-+\x{2212}]?((" + _WHOLE + r"([MARK]\d*)?|[MARK]\d+)(e[-+]?\d+)?|inf|infinity)$"
_PATTERNS = {
    mark: _NUMBER.replace("GROUP", group).replace("MARK", mark) for mark, group in (".,", ",.")
}

_matches = pc.match_substring_regex


def tidy(column: pa.Array) -> pa.Array:
    """Without the spaces round it, and null where that leaves nothing."""
    text = pc.utf8_trim_whitespace(column)
    return pc.if_else(empty, None, text) if (empty := pc.equal(text, "")).true_count else text


def _bytes_of(text: pa.Array) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    """Where each cell starts, and all cells end to end. Work on these is ten times as fast as a
    search in each cell."""
    _, offsets, content = text.buffers()
    starts = np.frombuffer(offsets, np.int32)[text.offset :][: len(text) + 1]
    return starts - starts[0], np.frombuffer(content, np.uint8)[starts[0] : starts[-1]]


def _count(text: pa.Array, mark: str) -> int:
    return int(np.count_nonzero(_bytes_of(text)[1] == ord(mark)))


def _is_digit(codes: NDArray[np.uint8]) -> Flags:
    return codes - np.uint8(ord("0")) < 10


def _plain_numbers(text: pa.Array, mark: str) -> pa.Array | None:
    """If every cell is missing, or a number with this mark and no separators."""
    starts, content = _bytes_of(text)
    if not len(content) or (mark == "," and _count(text, ".")):
        return None
    if mark == ",":
        content = content + (content == ord(",")) * np.uint8(ord(".") - ord(","))
    present = _is_digit(content.take(starts[1:] - 1))
    if not present.all():
        present[~present] = ~np.asarray(_matches(text.filter(~present), _MISSING).fill_null(True))
    if text.null_count:
        present &= np.asarray(text.is_valid())
    parts = (np.packbits(present, bitorder="little"), starts, content)
    digits = pa.Array.from_buffers(pa.string(), len(text), list(map(pa.py_buffer, parts)))
    with contextlib.suppress(pa.ArrowInvalid):
        digits[:16].cast(pa.float64())  # A failure costs as much as the whole column's parsing.
        return digits.cast(pa.float64())
    return None


def _has_short_first_field(text: pa.Array) -> bool:
    """As 1/2/2026 has, and 2026-02-01 has not."""
    starts, content = _bytes_of(text)
    firsts = starts[:-1][np.diff(starts) > 2]
    return not (_is_digit(content[firsts + 1]) & _is_digit(content[firsts + 2])).all()


def _misfits(text: pa.Array, mark: str) -> pa.Array:
    fits = pc.or_(*(_matches(text, p) for p in (_PATTERNS[mark], _MISSING)))
    return pc.invert(fits).fill_null(False)


@dataclass
class NumberEvidence:
    """By decimal mark: how many values do not fit it, and the first of them with its row."""

    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_PATTERNS, 0))
    misfits: dict[str, tuple[int, str]] = field(default_factory=dict)
    with_comma: str | None = None
    assumed: set[str] = field(default_factory=set)  # The marks that `seen` has converted by.

    def seen(self, cells: pa.Array, first_row: int) -> pa.Array:
        """The cells as they are best kept: as numbers if they are plain ones, else as text."""
        mark = "," if (commas := _count(cells, ",")) else "."
        if commas and not self.with_comma:
            row = pc.index(pc.match_substring(cells, ","), True).as_py()
            self.with_comma = cells[row].as_py().strip()
        numbers = _plain_numbers(cells, mark)
        if numbers is None and (numbers := _plain_numbers(cells := tidy(cells), mark)) is None:
            for either in _PATTERNS:
                self._judge(cells, either, first_row)
            return cells
        if marked := commas or _count(cells, "."):
            self.assumed.add(mark)
            # Once some numbers have ruled out the other mark, the rest need no closer look.
            if (other := ".,".replace(mark, "")) not in self.misfits:
                self._judge(cells[:64], other, first_row)
            if other in self.misfits:
                self.counts[other] += marked
            else:
                self._judge(cells, other, first_row)
        return numbers

    def _judge(self, text: pa.Array, mark: str, first_row: int) -> None:
        if (row := pc.index(odd := _misfits(text, mark), True).as_py()) >= 0:
            self.misfits.setdefault(mark, (first_row + row, text[row].as_py()))
            self.counts[mark] += odd.true_count


@dataclass
class TypeEvidence:
    """Of a column that the config does not call a number."""

    numbers: NumberEvidence = field(default_factory=NumberEvidence)
    whole: bool = True  # Integers, written as they would be printed: 7, but not 007.
    padded: bool = False  # A code, or an id too long for a float.
    empty: bool = True
    day_first: bool | None = None
    repeats: bool = True  # Then only its distinct values need a look.

    def seen(self, cells: pa.Array, first_row: int) -> pa.Array:
        """The cells as they are best kept."""
        if self.repeats:
            cells = cells.dictionary_encode()
            self.repeats = 2 * len(cells.dictionary) < len(cells)
        text = tidy(getattr(cells, "dictionary", cells))
        self.empty &= text.null_count == len(text)
        self.whole = self.whole and not _matches(text, r"^(0|-?[1-9]\d{0,17})$").false_count
        if not (self.whole or self.padded or len(self.numbers.misfits) == len(_PATTERNS)):
            self.padded = bool(_matches(text, r"^(\+|0\d|\d{16})").true_count)
            self.numbers.seen(text[:64], 0)  # Enough to show that most text is text.
            if len(self.numbers.misfits) < len(_PATTERNS):
                self.numbers.seen(text, 0)
        if self.day_first is None and self.numbers.misfits and _has_short_first_field(text):
            dates = text.filter(_matches(text, r"^\d\d?[-/.]\d\d?[-/.]\d\d"))
            shown = map(shows_day_first, pc.utf8_slice_codeunits(dates, 0, 8).unique().to_pylist())
            self.day_first = next((order for order in shown if order is not None), None)
        return cells

    def type_with(self, mark: str) -> pa.DataType:
        if self.empty or self.whole:
            return pa.null() if self.empty else pa.int64()
        numeric = set(self.numbers.misfits) == set(_PATTERNS) - {mark} and not self.padded
        return pa.float64() if numeric else pa.string()


def decimal_mark(numbers: Mapping[str, NumberEvidence], path: str) -> str:
    """The one that more of the file's numbers fit."""
    point, comma = (sum(own.counts[mark] for own in numbers.values()) for mark in ".,")
    for name, own in numbers.items():
        if point == comma and own.with_comma and own.with_comma != own.misfits.get(".", (0, ""))[1]:
            raise DataError(
                f"{path}: in column {name!r}, the comma of {own.with_comma!r} could mark decimals "
                'or thousands. Set input.csv.decimal to "," or ".".'
            )
    return "," if comma < point else "."


def converted(cells: pa.Array, kind: pa.DataType, mark: str) -> pa.Array:
    """Text that is no number becomes infinite, and so an invalid row."""
    if pa.types.is_dictionary(cells.type):
        distinct = converted(cells.dictionary, kind, mark)
        if kind == pa.string() and not distinct.null_count:
            return pa.DictionaryArray.from_arrays(cells.indices, distinct, safe=False)
        return distinct.take(cells.indices)
    if kind != pa.float64():
        return pa.nulls(len(cells)) if kind == pa.null() else tidy(cells).cast(kind)
    if cells.type == kind:
        return cells
    plain = _plain_numbers(cells, mark)
    if plain is not None or (plain := _plain_numbers(text := tidy(cells), mark)) is not None:
        return plain
    digits = pc.if_else(_matches(text, _PATTERNS[mark]), text, None)
    digits = pc.replace_substring_regex(
        digits, rf"[{'.' if mark == ',' else ','} '\x{{a0}}\x{{202f}}]", ""
    )
    digits = pc.replace_substring(pc.replace_substring(digits, ",", "."), "\u2212", "-")
    return pc.if_else(_misfits(text, mark), np.inf, digits.cast(pa.float64()))
