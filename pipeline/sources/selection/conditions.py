"""Evaluate a filter's conditions on rows, or on what is known of a folder or a row group."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.selection import Term
from pipeline.errors import DataError
from pipeline.kde.compiled.arrays import Flags
from pipeline.sources.time.clock import UNREADABLE, instant_of, instants
from pipeline.sources.time.written_times import Spelling

_FUNCTIONS = {
    "==": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}
_ANY_SPELLING = Spelling()


def _kind_of_column(kind: pa.DataType) -> str:
    types = pa.types
    if types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind):
        return "a number"
    if types.is_timestamp(kind) or types.is_date(kind):
        return "a date"
    texts = pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary()
    return "text" if kind in texts else "true or false" if types.is_boolean(kind) else str(kind)


def _kind_of_value(value: Any) -> str:
    kinds = {bool: "true or false", str: "text", date: "a date"}
    return next((name for kind, name in kinds.items() if isinstance(value, kind)), "a number")


@dataclass(frozen=True)
class Condition:
    """A condition is one comparison in a filter, with the time zone of its dates."""

    term: Term
    zone: str

    def holds(
        self, column: pa.Array, untyped: bool, spelling: Spelling = _ANY_SPELLING
    ) -> pa.Array:
        """Return whether each row meets the condition, or null where text should be a date.

        `untyped` text, from a folder's name or a CSV cell, is read as whatever it is compared with.
        As in pyarrow, a null fails every comparison, and is `not in` a list that has none.
        """
        if pa.types.is_dictionary(column.type):
            values = pa.concat_arrays([column.dictionary, pa.nulls(1, column.dictionary.type)])
            indices = column.indices.cast(pa.int32()).fill_null(len(values) - 1)
            return self.holds(values, untyped, spelling).take(indices)
        _, sign, given = self.term
        if given == (None,) and sign in ("==", "!="):
            return column.is_null() if sign == "==" else column.is_valid()
        column, values = self._comparable(column, untyped, spelling)
        if sign in _FUNCTIONS:
            met = pc.call_function(_FUNCTIONS[sign], [column, values[0]]).fill_null(False)
        else:
            met = pc.is_in(column, value_set=values)
            met = pc.or_(met, column.is_null()) if None in given else met
            met = met if sign == "in" else pc.invert(met)
        if untyped and self.compares_dates:
            return pc.if_else(pc.equal(column, UNREADABLE).fill_null(False), None, met)
        return met

    @property
    def compares_dates(self) -> bool:
        return any(isinstance(value, date) for value in self.term.values)

    @property
    def compares_text(self) -> bool:
        return any(isinstance(value, str) for value in self.term.values)

    def may_hold(self, lows: pa.Array, highs: pa.Array) -> Flags:
        """Flag the files or row groups that can match, given extremes that ignore nulls and NaN."""
        _, sign, given = self.term
        if None in given or sign in ("!=", "not in") or lows.null_count == len(lows):
            return np.ones(len(lows), bool)
        ends, values = self._comparable(pa.concat_arrays([lows, highs]), False, _ANY_SPELLING)
        lows, highs = ends[: len(lows)], ends[len(lows) :]
        if sign in ("==", "in"):
            held = (pc.and_(pc.less_equal(lows, v), pc.greater_equal(highs, v)) for v in values)
            possible = reduce(pc.or_, held, pa.repeat(False, len(lows)))
        else:
            possible = pc.call_function(
                _FUNCTIONS[sign], [lows if "<" in sign else highs, values[0]]
            )
        unknown = pc.invert(pc.less_equal(lows, highs)).fill_null(True)
        return np.asarray(pc.or_kleene(possible, unknown))

    def _comparable(
        self, column: pa.Array, untyped: bool, spelling: Spelling
    ) -> tuple[pa.Array, pa.Array]:
        """Return the column and the condition's values, cast to one type."""
        name, values = self.term.column, [v for v in self.term.values if v is not None]
        actual, kinds = _kind_of_column(column.type), set(map(_kind_of_value, values))
        expected = min(kinds, default=actual)
        try:
            if pa.types.is_null(column.type) or not values:
                kind = pa.array(values).type if values else column.type
                return column.cast(kind), pa.array(values, kind)
            is_date = actual == "a date" and kinds <= {"a date", "text"}
            if is_date or (untyped and kinds == {"a date"}):
                times = pa.array([self._instant(value) for value in values], pa.int64())
                return instants(column, self.zone, spelling), times
            if len(kinds) == 1 and expected == "a number" and (actual == expected or untyped):
                return _as_numbers(column, values)
            if len(kinds) == 1 and (actual == expected or (untyped and actual == "text")):
                kind = pa.string() if expected == "text" else pa.bool_()
                return column.cast(kind), pa.array(values, kind)
            cause = f"holds {actual}"
        except (pa.ArrowException, DataError, OverflowError) as error:
            cause = f"does not compare with it: {str(error).rstrip('.')}"
        raise DataError(
            f"input.filter compares {name!r} with {values[0]!r}, which is {expected}, but the "
            f"column {cause}. Give a value of the column's own kind; quotes make it text."
        )

    def _instant(self, value: date | str) -> int:
        if not isinstance(value, str):
            return instant_of(value, self.zone)
        (instant,) = instants(pa.array([value]), self.zone).to_pylist()
        if instant in (None, UNREADABLE):
            raise DataError(f"{value!r} is not a date or a time")
        return int(instant)


def _as_numbers(column: pa.Array, values: Sequence[Any]) -> tuple[pa.Array, pa.Array]:
    """Cast both to numbers. Integers stay integers, as a float may not tell large ids apart."""
    fractional = pa.types.is_floating(column.type) or pa.types.is_decimal(column.type)
    if not fractional and all(isinstance(value, int) for value in values):
        for kind in (pa.int64(), pa.decimal128(38, 0)):
            with contextlib.suppress(pa.ArrowInvalid, OverflowError):
                return column.cast(kind), pa.array(values, kind)
    if column.type in (pa.float16(), pa.float32()):
        # A stored 2.3 is not float64's 2.3, so the values are rounded as the column's were.
        with np.errstate(over="ignore"):
            rounded = np.array(values, float).astype(column.type.to_pandas_dtype())
        values = np.where(np.isfinite(rounded), rounded, np.array(values, float)).tolist()
    if pa.types.is_decimal(column.type):  # By its digits, so that 0.07 equals 0.07.
        column = column.cast(pa.string())
    return column.cast(pa.float64(), safe=False), pa.array(list(map(float, values)), pa.float64())
