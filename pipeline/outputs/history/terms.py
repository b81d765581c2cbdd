"""Settle what all periods of a history share, and refuse a run that would not fit in it.

Each of these files is written once, by the first run that gets there, and never changed.
"""

import hashlib
import json
import os
from base64 import b64decode, b64encode
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from pipeline.config import Config
from pipeline.errors import ConfigError, DataError
from pipeline.kde.spaces.alignment import Alignment
from pipeline.outputs.runs import latest
from pipeline.outputs.runs.layout import FORMAT_VERSION
from pipeline.storage import Place

_TERMS = "terms.json"


def _meaning(config: Config) -> dict[str, Any]:
    """Return, by their keys, the parts of a config that give a history's rows their meaning."""
    source, grid = config.input, config.grid
    assert source.time is not None
    meaning = {
        "the coordinates": None if source.each else source.geometry or config.axis_names,
        "the group keys": config.key_names,
        "input.crs": source.crs,
        "input.time.bucket": source.time.bucket,
        "input.time.timezone": source.time.timezone,
        "estimate.quantity": config.estimate.quantity,
        "estimate.wrap": config.estimate.wrap,
        "grid": bool(grid),
        "grid.size": grid and grid.size,
        "grid.cell": grid and grid.cell,
        "grid.bounds": grid.bounds if grid and (grid.size or grid.cell) else None,
        "output.quantiles": config.output.quantiles,
    }
    return dict(json.loads(json.dumps(meaning)))


class Terms:
    def __init__(self, folder: Place, config: Config) -> None:
        self._folder, self._meaning = folder, _meaning(config)

    def check_config(self) -> None:
        if stored := self._read(_TERMS):
            self._check_meaning(stored)
        elif any(not name.startswith(".") for name in self._folder.names()):
            raise ConfigError(f"output.history: {self._folder} is in the way. Move it.")

    def settle(self, schemas: Mapping[str, pa.Schema]) -> None:
        """Check that a run's tables fit, or if it is the first, take their columns for all."""
        packed = {name: b64encode(schemas[name].serialize()).decode() for name in schemas}
        self._check_meaning(self._settled(_TERMS, {"meaning": self._meaning, "schemas": packed}))
        for name, stored in self.schemas().items():
            for field in schemas[name]:
                if field.name not in stored.names:
                    raise self.misfit(f"its {name} table has no column {field.name!r}")

    def schemas(self) -> dict[str, pa.Schema]:
        packed = (self._read(_TERMS) or {}).get("schemas", {})
        return {name: pa.ipc.read_schema(pa.py_buffer(b64decode(packed[name]))) for name in packed}

    def alignment(self, axes: list[str], wanted: Alignment | None = None) -> Alignment | None:
        """Return these coordinates' cells. If they have none yet, take the `wanted`."""
        # A first run that never finished must not bind a config that has since been put right.
        digest = hashlib.sha256(json.dumps([axes, self._meaning]).encode()).hexdigest()[:16]
        name = f".cells/{digest}.json"
        stored = self._settled(name, wanted._asdict()) if wanted else self._read(name)
        return Alignment(tuple(stored["origin"]), tuple(stored["cell"])) if stored else None

    def misfit(self, cause: str) -> ConfigError:
        return ConfigError(
            f"output.history: this job's results would not fit in {self._folder}: {cause}. Choose "
            "another output.path, or move that folder away and backfill."
        )

    def _check_meaning(self, stored: dict[str, Any]) -> None:
        for key, before in stored["meaning"].items():
            if (now := self._meaning[key]) != before:
                raise self.misfit(f"for {key} it has {json.dumps(before)}, not {json.dumps(now)}")

    def _read(self, name: str) -> dict[str, Any] | None:
        file = self._folder / name
        try:
            content: dict[str, Any] = json.loads(file.read())
            version = int(content["format_version"])
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, KeyError, TypeError) as error:
            raise DataError(f"{file} is damaged: {error}") from None
        if version > FORMAT_VERSION:
            raise DataError(f"{file} is from a later release. Upgrade kde-pipeline.")
        return content

    def _settled(self, name: str, wanted: dict[str, Any]) -> dict[str, Any]:
        """Write the file unless it is there, and return what it then holds."""
        file: Any = self._folder / name
        content = json.dumps({"format_version": FORMAT_VERSION, **wanted}, indent=2).encode()
        while not (stored := self._read(name)):
            if file.remote:
                file.swap(None, content)
                continue
            os.makedirs(self._folder.url, exist_ok=True)
            with latest.exclusively(self._folder):
                if not file.exists():
                    file.write(content)
                    latest.flush(Path(file.url))
        return stored
