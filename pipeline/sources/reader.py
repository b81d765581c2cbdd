"""Read pieces of files as batches of checked points, sorted by group."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pipeline.config.estimate import Estimate
from pipeline.errors import DataError
from pipeline.kde.compiled.arrays import Flags, Floats, Ints
from pipeline.kde.compiled.jit import jit
from pipeline.kde.core.points import Points, batch_rows, order_by_label, read_only
from pipeline.sources.crs import in_wgs84
from pipeline.sources.groups import Groups, KeyColumn, count_keys, key_type, merge_counts
from pipeline.sources.partition import Batch, Partition
from pipeline.sources.read_ahead import FileRange, read_ahead
from pipeline.sources.readers.dispatch import read_batches
from pipeline.sources.readers.geometry import coordinates_of
from pipeline.sources.rows import RowCheck
from pipeline.sources.selection.selection import Selection
from pipeline.sources.time.clock import bucket_starts


@dataclass(frozen=True)
class Piece:
    """A piece is a run of consecutive row groups in one file."""

    partition: Partition
    row_groups: range
    first_row: int  # Within the file.
    position: int  # Within the whole input.
    rows: int  # Fewer than they hold, if only the first are to be read.

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        left = self.rows
        is_head = left < sum(self.partition.row_groups[k] for k in self.row_groups)
        for rows, batch in read_batches(self.partition, self.row_groups, names, self.rows):
            if rows > left:
                batch = {name: column[:left] for name, column in batch.items()}
            yield min(rows, left), batch
            if (left := left - rows) <= 0 and is_head:
                return


def byte_ranges(pieces: Iterable[Piece], names: Sequence[str]) -> Iterator[FileRange]:
    for piece in pieces:
        yield from piece.partition.byte_ranges(piece.row_groups, names)


def in_turn(pieces: Iterable[Piece], names: Sequence[str]) -> Iterator[Piece]:
    """Yield the pieces, while these columns of the next ones are fetched."""
    return read_ahead(pieces, lambda piece: byte_ranges([piece], names))


class Decoded(NamedTuple):
    """A decoded batch holds numbers, still in the file's order."""

    columns: list[Floats]  # The coordinates, and then any weight.
    labels: Ints | None  # Each row's group; None if there is only one.
    used: Flags | None  # None if all rows are.
    selected: Flags | None  # The rows that pass the filter and the window, if those are given.


class Reader:
    """A reader turns pieces into points. It is small enough to send to every worker."""

    def __init__(
        self, partitions: Sequence[Partition], selection: Selection, estimate: Estimate
    ) -> None:
        self.selection, self.estimate, source = selection, estimate, selection.source
        self.key_types = [key_type(partitions, name) for name in source.group_by]
        if source.time and source.time.bucket:
            self.key_types.append(pa.timestamp("us", source.time.timezone))
        self.check = RowCheck(
            source.coordinates,
            source.sphere,
            source.weight,
            source.on_invalid,
            estimate,
            source.outline,
        )
        self.groups: Groups | None = None

    def has_all_columns(self, partition: Partition) -> bool:
        return all(name in partition.types for name in self.selection.needed)

    def count_groups(self, pieces: Sequence[Piece]) -> pa.Table:
        """Count each group's rows, reading only the columns that select and group them."""
        counts = [count_keys([KeyColumn.constant(None, kind, 0) for kind in self.key_types])]
        complete = [piece for piece in pieces if self.has_all_columns(piece.partition)]
        for piece in in_turn(complete, self.selection.selecting):
            first_row = piece.first_row
            for rows, batch in piece.batches(self.selection.selecting):
                left_out, keys = self._select(piece.partition, batch, rows, first_row)
                first_row += rows
                counts.append(count_keys(keys, _none_of(left_out)))
                if sum(map(len, counts[1:])) > 1 << 19:
                    counts = [merge_counts(*counts)]
        return merge_counts(*counts)

    def points(self, pieces: Sequence[Piece], dropped: Counter[str]) -> Iterator[Points]:
        """Yield the points, joining batches that would cost more in overhead than in work."""
        groups = len(self.groups.rows) if self.groups else 1
        enough = max(batch_rows(len(self.check.ranges)) // 2, min(64 * groups, 1 << 20))
        waiting: list[Decoded] = []
        buffered = position = 0
        for piece in in_turn(pieces, self.selection.needed):
            if not self.has_all_columns(piece.partition):
                dropped["missing_column"] += piece.rows
                continue
            done = 0
            for rows, batch in piece.batches(self.selection.needed):
                position = position if waiting else piece.position + done
                waiting.append(self.decode(piece, batch, rows, done, dropped))
                done, buffered = done + rows, buffered + rows
                if buffered >= enough:
                    yield self._arranged(waiting, position)
                    waiting, buffered = [], 0
        if waiting:
            yield self._arranged(waiting, position)

    def decode(
        self, piece: Piece, batch: dict[str, pa.Array], rows: int, done: int, dropped: Counter[str]
    ) -> Decoded:
        """Convert and check a batch, which follows the first `done` rows of the piece."""
        partition, source = piece.partition, self.selection.source
        first_row = piece.first_row + done
        left_out, keys = self._select(partition, batch, rows, first_row)
        dropped.update({why: int(np.count_nonzero(mask)) for why, mask in left_out.items()})
        chosen = _none_of(left_out)
        columns = self.check.as_numbers([batch[name] for name in self.selection.numbers])
        if source.geometry:
            coordinates, non_points = coordinates_of(batch[source.geometry])
            if source.geographic_crs:
                coordinates = in_wgs84(coordinates, source.geographic_crs)
            columns = coordinates + columns
            strict = source.on_invalid == "error"
            if non_points and strict and np.isinf(coordinates[0][chosen]).any():
                (row, what), *_ = non_points.items()
                raise DataError(
                    f"{partition.file.path}, row {first_row + row + 1:,}: {source.geometry!r} is "
                    f"{what}, not a point. Write points, such as centroids, or to leave such rows "
                    "out set on_invalid: drop."
                )
        usable = self.check.usable(columns, dropped, partition.file.path, first_row, chosen)
        labels = self.groups.number(keys) if self.groups else None
        unselected = {why: mask for why, mask in left_out.items() if why not in ("null", "invalid")}
        return Decoded(columns, labels, usable, _none_of(unselected))

    def arrange(self, batches: Sequence[Decoded], position: int) -> tuple[Points, Ints | None]:
        """Return the used rows by group, and their indices in the batches (None if none moves)."""
        columns, labels, used = _joined(batches)
        taken, starts = None, np.array([0, len(columns[0])])
        if self.groups and labels is not None:
            labels = labels if used is None else np.where(used, labels, -1)
            taken, starts = order_by_label(labels, len(self.groups.rows))
        elif used is not None:
            taken = np.flatnonzero(used)
            starts[1] = len(taken)
        if taken is not None:
            columns = [read_only(column.take(taken)) for column in columns]
        return self.check.points(columns, starts, position), taken

    def _arranged(self, batches: Sequence[Decoded], position: int) -> Points:
        """Return the points alone, which for one group takes no indices."""
        if self.groups:
            return self.arrange(batches, position)[0]
        columns, _, used = _joined(batches)
        columns = columns if used is None else [read_only(_kept(c, used)) for c in columns]
        return self.check.points(columns, np.array([0, len(columns[0])]), position)

    def _select(
        self, partition: Partition, batch: dict[str, pa.Array], rows: int, first_row: int
    ) -> tuple[dict[str, Flags], list[KeyColumn]]:
        source, deleted = self.selection.source, {}
        if partition.file.deleted:
            deleted["deleted"] = np.zeros(rows, bool)
            deleted["deleted"][partition.file.deleted.among(first_row, rows)] = True
        if not self.selection.selecting:
            return deleted, []
        try:
            left_out, times = self.selection.select(partition, batch, rows, first_row)
            keys = [
                KeyColumn.of(batch[name], kind, name)
                if name in batch
                else KeyColumn.constant(partition.constant(name), kind, rows)
                for name, kind in zip(source.group_by, self.key_types, strict=False)
            ]
        except DataError as error:
            raise DataError(f"{partition.file.path}: {error}") from None
        if source.time and source.time.bucket and times is not None:
            starts, codes = bucket_starts(times, source.time.bucket, source.time.timezone)
            keys.append(KeyColumn(pa.array(starts, self.key_types[-1]), codes))
        for gone in deleted.values():  # A row is counted under one reason only.
            left_out = {why: mask & ~gone for why, mask in left_out.items()}
        return deleted | left_out, keys


def _joined(batches: Sequence[Decoded]) -> tuple[list[Floats], Ints | None, Flags | None]:
    """Return the batches' columns, labels and used rows, as if they were one."""
    columns, labels, used, _ = batches[0]
    if len(batches) > 1:
        by_column = zip(*(batch.columns for batch in batches), strict=True)
        columns = [read_only(np.concatenate(arrays)) for arrays in by_column]
        if labels is not None:
            labels = np.concatenate([b.labels for b in batches if b.labels is not None])
        if any(batch.used is not None for batch in batches):
            masks = (
                np.ones(len(b.columns[0]), bool) if b.used is None else b.used for b in batches
            )
            used = np.concatenate(list(masks))
    return columns, labels, used


@jit()
def _kept(values: Floats, used: Flags) -> Floats:
    """Return `values[used]`, several times sooner, since this loop has no branch."""
    kept, count = np.empty(len(values)), 0
    for row in range(len(values)):
        kept[count] = values[row]
        count += used[row]
    return kept[:count]


def _none_of(left_out: dict[str, Flags]) -> Flags | None:
    masks = [mask for mask in left_out.values() if mask.any()]
    return ~reduce(np.logical_or, masks) if masks else None
