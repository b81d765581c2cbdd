"""Write a first config for `init`, from the input's columns."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from pipeline.config import load_config
from pipeline.config.loading import apply_override
from pipeline.config.paths import public_options, resolved_path
from pipeline.errors import DataError
from pipeline.sources.readers import csv
from pipeline.sources.readers.dispatch import list_columns
from pipeline.sources.readers.parquet import GEOMETRY
from pipeline.sources.rows import is_numeric
from pipeline.sources.tables.files import DataFile
from pipeline.sources.tables.listing import list_files
from pipeline.sources.tables.request import TableRequest

_LISTED = 60
_COORDINATE_KEYS = {"columns", "lon", "lat", "geometry"}

Columns = Mapping[str, pa.DataType]


def starter_config(path: str, overrides: Sequence[str] = ()) -> str:
    """Return a config for the table, with comments. Each override is `section.key=VALUE`."""
    path, given = resolved_path(path), dict[str, Any]()
    for override in overrides:
        apply_override(override, given)
    reading = {key: _section(given, "input").get(key) for key in ("csv", "storage_options")}
    minimal = {"input": {"path": path, "columns": "x", **reading}, "output": {"path": os.devnull}}
    source = load_config(minimal).input
    files = list_files(
        [path], TableRequest(os.devnull), source.storage_options, key="the path"
    ).files
    columns = dict.fromkeys(files[0].partition_values, pa.string())
    columns |= list_columns(files[0], source.csv)

    name = re.sub(r"\W+", "_", os.path.basename(re.sub(r"/[^/]*[*?].*", "", path)).split(".")[0])
    config: dict[str, Any] = {
        "input": {"path": path},
        "estimate": {"bandwidth": "auto"},
        "output": {"path": f"out/{name or 'density'}"},
    }
    if not _COORDINATE_KEYS & _section(given, "input").keys():
        config["input"] |= _coordinates(columns, files[0])
    if files[0].is_csv and (mark := csv.likely_decimal_mark(files[0], source.csv)):
        config["input"]["csv"] = {"decimal": mark}
    for override in overrides:
        apply_override(override, config)
    load_config(config)
    for section in (config["input"], config["output"]):  # The text may end up in a log.
        if options := section.get("storage_options"):
            section["storage_options"] = public_options(options)
    return "\n".join([*_column_list(columns, len(files)), *_with_comments(config, columns)])


def _section(config: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    return section if isinstance(section := config.get(name), Mapping) else {}


def _words(name: str) -> list[str]:
    """Split a name such as `decimalLongitude` or `location-long` into its words."""
    return re.findall(r"[a-z]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _named(names: Sequence[str], *words: str) -> str | None:
    """Return the first name that ends in one of the words, or in one of them and a unit."""
    for name in names:
        named = [word for word in _words(name) if word not in ("deg", "degrees", "dd", "wgs", "84")]
        if named and named[-1] in words:
            return name
    return None


def _measures(columns: Columns) -> list[str]:
    """Return the columns of numbers, with the likeliest measurements first."""
    numbers = [name for name, kind in columns.items() if is_numeric(kind) and kind != pa.null()]
    return sorted(numbers, key=lambda n: (bool(_named([n], "id")), pa.types.is_integer(columns[n])))


def _coordinates(columns: Columns, file: DataFile) -> dict[str, Any]:
    measures = _measures(columns)
    lon = _named(measures, "lon", "lng", "long", "longitude", "decimallongitude")
    lat = _named(measures, "lat", "latitude", "decimallatitude")
    if shapes := [name for name, kind in columns.items() if kind == GEOMETRY]:
        return {"geometry": shapes[0]}
    if lon and lat:
        return {"lon": lon, "lat": lat}
    if not measures:
        raise DataError(f"{file.path} has no column of numbers or points: {', '.join(columns)}.")
    return {"columns": measures[:1]}


def _as_yaml(value: Any) -> str:
    """Return a value as YAML, with JSON's quoting, so no name can end a comment or start a key."""
    if isinstance(value, list):
        return f"[{', '.join(map(_as_yaml, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_as_yaml(k)}: {_as_yaml(v)}' for k, v in value.items())}}}"
    if not isinstance(value, str):
        return value.isoformat() if hasattr(value, "isoformat") else json.dumps(value)
    plain = re.fullmatch(r"[A-Za-z][\w./]{3,}", value, re.ASCII)
    if plain and value.lower() not in ("true", "false", "null"):
        return value
    return json.dumps(value, ensure_ascii=not value.isprintable())


def _column_list(columns: Columns, files: int) -> list[str]:
    lines = [f"# {files:,} file(s). The columns of the first:"]
    for name, kind in list(columns.items())[:_LISTED]:
        described = "geometry" if kind == GEOMETRY else json.dumps(str(kind))[1:-1][:60]
        lines.append(f"#   {_as_yaml(name)}: {described}")
    if len(columns) > _LISTED:
        lines.append(f"#   and {len(columns) - _LISTED:,} more")
    return lines


def _with_comments(config: Mapping[str, Any], columns: Columns) -> list[str]:
    """Write the config, with remarks on its keys, and in comments the keys that users add next."""
    source, measures = config["input"], _measures(columns)
    on_map = "columns" not in source
    others = [name for name in columns if name not in measures]
    times = [n for n in others if pa.types.is_timestamp(columns[n]) or pa.types.is_date(columns[n])]
    time = times[0] if times else _named(others, "date", "time", "datetime", "timestamp", "day")
    texts = [n for n in others if "string" in str(columns[n]) and not columns[n].num_fields]
    key = _as_yaml(next((name for name in texts if name != time), "group"))
    used = source.values()
    unused = [name for name in measures if [name] not in used and name not in used]
    time = _as_yaml(time or "time")
    rules = 'cv, or a length such as "50km"' if on_map else "sheather_jones, cv or a number"
    remarks = {
        "input.columns": "Up to three, for a grid.",
        "input.csv": "Check that the decimal mark is right.",
        "estimate.bandwidth": f"Or {rules}.",
        "output.path": "Relative to this file.",
    }
    for_columns = {"transform": "log  # For a long tail.", "support": "[0, null]  # Hard limits."}
    suggestions = {
        "input": {
            "weight": _as_yaml(unused[0] if unused else "weight"),
            "group_by": f"[{key}]",
            "filter": f'[[{key}, "==", value]]',
            "time": f"{{column: {time}, bucket: day, window: 7d, timezone: UTC}}",
        },
        "estimate": {} if on_map else for_columns,
        "output": {"keep_runs": "30"},
    }
    if "decimal" not in _section(source, "csv"):
        del remarks["input.csv"]
    lines = []
    for section, suggested in suggestions.items():
        lines.append(f"{section}:")
        given = _section(config, section)
        for name, value in given.items():
            remark = remarks.get(f"{section}.{name}")
            lines.append(f"  {name}: {_as_yaml(value)}" + (f"  # {remark}" if remark else ""))
        lines += [f"  # {name}: {value}" for name, value in suggested.items() if name not in given]
    lines += [f"{k}: {_as_yaml(v)}" for k, v in config.items() if k not in suggestions]
    last = {"incremental": "true", "schedule": '{cron: "0 3 * * *", timezone: UTC}'}
    return lines + [f"# {name}: {value}" for name, value in last.items() if name not in config]
