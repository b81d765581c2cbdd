"""Restate a selection for pyiceberg, which can then skip manifests and use hidden partitions.

The filter may let more files through than the selection would, but never fewer.
"""

from functools import reduce
from typing import Any

import pyarrow as pa
from pyiceberg import expressions

from pipeline.config.selection import Term
from pipeline.sources.selection.selection import Selection
from pipeline.sources.tables.schema import TableSchema
from pipeline.sources.time.zones import DAY, EARLIEST, LATEST, moment_of

_PREDICATES: dict[str, Any] = {
    "==": expressions.EqualTo,
    "in": expressions.In,
    "<": expressions.LessThan,
    "<=": expressions.LessThanOrEqual,
    ">": expressions.GreaterThan,
    ">=": expressions.GreaterThanOrEqual,
}
_ANY: Any = expressions.AlwaysTrue()


def row_filter(selection: Selection | None, schema: TableSchema) -> Any:
    if selection is None:
        return _ANY
    alternatives = [
        reduce(
            expressions.And,
            (_predicate(condition.term, selection, schema) for condition in terms),
            _ANY,
        )
        for terms in selection.conditions
    ]
    return expressions.And(
        reduce(expressions.Or, alternatives or [_ANY]), _within_window(selection, schema)
    )


def _predicate(term: Term, selection: Selection, schema: TableSchema) -> Any:
    """Return a condition on whole numbers or on text, where both sides surely read it alike."""
    if term.column in selection.source.derive or not (column := schema.columns.get(term.column)):
        return _ANY
    kind = int if pa.types.is_integer(column.kind) else str if column.kind == pa.string() else None
    if not term.values or any(type(value) is not kind for value in term.values):
        return _ANY
    if kind is int and max(map(abs, term.values)) >= 1 << 31:
        return _ANY
    predicate, values = _PREDICATES.get(term.operator), term.values
    return (
        predicate(column.name, values if term.operator == "in" else values[0])
        if predicate
        else _ANY
    )


def _within_window(selection: Selection, schema: TableSchema) -> Any:
    time, window = selection.source.time, selection.window
    if not (time and window) or time.column in selection.source.derive:
        return _ANY
    column = schema.columns.get(time.column)
    if not column or column.kind not in (
        pa.date32(),
        pa.timestamp("us"),
        pa.timestamp("us", "UTC"),
    ):
        return _ANY
    has_zone = bool(getattr(column.kind, "tz", None))
    slack = 0 if has_zone else DAY  # Local times lie within a day of UTC.
    ends = max(window.start - slack, EARLIEST + DAY), min(window.end + slack, LATEST - DAY)
    moments: list[Any] = [moment_of(instant, "UTC") for instant in ends]
    if not has_zone:
        moments = [
            m.date() if column.kind == pa.date32() else m.replace(tzinfo=None) for m in moments
        ]
    start, end = (moment.isoformat() for moment in moments)
    before_end = _PREDICATES["<" if has_zone else "<="](column.name, end)
    after_start = (
        _PREDICATES[">="](column.name, start) if window.start > EARLIEST + 2 * DAY else _ANY
    )
    return expressions.And(after_start, before_end)
