"""List and open a job's input, and supply its rows from the files or from the cache."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from pipeline.config import Config
from pipeline.config.translation import job_settings
from pipeline.engine.incremental.file_cache import FileCache
from pipeline.engine.incremental.index import Index
from pipeline.engine.incremental.opening import open_cache
from pipeline.engine.opening import find_groups, inspect_files, open_dataset
from pipeline.engine.scanner import DaskScanner
from pipeline.engine.task_runner import TaskRunner
from pipeline.kde.fit import Fit
from pipeline.kde.limits import check_requested
from pipeline.kde.scoring import sampling
from pipeline.kde.summary.cached.cached_rows import CachedRows
from pipeline.kde.summary.scanned_rows import ScannedRows
from pipeline.kde.summary.source import RowSource
from pipeline.kde.summation.coreset import cached_coreset
from pipeline.sources.crs import space_of
from pipeline.sources.dataset import Dataset, RowsRead, check_partitions, missing_column
from pipeline.sources.groups import Groups, with_text_alike
from pipeline.sources.memory import CheckedPoints
from pipeline.sources.partition import Partition
from pipeline.sources.polygons.job_polygons import JobPolygons
from pipeline.sources.queries import QueryTable
from pipeline.sources.selection.pruning import prune
from pipeline.sources.selection.selection import Selection
from pipeline.sources.tables.files import DataFile, Table
from pipeline.sources.tables.listing import list_files, list_input
from pipeline.sources.tables.request import TableRequest
from pipeline.sources.time.clock import Window
from pipeline.storage import Place


@dataclass(frozen=True)
class Inputs:
    """The inputs are the files that a job may read, before any is opened."""

    config: Config
    selection: Selection
    table: Table
    to_score: Table | None
    polygons: JobPolygons
    # The columns of `each` share these: the partitions by path, and the groups of a set of files.
    inspected: Mapping[str, Partition] = field(default_factory=dict)
    groups: dict[frozenset[str], Groups | None] = field(default_factory=dict)

    @classmethod
    def listed(cls, config: Config, window: Window | None) -> "Inputs":
        source, score, output = config.input, config.score, config.output.path
        # Columns that the scores will keep are fetched with the others, in the same requests.
        also = score.keep if score and not score.path else ()
        selection, options = Selection(source, window, also), source.storage_options
        table = list_input(source, TableRequest(output, selection, source.version))
        to_score = None
        if score and score.path:
            scored = _to_score(selection, score.keep)
            listed = list_files(score.path, TableRequest(output, scored), options, "score.path")
            to_score = _checked(listed, scored)
        table = prune(_checked(table, selection), selection)
        selection = replace(selection, also=()) if config.incremental else selection
        return cls(config, selection, table, to_score, JobPolygons(config))

    @property
    def files(self) -> list[DataFile]:
        return self.table.files + (self.to_score.files if self.to_score else [])

    def by_column(self, runner: TaskRunner) -> dict[str, "Inputs"]:
        """Return the inputs of each column under `input.each`."""
        inspected: list[Partition] = []
        if not self.config.incremental:  # There, each column's cache knows the old files.
            inspected = inspect_files(
                self.table.through(runner.spool).files, self.selection, runner
            )
            check_partitions(inspected, self.selection)
        by_path = {partition.file.path: partition for partition in inspected}
        return {
            name: replace(
                self,
                config=config,
                selection=replace(self.selection, source=config.input),
                inspected=by_path,
            )
            for name, config in self.config.by_column().items()
        }

    def open(
        self, runner: TaskRunner, cache_path: Place | None = None, backfill: bool = False
    ) -> "Opened":
        """Open the input, and the table to score too, so that a mistake in it shows early."""
        table, index = self.table.through(runner.spool), None
        files = table.files
        if cache_path and not job_settings(self.config).needs_all_rows:
            index = Index(
                cache_path, self.config, files, backfill, self.polygons.checksums.get("region")
            )
        selection = replace(self.selection, exact_spans=bool(index and self.selection.window))
        known = index.known(files) if index else self.inspected
        partitions = inspect_files(files, selection, runner, known)
        dataset, config = open_dataset(
            table, partitions, self.config, self.selection, self.polygons
        )
        cache = None
        if index:
            index.add(partitions)
            cache = open_cache(index, dataset, runner)
        else:
            self._find_groups(dataset, runner)
        groups = len(dataset.group_rows)
        check_requested(job_settings(config), groups)
        if config.sample:
            sampling.check_draws(config.sample.rows, groups, len(config.input.coordinates))
        queries = self._queries(dataset, runner) if config.score else None
        return Opened(config, dataset, DaskScanner(dataset, runner), queries, cache, self.polygons)

    def _find_groups(self, dataset: Dataset, runner: TaskRunner) -> None:
        reader = dataset.reader
        paths = frozenset(p.file.path for p in dataset.partitions if reader.has_all_columns(p))
        if paths not in self.groups:
            find_groups(dataset, runner)
        reader.groups = self.groups.setdefault(paths, reader.groups)

    def _queries(self, dataset: Dataset, runner: TaskRunner) -> QueryTable:
        assert self.config.score is not None
        selection = replace(dataset.reader.selection, also=self.config.score.keep)
        selection = _to_score(selection, selection.also) if self.to_score else selection
        source = selection.source
        table = (self.to_score or self.table).through(runner.spool)
        inspected = inspect_files(table.files, selection, runner)
        fitted = dataset.partitions  # A key that is text there must be text here.
        partitions = [*fitted, *map(selection.within_window, inspected)]
        partitions = with_text_alike(partitions, selection.keys)[len(fitted) :]
        check_partitions(partitions, selection)
        if source.geometry:
            space_of([*dataset.partitions, *partitions], source.geometry, source.crs)
        return QueryTable(partitions, selection, dataset)


def _to_score(selection: Selection, keep: Sequence[str]) -> Selection:
    """Return the selection for another table's rows, which only have to find their groups."""
    source = selection.source
    time = source.time if source.time and source.time.bucket else None
    return Selection(
        source.model_copy(update={"weight": None, "filter": [], "time": time}), None, keep
    )


def _checked(table: Table, selection: Selection) -> Table:
    """Refuse a column that the table's log does not know, before any file is opened."""
    if version := table.version:
        for name in selection.stored_names:
            if name not in version.schema.columns:
                raise missing_column(name, "the table", version.schema.available, selection)
    return table


@dataclass(frozen=True)
class Opened:
    """An opened input is ready to be scanned."""

    config: Config  # With a geometry's space resolved.
    dataset: Dataset
    scanner: DaskScanner
    queries: QueryTable | None
    cache: FileCache | None
    polygons: JobPolygons

    @property
    def source(self) -> RowSource:
        return CachedRows(self.scanner, self.cache) if self.cache else ScannedRows(self.scanner)

    def ready_to_sum(self, fit: Fit) -> tuple[Fit, DaskScanner]:
        """Return the fit and the points to sum: the cache's coreset if it has one, or the rows."""
        # A coreset is transformed already, and tiles take rows in the data's units.
        if not self.cache or (fit.tiled and any(fit.settings.transforms)):
            return fit, self.scanner
        if not (coreset := cached_coreset(self.cache, fit.statistics, fit.problems)):
            return fit, self.scanner
        points, problems = coreset
        runner = replace(self.scanner.runner, workers=self.scanner.runner.local)
        return replace(fit, problems=problems), DaskScanner(CheckedPoints(points), runner)

    def finish(self) -> RowsRead:
        """Save the cache's index, if there is one, and return what the run has read."""
        scanner, cache, dataset = self.scanner, self.cache, self.dataset
        if dataset.read.cached:
            dataset.read.cached.clear()
        filled = (partition for partition in dataset.partitions if partition.rows)
        files = {p.file.path for p in filled if dataset.reader.has_all_columns(p)}
        if cache is None:
            return RowsRead(+scanner.dropped, scanner.scans, len(files), None)
        cache.index.save()
        read = files if scanner.scans else files & cache.read
        passes = scanner.scans + len(cache.passes)
        return RowsRead(+cache.dropped, passes, len(read), not scanner.scans)
