"""Write density.zarr, with a chunk for each tile.

Zarr encodes in memory, and we store the bytes, so that each chunk lands whole and has its checksum.
"""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import zarr
from zarr.codecs import ZstdCodec

from pipeline.kde.fields.field import Field
from pipeline.kde.fields.tiling import Block, Tiling
from pipeline.kde.spaces.region.polygon import Region, masked
from pipeline.outputs.finished import Estimates, FinishedRun
from pipeline.outputs.formats.writers import WARNING_FILTERS
from pipeline.outputs.geo.georeference import geotransform, reference_system, units_of
from pipeline.outputs.runs.layout import ZARR
from pipeline.outputs.text.labels import python_value
from pipeline.storage import Place


@dataclass(frozen=True)
class ZarrArray:
    """The array has an axis of estimates if there are keys. Rasters are stored y before x."""

    name: str
    tiling: Tiling
    keyed: bool
    region: Region | None

    @classmethod
    def of(cls, run: Estimates, tiling: Tiling) -> "ZarrArray":
        return cls(run.config.estimate.quantity, tiling, bool(run.keys), run.fit.settings.region)

    def stored_order(self, estimates: Any, axes: Any) -> tuple[Any, ...]:
        ordered = axes[::-1] if len(axes) == 2 else axes
        return (estimates, *ordered) if self.keyed else tuple(ordered)

    def create(self, store: dict[str, Any], **described: Any) -> Any:
        tiling = self.tiling
        return zarr.create_array(
            store,
            name=self.name,
            shape=self.stored_order(len(tiling.groups) * tiling.adjusts, tiling.grid.size),
            chunks=self.stored_order(tiling.block * tiling.adjusts, tiling.shape),
            dtype="float64",
            fill_value=np.nan if self.region else 0.0,
            compressors=ZstdCodec(level=1, checksum=True),
            **described,
        )

    def chunk(self, block: Block) -> dict[str, bytes]:
        """Return a block's encoded chunk by its path in the run, or nothing if it is all fill."""
        store: dict[str, Any] = {}
        values = masked(self.region, self.tiling.grid, block.window, block.values, np.nan)
        values = values.swapaxes(1, 2) if len(block.window) == 2 else values
        cells = self.stored_order(slice(block.first, block.first + len(values)), block.window)
        self.create(store)[cells] = values if self.keyed else values[0]
        return {f"{ZARR}/{key}": data.to_bytes() for key, data in store.items() if "/c/" in key}


def _labels(keys: pa.Array) -> tuple[Any, dict[str, Any]]:
    """Return a key's values as a type that Zarr has, and the attributes that xarray reads."""
    if pa.types.is_timestamp(keys.type) or pa.types.is_date(keys.type):
        times = keys.cast(pa.timestamp("us", getattr(keys.type, "tz", None)), safe=False)
        ticks = times.cast(pa.int64()).fill_null(np.iinfo(np.int64).min)
        return ticks.to_numpy(), {"units": "microseconds since 1970-01-01"}
    plain = pa.types.is_integer(keys.type) or pa.types.is_boolean(keys.type)
    if pa.types.is_floating(keys.type) or (plain and not keys.null_count):
        return keys.to_numpy(zero_copy_only=False), {}
    texts = ["(null)" if key is None else str(key) for key in map(python_value, keys)]
    return np.array(texts, np.dtypes.StringDType()), {}


def write(run: FinishedRun, field: Field, folder: Path) -> None:
    """Write the metadata, and the chunks unless the workers have written them as tiles."""
    config, grid, keys = run.config, field.grid, run.config.key_names
    tiling = field.tiling
    if field.in_memory:
        tiling = Tiling.of(grid, tiling.groups, tiling.adjusts)
    array, place = ZarrArray.of(run, tiling), Place(str(folder))
    for tile in range(tiling.tiles) if field.in_memory else ():
        block = tiling.block_of(tile)
        block.values[:] = field.values[block.first : block.first + len(block.values), *block.window]
        for name, content in array.chunk(block).items():
            (place / name).write(content)

    store: dict[str, Any] = {}
    root = zarr.create_group(store, attributes={"Conventions": "CF-1.10"})
    crs = reference_system(config)
    # A name is a path in the store, so it can hold no slash.
    names = {
        n: n.replace("/", "_").replace("\\", "_").lstrip(".").removeprefix("__") or "_"
        for n in (*keys, *config.axis_names)
    }
    along = "group_" if "group" in names else "group"
    if len(keys) == 1:
        along = names[keys[0]]

    def add(name: str, values: Any, dimensions: list[str], attributes: dict[str, Any]) -> None:
        root.create_array(name, data=values, dimension_names=dimensions, attributes=attributes)

    for key, column in run.keys.items():
        labels, attributes = _labels(column.take(run.published))
        add(names[key], labels, [along], attributes)
    axes = {axis.get("axis"): axis for axis in crs.cs_to_cf()} if crs else {}
    for k, name in enumerate(config.axis_names):
        add(names[name], grid.coordinates(k), [names[name]], axes.get("XYZ"[k], {}))
    others = [names[key] for key in keys if names[key] != along]
    described = {"units": units_of(config), "cell_value": "mean" if field.cell_means else "center"}
    if others or crs:
        described["coordinates"] = " ".join([*others, "spatial_ref"] if crs else others)
    if crs:
        transform = " ".join(map(repr, geotransform(grid, north_up=False)))
        attributes = crs.to_cf() | {"spatial_ref": crs.to_wkt(), "GeoTransform": transform}
        add("spatial_ref", np.array(0), [], attributes)
        described["grid_mapping"] = "spatial_ref"
    dimensions = array.stored_order(along, [names[name] for name in config.axis_names])
    array.create(store, dimension_names=dimensions, attributes=described)
    with WARNING_FILTERS, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")  # It is not yet standard.
        zarr.consolidate_metadata(store)  # Without it xarray warns, and lists every chunk.
    for key, content in store.items():
        (place / ZARR / key).write(content.to_bytes())
