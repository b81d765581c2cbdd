"""Work out what the text in a CSV column means, which only the whole file can settle."""

import contextlib
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

# Only among numbers: as a key, NA is Namibia.
MISSING = r"(?i)^(na|n/a|#n/a|nan|null|none|\\N|-|\.\.?)$"
_WHOLE = r"([1-9]\d{0,2}([GROUP '\x{a0}\x{202f}]\d{3})+|\d+)"
_NUMBER = r"(?i)^[-+\x{2212}]?((" + _WHOLE + r"([MARK]\d*)?|[MARK]\d+)(e[-+]?\d+)?|inf|infinity)$"
_PATTERNS = {
    mark: _NUMBER.replace("GROUP", group).replace("MARK", mark) for mark, group in (".,", ",.")
}
_AMBIGUOUS = r"^[-+\x{2212}]?[1-9]\d{0,2}[.,]\d{3}$"
# No needless zeros, but for whole values: those are all like 2, or all like 2.0.
_PRINTED = tuple(rf"^-?(0|[1-9]\d*)([.,]\d*[1-9]|{whole})$" for whole in ("", "[.,]0"))
_FLOAT_DIGITS = 16  # With the decimal mark.

_matches = pc.match_substring_regex


def tidy(column: pa.Array) -> pa.Array:
    """Trim the spaces round each cell, and make it null if nothing is left."""
    text = pc.utf8_trim_whitespace(column)
    return pc.if_else(empty, None, text) if (empty := pc.equal(text, "")).true_count else text


def _bytes_of(text: pa.Array) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    """Return the cells' offsets and bytes, which are ten times as fast to search as the cells."""
    _, offsets, content = text.buffers()
    starts = np.frombuffer(offsets, np.int32)[text.offset :][: len(text) + 1]
    return starts - starts[0], np.frombuffer(content, np.uint8)[starts[0] : starts[-1]]


def _count(text: pa.Array, mark: str) -> int:
    return int(np.count_nonzero(_bytes_of(text)[1] == ord(mark)))


def _plain_numbers(text: pa.Array, mark: str) -> pa.Array | None:
    """Parse the cells if each is missing or a number with this mark and no separators."""
    starts, content = _bytes_of(text)
    if not len(content) or (mark == "," and _count(text, ".")):
        return None
    if mark == ",":
        content = content + (content == ord(",")) * np.uint8(ord(".") - ord(","))
    present = content.take(starts[1:] - 1) - np.uint8(ord("0")) < 10  # It ends in a digit.
    if not present.all():
        present[~present] = ~np.asarray(_matches(text.filter(~present), MISSING).fill_null(True))
    if text.null_count:
        present &= np.asarray(text.is_valid())
    buffers = (np.packbits(present, bitorder="little"), starts, content)
    digits = pa.Array.from_buffers(pa.string(), len(text), list(map(pa.py_buffer, buffers)))
    with contextlib.suppress(pa.ArrowInvalid):
        digits[:16].cast(pa.float64())  # A failure costs as much as the whole column's parsing.
        return digits.cast(pa.float64())
    return None


def _misfits(text: pa.Array, mark: str) -> pa.Array:
    fits = pc.or_(*(_matches(text, p) for p in (_PATTERNS[mark], MISSING)))
    return pc.invert(fits).fill_null(False)


@dataclass
class NumberEvidence:
    """Count the values that do not fit each decimal mark, and keep the first with its row."""

    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_PATTERNS, 0))
    misfits: dict[str, tuple[int, str]] = field(default_factory=dict)
    ambiguous: str | None = None  # A value such as 1.200, which both marks read, but not alike.
    assumed: set[str] = field(default_factory=set)  # The marks that `observe` has converted by.

    def observe(self, cells: pa.Array, first_row: int) -> pa.Array:
        """Record the cells, and return them as numbers if they are plain ones, else as text."""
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
        if not self.ambiguous and (row := pc.index(_matches(text, _AMBIGUOUS), True).as_py()) >= 0:
            self.ambiguous = text[row].as_py()

    @property
    def fits_neither(self) -> bool:
        return len(self.misfits) == len(_PATTERNS)


@dataclass
class TypeEvidence:
    """Gather evidence on the type of a column that the config does not call a number."""

    numbers: NumberEvidence = field(default_factory=NumberEvidence)
    whole: bool = True  # Integers, written as they would be printed: 7, but not 007.
    padded: bool = False  # A code, or an id too long for a float.
    # The ways of printing a float that would give every value back as it is written.
    printed_as: set[str] = field(default_factory=lambda: set(_PRINTED))
    empty: bool = True

    def observe(self, cells: pa.Array) -> None:
        text = tidy(cells.unique())
        self.empty &= text.null_count == len(text)
        self.whole = self.whole and not _matches(text, r"^(0|-?[1-9]\d{0,17})$").false_count
        if not self.numbers.fits_neither:
            self.padded |= bool(_matches(text, r"^(\+|0\d|\d{16})").true_count)
            self.numbers.observe(text[:64], 0)  # Enough to show that most text is text.
        if not self.numbers.fits_neither:
            self.numbers.observe(text, 0)
            short = (pc.max(pc.utf8_length(text)).as_py() or 0) <= _FLOAT_DIGITS
            ways = self.printed_as if short else set()
            self.printed_as = {way for way in ways if not _matches(text, way).false_count}

    def type_with(self, mark: str, is_key: bool) -> pa.DataType:
        """Return the type. Keys that would print differently, such as 1.10, stay text."""
        if self.empty or self.whole:
            return pa.null() if self.empty else pa.int64()
        # Values that fit both marks might be read wrongly, and as text they lose nothing.
        numeric = set(self.numbers.misfits) == set(_PATTERNS) - {mark} and not self.padded
        numeric &= bool(self.printed_as) or not is_key
        return pa.float64() if numeric else pa.string()


def converted(cells: pa.Array, kind: pa.DataType, mark: str) -> pa.Array:
    """Convert cells to a type. Text that is no number becomes infinite, and so an invalid row."""
    if kind != pa.float64():
        return pa.nulls(len(cells)) if kind == pa.null() else tidy(cells).cast(kind)
    if cells.type == kind:
        return cells
    plain = _plain_numbers(cells, mark)
    if plain is not None or (plain := _plain_numbers(text := tidy(cells), mark)) is not None:
        return plain
    digits = pc.if_else(_matches(text, _PATTERNS[mark]), text, None)
    thousands = "." if mark == "," else ","
    digits = pc.replace_substring_regex(digits, rf"[{thousands} '\x{{a0}}\x{{202f}}]", "")
    digits = pc.replace_substring(pc.replace_substring(digits, ",", "."), "\u2212", "-")
    return pc.if_else(_misfits(text, mark), np.inf, digits.cast(pa.float64()))
