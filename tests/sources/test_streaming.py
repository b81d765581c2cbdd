"""Large files are shared among tasks and never held whole."""

import numpy as np
import pyarrow as pa

from pipeline.config import Input
from pipeline.sources.dataset import split
from pipeline.sources.readers.dispatch import inspect, read_batches
from pipeline.sources.selection.selection import Selection
from pipeline.sources.tables.listing import list_files
from pipeline.sources.tables.request import TableRequest


def partitions_of(folder):
    wanted = Selection(Input(path=folder, columns="x"))
    return [
        inspect(file, wanted, 0) for file in list_files([str(folder)], TableRequest("out")).files
    ]


def test_work_is_split_by_row_groups(write):
    tasks = split(partitions_of(write({"x": np.arange(1000.0)}, files=2, row_group_size=50)), 150)
    assert [sum(piece.rows for piece in task) for task in tasks] == [150] * 6 + [100]
    values = [
        batch["x"].to_numpy()
        for task in tasks
        for piece in task
        for _, batch in read_batches(piece.partition, piece.row_groups, ["x"])
    ]
    assert (np.concatenate(values) == np.arange(1000)).all()


def test_one_huge_row_group_is_streamed(write, rng):
    rows = 6_000_000
    (partition,) = partitions_of(write({"x": rng.random(rows)}, row_group_size=rows))
    before = pa.total_allocated_bytes()
    held = [pa.total_allocated_bytes() - before for _ in read_batches(partition, [0], ["x"])]
    assert partition.row_groups == (rows,)
    assert max(held) < 8 * rows / 5
