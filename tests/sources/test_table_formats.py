"""A table format of the test's own, with partition values and deleted rows, through the seam."""

import json
import os
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline.sources.tables import listing
from pipeline.sources.tables.files import DataFile, Table
from pipeline.storage import Entry


@dataclass(frozen=True)
class Positions:
    rows: tuple

    @property
    def identity(self):
        return repr(self.rows)

    def among(self, first_row, rows):
        return np.array([k - first_row for k in self.rows if 0 <= k - first_row < rows], int)


def open_ledger(place, output):
    if not (place / "ledger.json").exists():
        return None
    files = []
    for name, (shop, deleted) in json.loads((place / "ledger.json").read()).items():
        path = (place / name).url
        entry = Entry.of(os.stat(path))
        files.append(DataFile(path, entry, {"shop": shop}, path, deleted=Positions(tuple(deleted))))
    return Table(files, [])


@pytest.mark.parametrize("incremental", [False, True])
@pytest.mark.parametrize("selection", [{}, {"group_by": "shop", "filter": [["x", "<", 8]]}])
def test_only_live_rows_count(run, tmp_path, monkeypatch, incremental, selection):
    monkeypatch.setattr(listing, "TABLE_FORMATS", [open_ledger, *listing.TABLE_FORMATS])
    (folder := tmp_path / "ledger").mkdir()
    for name in ("live", "dead"):
        pq.write_table(pa.table({"x": np.arange(10.0)}), folder / f"{name}.parquet", 3)
    for deleted in ([], [0, 4, 9]):  # The second run must notice, though no file has changed.
        (folder / "ledger.json").write_text(json.dumps({"live.parquet": ["north", deleted]}))
        score = {"keep": ["x"]}
        result = run(
            folder, columns="x", force=False, incremental=incremental, score=score, **selection
        )
        live = [x for x in range(8 if selection else 10) if x not in deleted]
        (row,) = result.summary.to_pylist()
        assert (row["rows"], row["mean"]) == (len(live), pytest.approx(np.mean(live)))
        assert row.get("shop") == ("north" if selection else None)
        assert result.scores["x"].to_pylist() == live
