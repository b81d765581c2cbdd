"""Reading a table's footers and finding its groups, on the workers."""

from collections.abc import Sequence
from functools import partial

from pipeline.config import Config, Input
from pipeline.engine.folding import Folder
from pipeline.engine.scanner import rows_per_task
from pipeline.errors import DataError
from pipeline.sources.dataset import Dataset, Reader, check_partitions, number_columns
from pipeline.sources.groups import Groups, merge_counts
from pipeline.sources.listing import DataFile, Listing
from pipeline.sources.parquet import Partition, read_footer

_FOOTERS_PER_TASK = 64


def _read_footers(wanted: Sequence[str], files: Sequence[DataFile]) -> list[Partition]:
    return [read_footer(file, wanted) for file in files]


def read_partitions(
    listing: Listing, source: Input, folder: Folder, also: Sequence[str] = ()
) -> list[Partition]:
    """Footers, checked to hold the source's columns and those in `also`."""
    files, wanted = listing.files, [*number_columns(source), *source.group_by, *also]
    lots = [files[k : k + _FOOTERS_PER_TASK] for k in range(0, len(files), _FOOTERS_PER_TASK)]
    partitions = folder.fold("Reading footers", partial(_read_footers, wanted), lots, list.__add__)
    check_partitions(partitions, wanted, source)
    return partitions


def open_dataset(listing: Listing, config: Config, folder: Folder) -> Dataset:
    source = config.input
    partitions = read_partitions(listing, source, folder)
    dataset = Dataset(listing, partitions, Reader(partitions, source, config.estimate))
    if not dataset.rows:
        raise DataError(f"The input has no rows: its {len(partitions)} file(s) are empty.")
    if source.group_by:
        tasks = dataset.split(rows_per_task(dataset.rows))
        counts = folder.fold("Listing groups", dataset.reader.count_groups, tasks, merge_counts)
        if not len(counts):
            raise DataError("No rows are left: no file has all of the needed columns.")
        dataset.reader.groups = Groups(counts)
    return dataset
