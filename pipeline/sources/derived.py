"""Work out derived columns with DuckDB, from the columns that their expressions name."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import pyarrow as pa

from pipeline.config.expressions import Expression
from pipeline.database import brief, connect
from pipeline.errors import ConfigError, DataError

_HIDDEN = "\0"  # It marks a stored column whose name a derived one has taken.


def stored_name(key: str) -> str:
    return key.removeprefix(_HIDDEN)


def resolve_inputs(expressions: Mapping[str, Expression]) -> dict[str, dict[str, str]]:
    """Return each expression's columns. A name means an earlier derived column, if there is one."""
    inputs: dict[str, dict[str, str]] = {}
    for name, expression in expressions.items():
        earlier = {key.casefold(): key for key in inputs}
        inputs[name] = {
            column: earlier.get(column.casefold())
            or (_HIDDEN + column if column in expressions else column)
            for column in expression.columns
        }
    return inputs


def inputs_of(names: Sequence[str], inputs: Mapping[str, Sequence[str]]) -> list[str]:
    """Return the stored columns that these are, or are made from."""
    stored = (inputs_of(inputs[name], inputs) if name in inputs else [name] for name in names)
    return list(dict.fromkeys(key for keys in stored for key in keys))


@dataclass(frozen=True)
class Derivation:
    """A derivation is an expression that is known to fit the types of one file's columns."""

    name: str
    expression: Expression
    inputs: tuple[str, ...]  # For each of the expression's columns.
    kinds: tuple[pa.DataType, ...]  # They are given to it as these.
    lenient: bool  # Whether a row on which it fails is null.
    kind: pa.DataType

    @classmethod
    def bound(
        cls,
        name: str,
        expression: Expression,
        inputs: Mapping[str, str],
        types: Mapping[str, pa.DataType],
        untyped: Collection[str],
        lenient: bool,
    ) -> "Derivation":
        """Fit the expression to the types. `untyped` text is read as numbers if it must be."""
        keys = tuple(inputs.values())
        flexible = tuple(key in untyped and types[key] == pa.string() for key in keys)
        unbound = cls(name, expression, keys, tuple(types[key] for key in keys), lenient, pa.null())
        return _bound(unbound, flexible)

    def values(self, columns: Mapping[str, Sequence[pa.Array]], rows: int, path: str) -> pa.Array:
        """Return the column, from the batches of its inputs."""
        import duckdb

        try:
            return self.evaluate([pa.chunked_array(columns[key]) for key in self.inputs], rows)
        except (duckdb.Error, pa.ArrowException) as error:
            raise DataError(
                f"{path}: input.derive.{self.name}, {self.expression.text!r}, fails on a row: "
                f"{brief(error)}. To leave such rows out, set on_invalid: drop."
            ) from None

    def evaluate(self, columns: Sequence[pa.ChunkedArray], rows: int) -> pa.Array:
        leaves: dict[tuple[str, ...], Any] = {("\N{EMPTY SET}",): pa.nulls(rows)}  # For the length.
        for path, column, kind in zip(self.expression.paths, columns, self.kinds, strict=True):
            is_plain = (
                pa.types.is_dictionary(column.type)
                and column.type.value_type == kind == pa.string()
            )
            leaves[path] = column if is_plain else column.cast(kind)
        sql = f"try(({self.expression.text}\n))" if self.lenient else f"({self.expression.text}\n)"
        with connect() as connection:
            (values,) = (
                connection.from_arrow(pa.table(_nested(leaves)))
                .project(sql)
                .to_arrow_table(rows or 1)
                .columns
            )
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
        # DuckDB gives a count from 1970 as a time with no zone, which would then pass for local.
        is_local = pa.types.is_timestamp(values.type) and not values.type.tz
        from_epoch = self.expression.counts_from_epoch and not any(
            map(pa.types.is_temporal, self.kinds)
        )
        return (
            values.cast(pa.timestamp(values.type.unit, "UTC"))
            if is_local and from_epoch
            else values
        )


@lru_cache(256)
def _bound(derivation: Derivation, flexible: tuple[bool, ...]) -> Derivation:
    import duckdb

    def on_no_rows(kinds: tuple[pa.DataType, ...]) -> Derivation:
        typed = replace(derivation, kinds=kinds)
        return replace(
            typed, kind=typed.evaluate([pa.chunked_array([], kind) for kind in kinds], 0).type
        )

    try:
        return on_no_rows(derivation.kinds)
    except (duckdb.Error, pa.ArrowException) as error:
        with contextlib.suppress(duckdb.Error, pa.ArrowException):
            pairs = zip(derivation.kinds, flexible, strict=True)
            return on_no_rows(
                tuple(pa.int64() if is_flexible else kind for kind, is_flexible in pairs)
            )
        text = derivation.expression.text
        raise ConfigError(
            f"input.derive.{derivation.name}: {text!r} does not fit the columns: {brief(error)}."
        ) from None


def _nested(leaves: Mapping[tuple[str, ...], Any]) -> dict[str, Any]:
    """Put the fields of structs together again, so that SQL finds `a.b`."""
    columns = {}
    for name in dict.fromkeys(path[0] for path in leaves):
        inner = {path[1:]: column for path, column in leaves.items() if path[0] == name}
        columns[name] = inner[()] if () in inner else pa.table(_nested(inner)).to_struct_array()
    return columns
