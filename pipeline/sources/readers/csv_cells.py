"""What the text in a CSV column means, which only the whole file can settle."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pipeline.kde.compiled.arrays import Flags

# Only among numbers: as a key, NA is Namibia.
MISSING = r"(?i)^(na|n/a|#n/a|nan|null|none|\\N|-|\.\.?)$"
_WHOLE = r"([1-9]\d{0,2}([GROUP '\x{a0}\x{202f}]\d{3})+|\d+)"
_NUMBER = r"(?i)^[-+\x{2212}]?((" + _WHOLE + r"([MARK]\d*)?|[MARK]\d+)(e[-+]?\d+)?|inf|infinity)$"
_PATTERNS = {
    mark: _NUMBER.replace("GROUP", group).replace("MARK", mark) for mark, group in (".,", ",.")
}
_TWO_WAYS = r"^[-+\x{2212}]?[1-9]\d{0,2}[.,]\d{3}$"
# No needless zeros, but for whole values: those are all like 2, or all like 2.0.
_PRINTED = tuple(rf"^-?(0|[1-9]\d*)([.,]\d*[1-9]|{whole})$" for whole in ("", "[.,]0"))
_FLOAT_DIGITS = 16  # With the decimal mark.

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
        present[~present] = ~np.asarray(_matches(text.filter(~present), MISSING).fill_null(True))
    if text.null_count:
        present &= np.asarray(text.is_valid())
    parts = (np.packbits(present, bitorder="little"), starts, content)
    digits = pa.Array.from_buffers(pa.string(), len(text), list(map(pa.py_buffer, parts)))
    with contextlib.suppress(pa.ArrowInvalid):
        digits[:16].cast(pa.float64())  # A failure costs as much as the whole column's parsing.
        return digits.cast(pa.float64())
    return None


def _misfits(text: pa.Array, mark: str) -> pa.Array:
    fits = pc.or_(*(_matches(text, p) for p in (_PATTERNS[mark], MISSING)))
    return pc.invert(fits).fill_null(False)


@dataclass
class NumberEvidence:
    """By decimal mark: how many values do not fit it, and the first of them with its row."""

    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_PATTERNS, 0))
    misfits: dict[str, tuple[int, str]] = field(default_factory=dict)
    two_ways: str | None = None  # A value such as 1.200, which both marks read, but not alike.
    assumed: set[str] = field(default_factory=set)  # The marks that `seen` has converted by.

    def seen(self, cells: pa.Array, first_row: int) -> pa.Array:
        """The cells as they are best kept: as numbers if they are plain ones, else as text."""
        mark = "," if (commas := _count(cells, ",")) else "."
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
        text = tidy(text)
        if (row := pc.index(odd := _misfits(text, mark), True).as_py()) >= 0:
            self.misfits.setdefault(mark, (first_row + row, text[row].as_py()))
            self.counts[mark] += odd.true_count
        if not self.two_ways and (row := pc.index(_matches(text, _TWO_WAYS), True).as_py()) >= 0:
            self.two_ways = text[row].as_py()

    @property
    def fits_neither(self) -> bool:
        return len(self.misfits) == len(_PATTERNS)


def marks_shown(columns: Iterable[NumberEvidence]) -> set[str]:
    """Return the decimal marks that columns of numbers prove, by not fitting the other one."""
    return {".,".replace(mark, "") for c in columns if not c.fits_neither for mark in c.misfits}


@dataclass
class TypeEvidence:
    """Of a column that the config does not call a number."""

    numbers: NumberEvidence = field(default_factory=NumberEvidence)
    whole: bool = True  # Integers, written as they would be printed: 7, but not 007.
    padded: bool = False  # A code, or an id too long for a float.
    # The ways of printing a float that would give every value back as it is written.
    printed_as: set[str] = field(default_factory=lambda: set(_PRINTED))
    empty: bool = True

    def seen(self, cells: pa.Array) -> None:
        text = tidy(cells.unique())
        self.empty &= text.null_count == len(text)
        self.whole = self.whole and not _matches(text, r"^(0|-?[1-9]\d{0,17})$").false_count
        if not self.numbers.fits_neither:
            self.padded |= bool(_matches(text, r"^(\+|0\d|\d{16})").true_count)
            self.numbers.seen(text[:64], 0)  # Enough to show that most text is text.
        if not self.numbers.fits_neither:
            self.numbers.seen(text, 0)
            short = (pc.max(pc.utf8_length(text)).as_py() or 0) <= _FLOAT_DIGITS
            self.printed_as = {
                way for way in self.printed_as if short and not _matches(text, way).false_count
            }

    def type_with(self, mark: str, is_key: bool) -> pa.DataType:
        """A key is a number only if it reads back as written, so that 1.1 and 1.10 stay apart."""
        if self.empty or self.whole:
            return pa.null() if self.empty else pa.int64()
        # Values that fit both marks might be read wrongly, and as text they lose nothing.
        numeric = set(self.numbers.misfits) == set(_PATTERNS) - {mark} and not self.padded
        numeric &= bool(self.printed_as) or not is_key
        return pa.float64() if numeric else pa.string()


def converted(cells: pa.Array, kind: pa.DataType, mark: str) -> pa.Array:
    """Text that is no number becomes infinite, and so an invalid row."""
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
