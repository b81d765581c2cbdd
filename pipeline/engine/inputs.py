"""A job's rows, from the listing of its files to the sums over them, fresh or from the cache."""

from dataclasses import dataclass, replace

from pipeline.config import Config
from pipeline.config.translation import job_settings
from pipeline.engine.folding import Folder
from pipeline.engine.incremental.index import Index
from pipeline.engine.incremental.keeper import CacheKeeper
from pipeline.engine.incremental.opening import open_keeper
from pipeline.engine.opening import find_groups, inspect_files, open_dataset
from pipeline.engine.scanner import DaskScanner
from pipeline.kde import estimation, sampling
from pipeline.kde.fit import Fit
from pipeline.kde.grid import check_requested
from pipeline.kde.kept.stand_ins import stand_ins
from pipeline.kde.kept.survey import summarise_kept
from pipeline.kde.summary import Summary
from pipeline.sources.clock import Window
from pipeline.sources.crs import space_of
from pipeline.sources.dataset import Dataset, RowsRead, check_partitions
from pipeline.sources.files import DataFile
from pipeline.sources.groups import with_text_alike
from pipeline.sources.listing import Listing, list_files
from pipeline.sources.memory import Held
from pipeline.sources.pruning import prune
from pipeline.sources.queries import QueryTable
from pipeline.sources.wanted import Wanted
from pipeline.storage import Place


@dataclass(frozen=True)
class Inputs:
    """The files that a job may read, before any is opened."""

    config: Config
    wanted: Wanted
    listing: Listing
    to_score: Listing | None

    @classmethod
    def listed(cls, config: Config, window: Window | None) -> "Inputs":
        source, score, output = config.input, config.score, config.output.path
        wanted, options = Wanted(source, window), source.storage_options
        listing = list_files(source.path, output, options)
        listing = replace(listing, files=prune(listing.files, wanted))
        to_score = (
            list_files(score.path, output, options, "score.path") if score and score.path else None
        )
        return cls(config, wanted, listing, to_score)

    @property
    def files(self) -> list[DataFile]:
        return self.listing.files + (self.to_score.files if self.to_score else [])

    def open(self, folder: Folder, cache: Place | None = None, backfill: bool = False) -> "Opened":
        """The table to score is opened too, so that a mistake in it costs no wait."""
        # A search looks at the rows in ways that follow from all of them together.
        files, searching = self.listing.files, job_settings(self.config).searches
        index = Index(cache, self.config, files, backfill) if cache and not searching else None
        wanted = replace(self.wanted, exact_spans=bool(index and self.wanted.window))
        partitions = inspect_files(files, wanted, folder, index.known(files) if index else {})
        dataset, config = open_dataset(self.listing, partitions, self.config, self.wanted)
        keeper = None
        if index:
            index.learn(partitions)
            keeper = open_keeper(index, dataset, folder)
        else:
            find_groups(dataset, folder)
        groups = len(dataset.group_rows)
        check_requested(job_settings(config), groups)
        if config.sample:
            sampling.check_draws(config.sample.rows, groups, len(config.input.coordinates))
        queries = self._queries(dataset, folder) if config.score else None
        return Opened(config, dataset, DaskScanner(dataset, folder), queries, keeper)

    def _queries(self, dataset: Dataset, folder: Folder) -> QueryTable:
        assert self.config.score is not None
        wanted = replace(dataset.reader.wanted, also=self.config.score.keep)
        source = wanted.source
        if self.to_score:  # Its rows are not selected; they only have to find their groups.
            time = source.time if source.time and source.time.bucket else None
            source = source.model_copy(update={"weight": None, "filter": [], "time": time})
            wanted = Wanted(source, None, wanted.also)
        found = inspect_files((self.to_score or self.listing).files, wanted, folder)
        fitted = dataset.partitions  # A key that is text there must be text here.
        partitions = [*fitted, *map(wanted.within_window, found)]
        partitions = with_text_alike(partitions, wanted.keys)[len(fitted) :]
        check_partitions(partitions, wanted)
        if source.geometry:
            space_of([*dataset.partitions, *partitions], source.geometry, source.crs)
        return QueryTable(partitions, wanted, dataset)


@dataclass(frozen=True)
class Opened:
    config: Config  # With a geometry's space resolved.
    dataset: Dataset
    scanner: DaskScanner
    queries: QueryTable | None
    keeper: CacheKeeper | None

    def summarise(self) -> Summary:
        settings = job_settings(self.config)
        if self.keeper:
            return summarise_kept(self.scanner, settings, self.keeper)
        return estimation.summarise(self.scanner, settings)

    def ready_to_sum(self, fit: Fit) -> Fit:
        """With stand-ins for the rows, if the cache has them. Tiles take rows in the data's
        units."""
        usable = self.keeper and not (fit.tiled and any(fit.settings.transforms))
        points = stand_ins(self.keeper, fit) if self.keeper and usable else None
        if points is None:
            return fit
        folder = self.scanner.folder
        here = DaskScanner(Held(points), replace(folder, workers=folder.local))
        return fit.on_stand_ins(points, here)

    def finish(self) -> RowsRead:
        scanner, keeper, reader = self.scanner, self.keeper, self.dataset.reader
        files = {
            p.file.path for p in self.dataset.partitions if p.rows and reader.has_all_columns(p)
        }
        if keeper is None:
            return RowsRead(+scanner.dropped, scanner.scans, len(files), None)
        keeper.index.save()
        read = files if scanner.scans else files & keeper.read
        passes = scanner.scans + len(keeper.passes)
        return RowsRead(+keeper.dropped, passes, len(read), not scanner.scans)
