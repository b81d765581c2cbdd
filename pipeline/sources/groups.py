"""Find the distinct group keys, and number the rows by them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import ConfigError, DataError
from pipeline.kde.compiled.arrays import Flags, Ints
from pipeline.sources.partition import Partition
from pipeline.sources.rows import TEXT_TYPES

MAX_GROUPS = 250_000


def common_type(partitions: Sequence[Partition], name: str) -> pa.DataType:
    """Return a type that holds the column's values in every file."""
    holders = [p for p in reversed(partitions) if p.rows and name in p.types]
    first_with = {p.types[name]: p.file.path for p in holders}
    schemas = [pa.schema([(name, _plain(kind))]) for kind in (pa.null(), *first_with)]
    try:
        kind = pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        listed = "; ".join(f"{kind} in {path}" for kind, path in first_with.items())
        raise DataError(f"Column {name!r} has types that do not mix: {listed}.") from None
    return pa.string() if pa.types.is_null(kind) else kind


def with_text_alike(partitions: Sequence[Partition], names: Sequence[str]) -> list[Partition]:
    """Where a column is text in any file, have every CSV file give it as it is written.

    Some files' codes may happen to look like numbers.
    """
    texts = [n for n in names if any(p.types.get(n) in TEXT_TYPES for p in partitions if p.rows)]

    def retyped(partition: Partition) -> Partition:
        types = {n: pa.string() for n in texts if n in partition.columns.fields}
        columns = replace(partition.columns, types={**partition.types, **types})
        return replace(partition, columns=columns)

    return [retyped(p) if texts and p.file.is_csv else p for p in partitions]


def key_type(partitions: Sequence[Partition], name: str) -> pa.DataType:
    kind = common_type(partitions, name)
    if pa.types.is_nested(kind):
        raise DataError(f"The group key {name!r} is of type {kind}; keys must be plain values.")
    return kind


def _plain(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return kind.storage_type
    if kind == pa.float16():
        return pa.float32()
    return {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}.get(kind, kind)


@dataclass(frozen=True)
class KeyColumn:
    """Row i has the key `values[codes[i]]`, so only distinct keys need looking up."""

    values: pa.Array
    codes: Ints

    @classmethod
    def of(cls, column: pa.Array, kind: pa.DataType, name: str = "") -> "KeyColumn":
        if isinstance(column, pa.ExtensionArray):
            column = column.storage
        try:
            if not pa.types.is_dictionary(column.type):
                column = column.cast(kind).dictionary_encode()
            values = pa.concat_arrays([column.dictionary.cast(kind), pa.nulls(1, kind)])
        except pa.ArrowException as error:
            raise DataError(
                f"the group key {name!r} is {column.type} here, and does not fit {kind}, which "
                f"its types in all files share ({error}). Write it with one type in every file."
            ) from None
        if pa.types.is_floating(kind):  # NaN is as missing as null, and -0.0 is 0.0.
            values = pc.if_else(pc.is_nan(values), None, pc.add(values, pa.scalar(0, kind)))
        codes = column.indices
        if codes.null_count:
            codes = codes.cast(pa.int64()).fill_null(len(values) - 1)
        return cls(values, codes.to_numpy().astype(np.int64))

    @classmethod
    def constant(cls, value: str | None, kind: pa.DataType, rows: int) -> "KeyColumn":
        return cls(pa.array([value], kind), np.zeros(rows, np.int64))


def _distinct(columns: Sequence[KeyColumn]) -> tuple[list[pa.Array], Ints]:
    """Return a batch's combinations of keys, column by column, and each row's combination."""
    values, codes = [columns[0].values], columns[0].codes
    for column in columns[1:]:
        width = len(column.values)
        pairs = pa.array(codes * width + column.codes).dictionary_encode()
        earlier, latest = np.divmod(pairs.dictionary.to_numpy(), width)
        values = [*(keys.take(earlier) for keys in values), column.values.take(latest)]
        codes = pairs.indices.to_numpy().astype(np.int64)
    return values, codes


def count_keys(columns: Sequence[KeyColumn], among: Flags | None = None) -> pa.Table:
    """Return a table of the distinct keys, in columns "0", "1", ..., and their "rows"."""
    values, codes = _distinct(columns)
    counted = codes if among is None else codes[among]
    return _counted(values, np.bincount(counted, minlength=len(values[0])))


def _counted(values: Sequence[pa.Array], rows: Ints) -> pa.Table:
    table = pa.table({**{str(k): keys for k, keys in enumerate(values)}, "rows": rows})
    return table.filter(rows > 0)


def merge_counts(*tables: pa.Table) -> pa.Table:
    """Add up tables of counts. Arrow's `group_by` would warn about other processes' buffers."""
    *keys, rows = (column.combine_chunks() for column in pa.concat_tables(tables).columns)
    values, codes = _distinct([KeyColumn.of(column, column.type) for column in keys])
    totals = _counted(values, np.bincount(codes, rows, len(values[0])).astype(np.int64))
    if len(totals) > MAX_GROUPS:
        raise ConfigError(
            f"The keys make more than {MAX_GROUPS:,} groups, which is the limit. Group by "
            "fewer or coarser columns."
        )
    return totals


class Groups:
    """The groups are all combinations of keys that occur, in ascending order with nulls last."""

    def __init__(self, counts: pa.Table) -> None:
        names = counts.column_names[:-1]
        counts = counts.sort_by([(name, "ascending") for name in names])
        self.keys: list[pa.Array] = [counts[name].combine_chunks() for name in names]
        self.rows: Ints = counts["rows"].to_numpy().copy()
        self._values = [keys.unique() for keys in self.keys]
        # Sorted keys make sorted prefixes, so numbering prefix by prefix ends at the group's index.
        self._prefixes: list[pa.Array] = []
        numbers = np.zeros(len(counts), np.int64)
        for keys, values in zip(self.keys, self._values, strict=True):
            prefixes = pa.array(numbers * len(values) + _indices(keys, values)).dictionary_encode()
            self._prefixes.append(prefixes.dictionary)
            numbers = prefixes.indices.to_numpy().astype(np.int64)

    def number(self, columns: Sequence[KeyColumn]) -> Ints:
        """Return each row's group, or -1 if its keys are those of no group."""
        batch_keys, codes = _distinct(columns)
        numbers = np.zeros(len(batch_keys[0]), np.int64)
        for keys, values, prefixes in zip(batch_keys, self._values, self._prefixes, strict=True):
            indices = _indices(keys, values.cast(keys.type))
            extended = np.where(indices < 0, -1, numbers * len(values) + indices)
            numbers = _indices(pa.array(extended), prefixes)
        return numbers[codes]


def indices_among(keys: pa.Table, distinct: pa.Table) -> Ints:
    """Return for each row of keys the row of `distinct` that equals it, or -1."""
    names = list(map(str, range(distinct.num_columns)))
    indexed = distinct.rename_columns(names).append_column("rows", [np.arange(len(distinct))])
    groups = Groups(indexed)
    numbers = groups.number([KeyColumn.of(key.combine_chunks(), key.type) for key in keys.columns])
    return np.where(numbers < 0, -1, groups.rows[numbers])


def _indices(keys: pa.Array, known: pa.Array) -> Ints:
    return np.asarray(pc.index_in(keys, value_set=known).fill_null(-1), np.int64)
