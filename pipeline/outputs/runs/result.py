"""Reading a published run."""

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
from pipeline.errors import DataError, PipelineError
from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.limits import MAX_CELLS
from pipeline.kde.spaces.grid import Grid
from pipeline.kde.spaces.space import FLAT
from pipeline.kde.spaces.sphere import SPHERE
from pipeline.outputs.runs.layout import (
    DENSITY,
    FORMAT_VERSION,
    LATEST_POINTER,
    MANIFEST,
    RUNS,
    SAMPLES,
    SCORES,
    SUMMARY,
    ZARR,
)
from pipeline.outputs.runs.ranking import Standing
from pipeline.sources.groups import places_among
from pipeline.storage import Place, place_at

if TYPE_CHECKING:
    import xarray


class Result:
    """One finished run. Its tables are read when first asked for."""

    def __init__(self, place: Place, reused: bool = False) -> None:
        self.place = place
        self.path: Any = place.url if place.remote else Path(place.url)
        self.manifest = _read_json(place / MANIFEST)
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
        """A row per group and coordinate."""
        return self._table(SUMMARY)

    @cached_property
    def density(self) -> pa.Table:
        """A row per group and cell."""
        return self._table(DENSITY)

    @cached_property
    def scores(self) -> pa.Table:
        """A row per scored row, in input order."""
        return self._table(SCORES)

    @cached_property
    def samples(self) -> pa.Table:
        """A row per group and draw."""
        return self._table(SAMPLES)

    @property
    def grid(self) -> Grid:
        spec = self.manifest["grid"]
        return Grid(
            tuple(map(tuple, spec["bounds"])),
            tuple(spec["size"]),
            SPHERE if spec["sphere"] else FLAT,
        )

    @property
    def fits_in_memory(self) -> bool:
        return (
            bool(self.grid.cells * self.manifest["groups"]["count"] <= MAX_CELLS)
            if self.manifest["grid"]
            else True
        )

    def grid_values(self) -> Floats:
        """By group, in the summary's order, and then by the axes. Cells left out are 0."""
        if not self.fits_in_memory:
            raise DataError(
                f"The grid of {self.path} is too large to hold. Use its `density` table, or add "
                "zarr to output.formats."
            )
        density = self.density
        values = np.zeros((len(self._estimates), *self.grid.size))
        values[self.cells_of(density)] = density[self.manifest["grid"]["quantity"]].to_numpy()
        return values

    def cells_of(self, density: pa.Table) -> tuple[Ints, ...]:
        """Each row's group, and its cell along each axis."""
        spec, grid = self.manifest["grid"], self.grid
        estimates, keys = self._estimates, self.manifest["groups"]["keys"]
        places = [grid.cells_at(k, density[name].to_numpy()) for k, name in enumerate(spec["axes"])]
        rows = (
            places_among(density.select(keys), estimates) if keys else np.zeros(len(density), int)
        )
        if any((numbers < 0).any() for numbers in (rows, *places)):
            raise DataError(f"{self.place / DENSITY} has rows that are not cells of its grid.")
        return rows, *places

    @property
    def _estimates(self) -> pa.Table:
        """The keys of each."""
        firsts = np.arange(0, len(self.summary), len(self.manifest["grid"]["axes"]))
        return self.summary.take(firsts).select(self.manifest["groups"]["keys"])

    def to_xarray(self) -> "xarray.DataArray":
        """The grid, with a dimension for each group key and each coordinate.

        Cells that the table left out are 0. Combinations of keys that have no rows are NaN. A
        grid too large for memory is opened lazily from its Zarr store.
        """
        try:
            import xarray
        except ImportError:
            raise PipelineError("to_xarray needs xarray: pip install xarray") from None
        if not self.fits_in_memory and self.parts(ZARR):
            options: Any = (
                {"storage_options": dict(self.place.options)} if self.place.options else {}
            )
            return xarray.open_zarr((self.place / ZARR).url, **options)[
                self.manifest["grid"]["quantity"]
            ]
        each, spec, grid = self.grid_values(), self.manifest["grid"], self.grid
        estimates = self._estimates
        labels = {key: estimates[key].unique().sort() for key in estimates.column_names}
        places = tuple(pc.index_in(estimates[key], own).to_numpy() for key, own in labels.items())
        labels |= {name: pa.array(grid.coordinates(k)) for k, name in enumerate(spec["axes"])}
        values = np.full([len(own) for own in labels.values()], np.nan)
        values[places] = each
        return xarray.DataArray(
            values,
            coords={name: own.to_numpy(zero_copy_only=False) for name, own in labels.items()},
            dims=list(labels),
            name=spec["quantity"],
            attrs={"run_id": self.manifest["run_id"], "value": spec["value"]}
            | ({"units": "km-2"} if grid.space.geographic else {}),
        )

    def damaged(self, up_to_bytes: float = math.inf) -> list[str]:
        """The files that are missing or, unless the run is larger than this, not as written."""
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
        """Its one file, or the files in its folder."""
        return [name for name in self.manifest["checksums"] if name.split("/")[0] == table]

    def read_part(self, name: str) -> pa.Table:
        place = self.place / name
        with place.failing_as(DataError, "read"):
            try:
                with pq.ParquetFile(
                    pa.py_buffer(place.read()) if place.remote else place.url
                ) as file:
                    return file.read()
            except pa.ArrowException as error:
                raise DataError(f"Cannot read {place}: {error}") from None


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
        if (folder / LATEST_POINTER).exists():
            return Result(folder / RUNS / _read_json(folder / LATEST_POINTER)["run_id"])
        if (folder / MANIFEST).exists():
            return Result(folder)
    raise DataError(f"No finished run at {folder}: it has no {LATEST_POINTER} or {MANIFEST}.")


def _read_json(path: Place) -> dict[str, Any]:
    with path.failing_as(DataError, "read"):
        text = path.read()
    try:
        content: dict[str, Any] = json.loads(text)
        version, _ = int(content["format_version"]), content["run_id"]
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(f"{path} is damaged, or not from a run: {error}") from None
    if version > FORMAT_VERSION:
        raise DataError(
            f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade kde-pipeline."
        )
    return content
