"""From stretches of files to batches of checked points, by group."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pipeline.config.estimate import Estimate
from pipeline.errors import DataError
from pipeline.kde.compiled.arrays import Flags, Floats, Ints
from pipeline.kde.core.points import Points, batch_rows, order_by_label, read_only
from pipeline.sources.crs import in_wgs84
from pipeline.sources.groups import Groups, KeyColumn, count_keys, key_type, merge_counts
from pipeline.sources.partition import Batch, Partition
from pipeline.sources.readers.dispatch import read_batches
from pipeline.sources.readers.geometry import coordinates_of
from pipeline.sources.rows import RowCheck
from pipeline.sources.selection.selection import Selection
from pipeline.sources.time.clock import bucket_starts


@dataclass(frozen=True)
class Piece:
    """Consecutive row groups of one file."""

    partition: Partition
    row_groups: range
    first_row: int  # Within the file.
    position: int  # Within the whole input.
    rows: int  # Fewer than they hold, if only the first are wanted.

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        left = self.rows
        for rows, batch in read_batches(self.partition, self.row_groups, names):
            if left <= 0 < rows:
                return
            yield (
                (rows, batch)
                if rows <= left
                else (left, {n: own[:left] for n, own in batch.items()})
            )
            left -= rows


class Decoded(NamedTuple):
    """A batch in the file's order."""

    columns: list[Floats]  # The coordinates, and then any weight.
    labels: Ints | None  # Each row's group, or -1 if it is not used; None if all are in the one.
    selected: Flags | None  # The rows that pass the filter and the window, if those are given.


class Reader:
    """Reads pieces; small enough to send to every worker."""

    def __init__(
        self, partitions: Sequence[Partition], wanted: Selection, estimate: Estimate
    ) -> None:
        self.wanted, self.estimate, source = wanted, estimate, wanted.source
        self.key_types = [key_type(partitions, name) for name in source.group_by]
        if source.time and source.time.bucket:
            self.key_types.append(pa.timestamp("us", source.time.timezone))
        self.check = RowCheck(
            source.coordinates, source.sphere, source.weight, source.on_invalid, estimate
        )
        self.groups: Groups | None = None

    def has_all_columns(self, partition: Partition) -> bool:
        return all(name in partition.types for name in self.wanted.needed)

    def count_groups(self, pieces: Sequence[Piece]) -> pa.Table:
        """Reads only the columns that select and group the rows."""
        counts = [count_keys([KeyColumn.constant(None, kind, 0) for kind in self.key_types])]
        for piece in (piece for piece in pieces if self.has_all_columns(piece.partition)):
            first_row = piece.first_row
            for rows, batch in piece.batches(self.wanted.selecting):
                left_out, keys = self._select(piece.partition, batch, rows, first_row)
                first_row += rows
                counts.append(count_keys(keys, _none_of(left_out)))
                if sum(map(len, counts[1:])) > 1 << 19:
                    counts = [merge_counts(*counts)]
        return merge_counts(*counts)

    def points(self, pieces: Sequence[Piece], dropped: Counter[str]) -> Iterator[Points]:
        """Short batches are joined: small files, or few rows to a group, would cost more in
        overhead than in work."""
        groups = len(self.groups.rows) if self.groups else 1
        enough = max(batch_rows(len(self.check.ranges)) // 2, min(64 * groups, 1 << 20))
        waiting: list[Decoded] = []
        held = position = 0
        for piece in pieces:
            if not self.has_all_columns(piece.partition):
                dropped["missing_column"] += piece.rows
                continue
            done = 0
            for rows, batch in piece.batches(self.wanted.needed):
                position = position if waiting else piece.position + done
                waiting.append(self.decode(piece, batch, rows, done, dropped))
                done, held = done + rows, held + rows
                if held >= enough:
                    yield self.arrange(waiting, position)[0]
                    waiting, held = [], 0
        if waiting:
            yield self.arrange(waiting, position)[0]

    def decode(
        self, piece: Piece, batch: dict[str, pa.Array], rows: int, done: int, dropped: Counter[str]
    ) -> Decoded:
        """`done` counts the piece's rows before this batch."""
        partition, source, first_row = piece.partition, self.wanted.source, piece.first_row + done
        left_out, keys = self._select(partition, batch, rows, first_row)
        dropped.update({why: int(np.count_nonzero(own)) for why, own in left_out.items()})
        chosen = _none_of(left_out)
        columns = self.check.as_numbers([batch[name] for name in self.wanted.numbers])
        if source.geometry:
            places, others = coordinates_of(batch[source.geometry])
            if source.geographic_crs:
                places = in_wgs84(places, source.geographic_crs)
            columns = places + columns
            if others and source.on_invalid == "error" and np.isinf(places[0][chosen]).any():
                (row, what), *_ = others.items()
                raise DataError(
                    f"{partition.file.path}, row {first_row + row + 1:,}: {source.geometry!r} is "
                    f"{what}, not a point. Write points, such as centroids, or to leave such rows "
                    "out set on_invalid: drop."
                )
        usable = self.check.usable(columns, dropped, partition.file.path, first_row, chosen)
        labels = self.groups.number(keys) if self.groups else None
        if usable is not None:
            labels = usable.astype(np.int64) - 1 if labels is None else np.where(usable, labels, -1)
        unselected = {why: rows for why, rows in left_out.items() if why not in ("null", "invalid")}
        return Decoded(columns, labels, _none_of(unselected))

    def arrange(self, batches: Sequence[Decoded], position: int) -> tuple[Points, Ints | None]:
        """The used rows by group, and their places in the batches unless all stay where they
        are."""
        columns, labels, _ = batches[0]
        if len(batches) > 1:
            columns = [
                read_only(np.concatenate(own))
                for own in zip(*(b.columns for b in batches), strict=True)
            ]
            if any(b.labels is not None for b in batches):
                each = (
                    np.zeros(len(c[0]), np.int64) if own is None else own for c, own, _ in batches
                )
                labels = np.concatenate(list(each))
        taken, starts = None, np.array([0, len(columns[0])])
        if labels is not None:
            if self.groups:
                taken, starts = order_by_label(labels, len(self.groups.rows))
            else:
                taken = np.flatnonzero(labels == 0)
                starts[1] = len(taken)
            columns = [read_only(column.take(taken)) for column in columns]
        return self.check.points(columns, starts, position), taken

    def _select(
        self, partition: Partition, batch: dict[str, pa.Array], rows: int, first_row: int
    ) -> tuple[dict[str, Flags], list[KeyColumn]]:
        source, deleted = self.wanted.source, {}
        if partition.file.deleted:
            deleted["deleted"] = np.zeros(rows, bool)
            deleted["deleted"][partition.file.deleted.among(first_row, rows)] = True
        if not self.wanted.selecting:
            return deleted, []
        try:
            left_out, times = self.wanted.select(partition, batch, rows, first_row)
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
            left_out = {why: marked & ~gone for why, marked in left_out.items()}
        return deleted | left_out, keys


def _none_of(left_out: dict[str, Flags]) -> Flags | None:
    marked = [own for own in left_out.values() if own.any()]
    return ~np.any(marked, axis=0) if marked else None
