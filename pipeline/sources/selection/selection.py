"""Select the columns and rows of the files that a job uses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config import Input
from pipeline.config.expressions import Expression, parsed
from pipeline.errors import DataError
from pipeline.kde.compiled.arrays import Flags, Ints
from pipeline.sources.derived import inputs_of, resolve_inputs, stored_name
from pipeline.sources.partition import Partition, repeated
from pipeline.sources.selection.conditions import Condition
from pipeline.sources.tables.files import DataFile
from pipeline.sources.tables.schema import match_name
from pipeline.sources.time.clock import UNREADABLE, Window, has_a_bucket, instants, without_nulls
from pipeline.sources.time.written_times import Spelling


@dataclass(frozen=True)
class Selection:
    """A selection names the columns to read, and applies the filter and the time window."""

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
        """These columns decide whether a row counts, and in which group."""
        source, filtered = self.source, [c.term.column for terms in self.conditions for c in terms]
        timed = [source.time.column] if source.time else []
        return list(dict.fromkeys([*source.group_by, *timed, *filtered]))

    @cached_property
    def keys(self) -> list[str]:
        """These columns are published as they are: the group keys, and those carried along."""
        return [name for name in (*self.source.group_by, *self.also) if name not in self.numbers]

    @cached_property
    def timed(self) -> set[str]:
        """These columns are read as times: the time column, and those compared with dates."""
        dated = {c.term.column for c in chain(*self.conditions) if c.compares_dates}
        return dated | ({self.source.time.column} if self.source.time else set())

    @cached_property
    def texts(self) -> set[str]:
        """These columns' CSV cells stay as they are written, even if they look like numbers."""
        geometry = {self.source.geometry} if self.source.geometry else set()
        compared = {c.term.column for c in chain(*self.conditions) if c.compares_text}
        return self.timed | geometry | compared

    @cached_property
    def needed(self) -> list[str]:
        geometry = [self.source.geometry] if self.source.geometry else []
        return list(dict.fromkeys([*geometry, *self.numbers, *self.selecting]))

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.needed, *self.also]))

    @cached_property
    def derived(self) -> dict[str, tuple[Expression, dict[str, str]]]:
        """These derived columns are needed. Each has its inputs, by their names in its SQL."""
        expressions = {name: parsed(text) for name, text in self.source.derive.items()}
        inputs = resolve_inputs(expressions)
        needed = set(self.names)
        for name in reversed(expressions):
            needed |= set(inputs[name].values()) if name in needed else set()
        return {name: (expressions[name], inputs[name]) for name in expressions if name in needed}

    def stored(self, names: Sequence[str]) -> list[str]:
        """Return the names, with each derived one replaced by those that it is made from."""
        return inputs_of(names, {name: [*made[1].values()] for name, made in self.derived.items()})

    @cached_property
    def stored_names(self) -> list[str]:
        return self.stored(self.names)

    @property
    def zone(self) -> str:
        return self.source.time.timezone if self.source.time else "UTC"

    @cached_property
    def conditions(self) -> list[list[Condition]]:
        return [[Condition(term, self.zone) for term in terms] for terms in self.source.filter]

    @cached_property
    def _stored_selecting(self) -> list[str]:
        return self.stored(self.selecting)

    def folder_values(self, file: DataFile) -> dict[str, str | None]:
        """Return what the file's `key=value` folders say of the columns that select rows."""
        keys = list(file.partition_values)
        return {
            name: file.partition_values[keys[index]]
            for name in self._stored_selecting
            if (index := match_name(stored_name(name), keys, file.path)) is not None
        }

    def may_select(self, known: Mapping[str, str | None]) -> bool:
        """Return whether any row can count whose columns have these values, written as text."""
        values, time = {k: pa.array([v], pa.string()) for k, v in known.items()}, self.source.time
        if self.window and time and time.column in values:
            spelling = self.spelling(time.column)
            (instant,) = instants(values[time.column], self.zone, spelling).to_pylist()
            inside = instant is not None and self.window.start <= instant < self.window.end
            if not inside and instant != UNREADABLE:
                return False
        return not self.conditions or any(
            all(
                c.holds(values[name], True, self.spelling(name))[0].as_py() is not False
                for c in terms
                if (name := c.term.column) in values
            )
            for terms in self.conditions
        )

    def spelling(self, name: str, partition: Partition | None = None) -> Spelling:
        """Say how a column's times are written, by the config or else by what its file shows."""
        shown = partition.columns.details.get("day_first", {}).get(name) if partition else None
        time = self.source.time
        if time is None or time.column != name:
            return Spelling(shown)
        return Spelling(shown if time.day_first is None else time.day_first, time.format)

    def within_window(self, partition: Partition) -> Partition:
        """Return the partition, with the row groups outside the window skipped."""
        if (window := self.window) is None:
            return partition
        spans = ((k, *span) for k, span in enumerate(partition.spans) if span)
        outside = {k for k, first, last in spans if last < window.start or first >= window.end}
        return replace(partition, skipped=partition.skipped | outside) if outside else partition

    def select(
        self, partition: Partition, batch: dict[str, pa.Array], rows: int, first_row: int
    ) -> tuple[dict[str, Flags], Ints | None]:
        """Return masks of the rows left out, each under its first reason, and the rows' times."""
        left_out: dict[str, Flags] = {}
        passed, time = np.ones(rows, bool), self.source.time

        def leave_out(reason: str, mask: Flags) -> None:
            left_out[reason] = left_out.get(reason, False) | (passed & mask)
            passed[mask] = False

        def leave_out_bad_times(name: str, mask: Flags) -> None:
            if (bad := passed & mask).any() and self.source.on_invalid == "error":
                row = int(bad.argmax())
                raise _not_a_time(name, _column_of(partition, batch, rows, name), row, first_row)
            leave_out("invalid", mask)

        if self.conditions:
            verdicts = [
                [self._holds(condition, partition, batch, rows) for condition in terms]
                for terms in self.conditions
            ]
            met = reduce(pc.or_kleene, (reduce(pc.and_kleene, terms) for terms in verdicts))
            leave_out("filtered", ~np.asarray(met.fill_null(True)))
            pairs = zip(chain(*self.conditions), chain(*verdicts), strict=True)
            for condition, verdict in pairs if met.null_count else ():
                undecided = np.asarray(pc.and_(verdict.is_null(), met.is_null()))
                leave_out_bad_times(condition.term.column, undecided)
        if time is None:
            return left_out, None
        times = self.times(partition, batch, rows)
        if times.null_count:
            leave_out("null", np.asarray(times.is_null()))
        ticks = without_nulls(times)
        if self.window:
            outside = (ticks < self.window.start) | (ticks >= self.window.end)
            leave_out("outside_window", outside & (ticks != UNREADABLE))
        if rows and not has_a_bucket(np.array([ticks.min(), ticks.max()])).all():
            leave_out_bad_times(time.column, ~has_a_bucket(ticks))
        return left_out, ticks

    def _holds(
        self, condition: Condition, partition: Partition, batch: dict[str, pa.Array], rows: int
    ) -> pa.Array:
        name = condition.term.column
        column = _column_of(partition, batch, rows, name)
        return condition.holds(column, partition.is_untyped(name), self.spelling(name, partition))

    def times(self, partition: Partition, batch: dict[str, pa.Array], rows: int) -> pa.Array:
        assert self.source.time is not None
        name = self.source.time.column
        column = _column_of(partition, batch, rows, name)
        return instants(column, self.zone, self.spelling(name, partition))


def _not_a_time(name: str, column: pa.Array, row: int, first_row: int) -> DataError:
    if pa.types.is_temporal(column.type):
        problem = f"{name!r} lies outside the years 1 to 9999."
    elif pa.types.is_integer(column.type):
        problem = (
            f"in {name!r}, {column[row]} is not a time. If it counts from 1970, convert it with "
            f"input.derive: epoch_ms({name}) for milliseconds, or to_timestamp({name}) for seconds."
        )
    else:
        problem = (
            f"in {name!r}, {column[row].as_py()!r:.60} is not a time. Write it as "
            "2026-12-25T08:30:00Z, or set input.time.format."
        )
    return DataError(
        f"row {first_row + row + 1:,}: {problem} To leave such rows out, set on_invalid: drop."
    )


def _column_of(partition: Partition, batch: dict[str, pa.Array], rows: int, name: str) -> pa.Array:
    """Return a column from the batch or, if the file lacks it, from the file's folder."""
    return batch[name] if name in batch else repeated(partition.constant(name), pa.string(), rows)
