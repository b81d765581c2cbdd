"""Reading a published run."""

import json
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline.errors import DataError, PipelineError
from pipeline.kde.grid import Grid
from pipeline.outputs.layout import (
    DENSITY,
    FORMAT_VERSION,
    LATEST_POINTER,
    MANIFEST,
    RUNS,
    SAMPLES,
    SCORES,
    SUMMARY,
)

if TYPE_CHECKING:
    import xarray


class Result:
    """One finished run. Its tables are read when first asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = _read_json(path / MANIFEST)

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

    def to_xarray(self) -> "xarray.DataArray":
        """The grid, with a dimension for each group key and each coordinate.

        Cells that the table left out are 0. Combinations of keys that have no rows are NaN.
        """
        try:
            import xarray
        except ImportError:
            raise PipelineError("to_xarray needs xarray: pip install xarray") from None
        density, spec, keys = self.density, self.manifest["grid"], self.manifest["groups"]["keys"]
        grid = Grid(tuple(map(tuple, spec["bounds"])), tuple(spec["size"]), spec["sphere"])
        labels = {key: self.summary[key].unique().sort() for key in keys}
        labels |= {name: pa.array(grid.coordinates(k)) for k, name in enumerate(spec["axes"])}

        def places(table: pa.Table, names: list[str]) -> tuple[Any, ...]:
            return tuple(pc.index_in(table[name], labels[name]).to_numpy() for name in names)

        values = np.full([len(own) for own in labels.values()], np.nan)
        values[places(self.summary, keys)] = 0.0
        values[places(density, list(labels))] = density[spec["quantity"]].to_numpy()
        return xarray.DataArray(
            values,
            coords={name: own.to_numpy(zero_copy_only=False) for name, own in labels.items()},
            dims=list(labels),
            name=spec["quantity"],
            attrs={"run_id": self.manifest["run_id"], "value": spec["value"]}
            | ({"units": "km-2"} if grid.sphere else {}),
        )

    def _table(self, name: str) -> pa.Table:
        if name not in self.manifest["checksums"]:
            raise DataError(f"{self.path} has no {name}: its config did not ask for one.")
        try:
            with pq.ParquetFile(self.path / name) as file:
                return file.read()
        except (OSError, pa.ArrowException) as error:
            raise DataError(f"Cannot read {self.path / name}: {error}") from None


def load_run(path: str | PathLike[str]) -> Result:
    folder = Path(path).expanduser().resolve()
    if (folder / LATEST_POINTER).exists():
        return Result(folder / RUNS / _read_json(folder / LATEST_POINTER)["run_id"])
    if (folder / MANIFEST).exists():
        return Result(folder)
    raise DataError(f"No finished run at {folder}: it has no {LATEST_POINTER} or {MANIFEST}.")


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        version = int(content["format_version"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DataError(f"{path} is missing, damaged or not from a run: {error}") from None
    if version > FORMAT_VERSION:
        raise DataError(
            f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade kde-pipeline."
        )
    return content
