"""Which columns and rows a job wants of its files."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from pipeline.config import Input
from pipeline.kde.arrays import Flags, Ints
from pipeline.sources.clock import Window, instants, without_nulls
from pipeline.sources.conditions import Condition, any_of_all
from pipeline.sources.files import DataFile
from pipeline.sources.partition import Partition, match_name


@dataclass(frozen=True)
class Wanted:
    source: Input
    window: Window | None = None
    also: Sequence[str] = ()  # Columns to carry along.
    exact_spans: bool = False  # Whether to read the times of a file whose footer does not say.

    @cached_property
    def numbers(self) -> list[str]:
        source = self.source
        return [*(() if source.geometry else source.coordinates), *filter(None, [source.weight])]

    @cached_property
    def selecting(self) -> list[str]:
        """The columns that decide whether a row counts, and in which group."""
        source, filtered = self.source, [c.term.column for terms in self.conditions for c in terms]
        timed = [source.time.column] if source.time else []
        return list(dict.fromkeys([*source.group_by, *timed, *filtered]))

    @cached_property
    def needed(self) -> list[str]:
        geometry = [self.source.geometry] if self.source.geometry else []
        return list(dict.fromkeys([*geometry, *self.numbers, *self.selecting]))

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.needed, *self.also]))

    @property
    def zone(self) -> str:
        return self.source.time.timezone if self.source.time else "UTC"

    @cached_property
    def conditions(self) -> list[list[Condition]]:
        return [[Condition(term, self.zone) for term in terms] for terms in self.source.filter]

    def among(self, files: Sequence[DataFile]) -> list[DataFile]:
        """Those whose folders do not rule them out. The others are never opened."""
        if not (self.conditions or self.window):
            return list(files)
        verdicts: dict[tuple[tuple[str, str | None], ...], bool] = {}

        def allowed(file: DataFile) -> bool:
            keys = list(file.folder_keys)
            known = tuple(
                (name, file.folder_keys[keys[index]])
                for name in self.selecting
                if (index := match_name(name, keys, file.path)) is not None
            )
            if known not in verdicts:
                verdicts[known] = self._folders_allow(dict(known))
            return verdicts[known]

        return list(filter(allowed, files))

    def _folders_allow(self, known: dict[str, str | None]) -> bool:
        values, time = {k: pa.array([v], pa.string()) for k, v in known.items()}, self.source.time
        if self.window and time and time.column in values:
            (instant,) = instants(values[time.column], self.zone, time.day_first).to_pylist()
            if instant is None or not self.window.start <= instant < self.window.end:
                return False
        return not self.conditions or any(
            all(
                c.holds(values[c.term.column], True)[0].as_py()
                for c in terms
                if c.term.column in values
            )
            for terms in self.conditions
        )

    def within_window(self, partition: Partition) -> Partition:
        """Without the row groups that lie outside it."""
        if (window := self.window) is None:
            return partition
        outside = {
            k
            for k, span in enumerate(partition.spans)
            if span and (span[1] < window.start or span[0] >= window.end)
        }
        return replace(partition, skipped=partition.skipped | outside) if outside else partition

    def select(
        self, partition: Partition, batch: dict[str, pa.Array], rows: int
    ) -> tuple[dict[str, Flags], Ints | None]:
        """The rows that are left out, each under its first reason; and the rows' instants."""
        left_out: dict[str, Flags] = {}
        passed, time = np.ones(rows, bool), self.source.time
        day_first = partition.columns.details.get("day_first", {})
        if self.conditions:

            def holds(condition: Condition) -> pa.Array:
                name = condition.term.column
                loose = partition.file.is_csv or name in partition.columns.folders
                return condition.holds(
                    column_of(partition, batch, rows, name), loose, day_first.get(name)
                )

            passed = np.asarray(any_of_all([list(map(holds, terms)) for terms in self.conditions]))
            left_out["filtered"] = ~passed
        if time is None:
            return left_out, None
        times = self.times(partition, batch, rows)
        if times.null_count:
            left_out["null"] = passed & np.asarray(times.is_null())
            passed = passed & ~left_out["null"]
        ticks = without_nulls(times)
        if self.window:
            left_out["outside_window"] = passed & (
                (ticks < self.window.start) | (ticks >= self.window.end)
            )
        return left_out, ticks

    def times(self, partition: Partition, batch: dict[str, pa.Array], rows: int) -> pa.Array:
        time = self.source.time
        assert time is not None
        shown = partition.columns.details.get("day_first", {}).get(time.column)
        column = column_of(partition, batch, rows, time.column)
        return instants(column, self.zone, shown if time.day_first is None else time.day_first)


def column_of(partition: Partition, batch: dict[str, pa.Array], rows: int, name: str) -> pa.Array:
    """From the file, or from its folder."""
    if name in batch:
        return batch[name]
    value = pa.array([partition.constant(name)], pa.string())
    if value.null_count:
        return pa.nulls(rows, pa.string())
    return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), value, safe=False)
