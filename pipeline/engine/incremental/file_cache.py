"""Reduce all rows from what is stored for each file, reading only the files that lack it."""

import itertools
from base64 import b64decode
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from pipeline.engine.incremental import blobs
from pipeline.engine.incremental.blobs import Blob
from pipeline.engine.incremental.index import Index, packed
from pipeline.engine.scanner import nothing_left
from pipeline.engine.task_runner import TaskRunner, starts_of
from pipeline.kde.compiled.arrays import Flags, Floats, Ints
from pipeline.kde.core.points import Points
from pipeline.kde.summary.cached.cache import StoredReduction, Tables, by_group
from pipeline.sources.dataset import pieces_of
from pipeline.sources.partition import Partition
from pipeline.sources.read_ahead import FileRange, read_ahead
from pipeline.sources.reader import Reader, byte_ranges
from pipeline.storage import Place
from pipeline.storage.parallel import CALLS_AT_ONCE
from pipeline.thread_pool import ThreadPool

_FILES_BESIDE_A_TOTAL = 8  # With more, the total is written again.
_ROWS_PER_TASK = 1 << 22


def _renumbered(tables: Tables, numbers: Ints) -> Tables:
    if (numbers == np.arange(len(numbers))).all():
        return tables
    return [by_group(np.vstack([numbers[t[0].astype(np.int64)], t[1:]])) for t in tables]


def in_tasks(partitions: Sequence[Partition]) -> tuple[list[slice], list[float]]:
    """Return the files of each task, and where each task starts in the input."""
    rows = [partition.rows for partition in partitions]
    cuts = [
        0,
        *(np.flatnonzero(np.diff(np.cumsum(rows) // _ROWS_PER_TASK)) + 1).tolist(),
        len(rows),
    ]
    runs = list(itertools.starmap(slice, itertools.pairwise(cuts)))
    return runs, starts_of([sum(rows[run]) for run in runs])


class _Reduced(NamedTuple):
    tables: Tables
    read: dict[str, tuple[Blob, Counter[str]]]  # By path: the new blob, and the rows dropped.


@dataclass(frozen=True)
class _Work:
    """Reduce files on a worker. Blobs number the groups as first seen, and a run in key order."""

    reduction: StoredReduction
    reader: Reader
    cache: Place
    cache_ids: Ints  # Each group's number in the cache, by its number in this run.
    group_ids: Ints  # The inverse.
    pooled: bool

    def load(self, blob: Blob | None) -> Tables | None:
        tables = blob and blobs.load(self.cache, blob)
        return _renumbered(tables, self.group_ids) if tables else None

    def save(self, tables: Tables) -> Blob:
        return blobs.save(self.cache, _renumbered(tables, self.cache_ids))

    def __call__(self, files: Sequence[tuple[Partition, Blob | None]]) -> _Reduced:
        read: dict[str, tuple[Future[Blob], Counter[str]]] = {}
        reduction, total = self.reduction, self.reduction.start()

        def to_fetch(file: tuple[Partition, Blob | None]) -> Iterator[FileRange]:
            pieces = [] if file[1] else pieces_of(file[:1])
            return byte_ranges(pieces, self.reader.selection.needed)

        with ThreadPool(CALLS_AT_ONCE if self.cache.remote else 1) as pool:
            loaded = [pool.submit(self.load, blob) if blob else None for _, blob in files][::-1]
            for partition, _ in read_ahead(files, to_fetch):
                tables = loading.result() if (loading := loaded.pop()) else None
                if tables is None:
                    dropped, state = Counter[str](), reduction.start()
                    for points in self._points(partition, dropped):
                        reduction.add(state, points)
                    tables = reduction.compact(reduction.joined(state))
                    read[partition.file.path] = pool.submit(self.save, tables), dropped
                reduction.add_tables(total, reduction.for_total(tables))
            saved = {path: (blob.result(), dropped) for path, (blob, dropped) in read.items()}
        return _Reduced(reduction.joined(total), saved)

    def _points(self, partition: Partition, dropped: Counter[str]) -> Iterator[Points]:
        nothing = True
        for points in self.reader.points(pieces_of([partition]), dropped):
            nothing = False
            yield points.pooled() if self.pooled else points
        if nothing:
            columns = [np.empty(0)] * len(self.reader.selection.source.coordinates)
            yield Points.of(columns, np.zeros(len(self.cache_ids) + 1, np.int64))

    def merge(self, first: _Reduced, second: _Reduced) -> _Reduced:
        tables = self.reduction.compact(self.reduction.join(first.tables, second.tables))
        return _Reduced(tables, first.read | second.read)


@dataclass(frozen=True)
class FileCache:
    """The cache keeps each reduction's tables for every file, and their total."""

    index: Index
    partitions: Sequence[Partition]  # Those with rows.
    reader: Reader
    runner: TaskRunner
    cache_ids: Ints  # Each group's number in the cache.
    prefix: str = ""
    read: set[str] = field(default_factory=set)  # The files that were opened for their rows.
    passes: list[str] = field(default_factory=list)

    @property
    def pooled(self) -> "FileCache":
        return replace(self, cache_ids=np.zeros(1, np.int64), prefix="pooled ")

    def _stored_parameters(self, name: str) -> Floats | None:
        record = self.index.reductions.get(self.prefix + name, {})
        if "parameters" not in record:
            return None
        parameters = np.frombuffer(b64decode(record["parameters"])).reshape(-1, record["width"])
        missing = max(self.cache_ids.max() + 1 - len(parameters), 0)
        return np.pad(parameters, [(0, missing), (0, 0)], constant_values=np.nan)

    def parameters(self, name: str) -> Floats | None:
        stored = self._stored_parameters(name)
        return None if stored is None else stored[self.cache_ids]

    def set_parameters(self, name: str, parameters: Floats, changed: Flags) -> None:
        stored, name = self._stored_parameters(name), self.prefix + name
        if stored is None or stored.shape[1] != parameters.shape[1]:
            stored = np.full((self.cache_ids.max() + 1, parameters.shape[1]), np.nan)
        stored[self.cache_ids] = parameters
        record = self.index.reductions.setdefault(name, {})
        record.update(parameters=packed(stored), width=parameters.shape[1])
        if not changed.any():
            return
        stale = np.bincount(self.cache_ids[changed]) > 0
        mask = int.from_bytes(np.packbits(stale, bitorder="little").tobytes(), "little")
        for file in self.index.files.values():
            if name in file["blobs"] and (self.prefix or int(file.get("groups", "1"), 16) & mask):
                del file["blobs"][name]

    def forget_total(self, name: str) -> None:
        self.index.reductions.get(self.prefix + name, {}).pop("total", None)

    def reduce(self, name: str, reduction: StoredReduction) -> Tables:
        return reduction.join(*self.reduce_apart(name, reduction))

    def reduce_apart(self, name: str, reduction: StoredReduction) -> tuple[Tables, Tables]:
        name, records = self.prefix + name, [self.index.files[p.file.path] for p in self.partitions]
        group_ids = np.zeros(self.cache_ids.max() + 1, np.int64)
        group_ids[self.cache_ids] = np.arange(len(self.cache_ids))
        pooled = bool(self.prefix)
        work = _Work(reduction, self.reader, self.index.cache, self.cache_ids, group_ids, pooled)
        kept: list[Blob | None] = [file["blobs"].get(name) for file in records]
        record = self.index.reductions.setdefault(name, {})
        members = set(record.get("members", ()))
        total = work.load(record.get("total")) if members <= set(kept) else None
        files = zip(self.partitions, kept, strict=True)
        rest = [(p, blob) for p, blob in files if total is None or blob not in members]
        more = self._reduce_files(name, work, rest) if rest else None
        if total and more and len(rest) <= _FILES_BESIDE_A_TOTAL:
            return total, more
        if more:
            total = reduction.compact(reduction.join(total, more) if total else more)
            record.update(total=work.save(total), members=[r["blobs"][name] for r in records])
        assert total is not None
        return total, [table[:, :0].copy() for table in total]

    def _reduce_files(
        self, name: str, work: _Work, files: list[tuple[Partition, Blob | None]]
    ) -> Tables:
        runs, starts = in_tasks([partition for partition, _ in files])
        chunks = [files[run] for run in runs]
        tables, read = self.runner.fold(f"Updating the {name}", work, chunks, work.merge, starts)
        for path, (blob, dropped) in read.items():
            record = self.index.files[path]
            record["blobs"][name], record["dropped"] = blob, dict(dropped)
        self.read.update(read)
        if read:
            self.passes.append(name)
            if self.dropped.total() == sum(p.rows for p in self.partitions):
                raise nothing_left(self.dropped)
        return tables

    @property
    def dropped(self) -> Counter[str]:
        total: Counter[str] = Counter()
        for partition in self.partitions:
            total.update(self.index.files[partition.file.path].get("dropped", {}))
        return total
