"""Read a published run."""

import hashlib
import json
import math
import os
from collections.abc import Mapping
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline.config.paths import resolved_path
from pipeline.config.schema import EACH_KEY
from pipeline.errors import DataError, PipelineError
from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.limits import MAX_CELLS
from pipeline.kde.spaces.grid import Grid
from pipeline.kde.spaces.space import FLAT
from pipeline.kde.spaces.sphere import SPHERE
from pipeline.outputs.formats.region_table import region_in
from pipeline.outputs.runs import layout
from pipeline.outputs.runs.ranking import Standing
from pipeline.sources.groups import indices_among
from pipeline.storage import Place, place_at

if TYPE_CHECKING:
    import xarray


class Result:
    """A result is one finished run. Its tables are read when they are first asked for."""

    def __init__(self, place: Place, reused: bool = False) -> None:
        self.place = place
        self.path: Any = place.url if place.remote else Path(place.url)
        self.manifest = _read_json(place / layout.MANIFEST)
        self.reused = reused  # The job was not run again, as nothing had changed.
        self.superseded = False  # When it was published, a run that outranks it was there already.
        self.deleted_runs: list[str] = []  # The ids of those that `keep_runs` then deleted.

    @property
    def as_of(self) -> str | None:
        return (self.manifest.get("window") or {}).get("as_of")

    @property
    def standing(self) -> Standing:
        return Standing(self.manifest["run_id"], self.as_of)

    def __repr__(self) -> str:
        return f"Result({str(self.path)!r})"

    @cached_property
    def summary(self) -> pa.Table:
        """The summary has a row for each group and coordinate."""
        return self._table(layout.SUMMARY)

    @cached_property
    def density(self) -> pa.Table:
        """The density table has a row for each group and cell."""
        return self._table(layout.DENSITY)

    @cached_property
    def scores(self) -> pa.Table:
        """The scores have a row for each scored row, in input order."""
        return self._table(layout.SCORES)

    @cached_property
    def samples(self) -> pa.Table:
        """The samples have a row for each group and draw."""
        return self._table(layout.SAMPLES)

    @cached_property
    def zones(self) -> pa.Table:
        """The zones have a row for each group and zone."""
        return self._table(layout.ZONES)

    @cached_property
    def each(self) -> dict[str, "Result"]:
        """For a job with `input.each`, this holds each column's part of the run, by its name."""
        return {name: _Column(self, name) for name in self.manifest.get("each", ())}

    def _one_grid(self) -> dict[str, Any]:
        if self.each:
            name = next(iter(self.each))
            raise DataError(f"Each column has a grid of its own. Choose one, as in each[{name!r}].")
        if not self.manifest["grid"]:
            raise DataError(f"{self.path} has no grid: its config did not ask for one.")
        return dict(self.manifest["grid"])

    @property
    def grid(self) -> Grid:
        spec = self._one_grid()
        space = SPHERE if spec["sphere"] else FLAT
        return Grid(tuple(map(tuple, spec["bounds"])), tuple(spec["size"]), space)

    @property
    def fits_in_memory(self) -> bool:
        groups: int = self.manifest["groups"]["count"]
        return not self.manifest["grid"] or self.grid.cells * groups <= MAX_CELLS

    def grid_values(self) -> Floats:
        """Return the values by group, in the summary's order, then by axis.

        Cells that the table left out are 0, or NaN if they lie outside the run's region.
        """
        if not self.fits_in_memory:
            raise DataError(
                f"The grid of {self.path} is too large to hold. Use its `density` table, or add "
                "zarr to output.formats."
            )
        size, density = self.grid.size, self.density
        values = np.zeros((len(self._estimates), *size))
        values[self.cells_of(density)] = density[self.manifest["grid"]["quantity"]].to_numpy()
        if self.parts(layout.REGION):
            region = region_in(self._table(layout.REGION), self.grid.space.geographic)
            values[:, ~region.holds_centres(self.grid)] = np.nan
        return values

    def cells_of(self, density: pa.Table) -> tuple[Ints, ...]:
        """Return each row's group, and its cell along each axis."""
        spec, grid = self.manifest["grid"], self.grid
        estimates, keys = self._estimates, self.manifest["groups"]["keys"]
        places = [grid.cells_at(k, density[name].to_numpy()) for k, name in enumerate(spec["axes"])]
        rows = np.zeros(len(density), int)
        if keys:
            rows = indices_among(density.select(keys), estimates)
        if any((numbers < 0).any() for numbers in (rows, *places)):
            table = self.place / layout.DENSITY
            raise DataError(f"{table} has rows that are not cells of its grid.")
        return rows, *places

    @property
    def _estimates(self) -> pa.Table:
        """This table holds the keys of each estimate."""
        firsts = np.arange(0, len(self.summary), len(self.manifest["grid"]["axes"]))
        return self.summary.take(firsts).select(self.manifest["groups"]["keys"])

    def to_xarray(self) -> "xarray.DataArray":
        """Return the grid, with a dimension for each group key and each coordinate.

        Cells that the table left out are 0. Those outside a region, and combinations of keys that
        have no rows, are NaN. A grid too large for memory is opened lazily from its Zarr store.
        """
        try:
            import xarray
        except ImportError:
            raise PipelineError("to_xarray needs xarray: pip install xarray") from None
        spec = self._one_grid()
        if not self.fits_in_memory and self.parts(layout.ZARR):
            store = self.place / layout.ZARR
            options: Any = {"storage_options": dict(store.options)} if store.options else {}
            return xarray.open_zarr(store.url, **options)[spec["quantity"]]
        by_estimate, grid, estimates = self.grid_values(), self.grid, self._estimates
        labels = {key: estimates[key].unique().sort() for key in estimates.column_names}
        places = tuple(pc.index_in(estimates[key], labels[key]).to_numpy() for key in labels)
        labels |= {name: pa.array(grid.coordinates(k)) for k, name in enumerate(spec["axes"])}
        coords = {name: column.to_numpy(zero_copy_only=False) for name, column in labels.items()}
        values = np.full([len(column) for column in coords.values()], np.nan)
        values[places] = by_estimate
        attrs = {"run_id": self.manifest["run_id"], "value": spec["value"]}
        if grid.space.geographic:
            attrs["units"] = "km-2"
        return xarray.DataArray(values, coords, list(coords), name=spec["quantity"], attrs=attrs)

    def damaged(self, up_to_bytes: float = math.inf) -> list[str]:
        """Return the files that are missing or, if the run is within this size, altered."""
        with self.place.failing_as(DataError, "read"):
            files, checksums = self.place.files(), self.manifest["checksums"]
            reread = sum(entry.size for entry in files.values()) <= up_to_bytes
            return [
                name
                for name, expected in checksums.items()
                if name not in files or (reread and checksum(self.place / name) != expected)
            ]

    def _table(self, name: str) -> pa.Table:
        if not (parts := self.parts(name)):
            raise DataError(f"{self.path} has no {name}: its config did not ask for one.")
        return pa.concat_tables(map(self.read_part, parts))

    def parts(self, table: str) -> list[str]:
        """Return the name of a table's one file, or those of the files in its folder."""
        return [name for name in self.manifest["checksums"] if name.split("/")[0] == table]

    def read_part(self, name: str) -> pa.Table:
        place = self.place / name
        with place.failing_as(DataError, "read"):
            try:
                source = pa.py_buffer(place.read()) if place.remote else place.url
                with pq.ParquetFile(source) as file:
                    return file.read()
            except pa.ArrowException as error:
                raise DataError(f"Cannot read {place}: {error}") from None


class _Column(Result):
    """This is one column of a run with `input.each`. It reads as a job of its own would."""

    def __init__(self, run: Result, name: str) -> None:
        self.place, self.path, self.reused = run.place, run.path, run.reused
        self.superseded, self.deleted_runs = run.superseded, run.deleted_runs
        self.manifest, self._name = run.manifest | run.manifest["each"][name] | {"each": {}}, name

    def read_part(self, name: str) -> pa.Table:
        table = super().read_part(name)
        table = table.filter(pc.equal(table[EACH_KEY], self._name))
        return table if name == layout.SUMMARY else table.drop_columns(EACH_KEY)


def checksum(place: Place) -> str:
    digest = hashlib.sha256()
    with place.open() as file:
        while chunk := file.read(1 << (23 if place.remote else 18)):
            digest.update(chunk)
    return f"sha256:{digest.hexdigest()}"


def load_run(path: str | PathLike[str], options: Mapping[str, Any] | None = None) -> Result:
    text = resolved_path(path)
    folder = place_at(text if "://" in text else os.path.realpath(text), options)
    with folder.failing_as(DataError, "read"):
        if (pointer := folder / layout.LATEST_POINTER).exists():
            return Result(folder / layout.RUNS / _read_json(pointer)["run_id"])
        if (folder / layout.MANIFEST).exists():
            return Result(folder)
    missing = f"{layout.LATEST_POINTER} or {layout.MANIFEST}"
    raise DataError(f"No finished run at {folder}: it has no {missing}.")


def _read_json(path: Place) -> dict[str, Any]:
    with path.failing_as(DataError, "read"):
        text = path.read()
    try:
        content: dict[str, Any] = json.loads(text)
        version, _ = int(content["format_version"]), content["run_id"]
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(f"{path} is damaged, or not from a run: {error}") from None
    if version > layout.FORMAT_VERSION:
        raise DataError(
            f"{path} has format version {version}, and this release reads up to "
            f"{layout.FORMAT_VERSION}. Upgrade kde-pipeline."
        )
    return content
