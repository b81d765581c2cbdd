"""Write a first config for `init`, from the input's columns."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from pipeline.config import Input, load_config
from pipeline.config.expressions import sql_name
from pipeline.config.loading import apply_override
from pipeline.config.paths import public_options, resolved_path
from pipeline.errors import DataError
from pipeline.sources.readers import csv
from pipeline.sources.readers.dispatch import list_columns
from pipeline.sources.readers.parquet import GEOMETRY
from pipeline.sources.rows import is_numeric
from pipeline.sources.tables.files import Table
from pipeline.sources.tables.listing import list_input
from pipeline.sources.tables.request import TableRequest

_LISTED = 60
_LONGITUDES = "lon", "lng", "long", "longitude", "decimallongitude"
_LATITUDES = "lat", "latitude", "decimallatitude"
_COORDINATE_KEYS = {"columns", "each", "lon", "lat", "geometry"}

Columns = Mapping[str, pa.DataType]


def starter_config(path: str | None, overrides: Sequence[str] = ()) -> str:
    """Return a config for the table, with comments. Each override is `section.key=VALUE`."""
    given: dict[str, Any] = {}
    for override in overrides:
        apply_override(override, given)
    wanted = _section(given, "input")
    place = {"path": resolved_path(path)} if path else {}
    reading = {key: wanted.get(key) for key in ("table", "version", "csv", "storage_options")}
    minimal = {"input": {**place, "columns": "x", **reading}, "output": {"path": os.devnull}}
    source = load_config(minimal).input
    table = list_input(source, TableRequest(os.devnull, None, source.version))
    files, columns = table.files, _columns_of(table, source)
    where = source.table.name.rpartition(".")[2] if source.table else place["path"]
    stem = os.path.basename(re.sub(r"/[^/]*[*?].*|/metadata/[^/]*\.json$", "", where))
    name = re.sub(r"\W+", "_", stem.split(".")[0])
    config: dict[str, Any] = {
        "input": place,
        "estimate": {"bandwidth": "auto"},
        "output": {"path": f"out/{name or 'density'}"},
    }
    if not _COORDINATE_KEYS & wanted.keys():
        config["input"] |= _coordinates(columns, where)
    if files and files[0].is_csv and (mark := csv.likely_decimal_mark(files[0], source.csv)):
        config["input"]["csv"] = {"decimal": mark}
    for override in overrides:
        apply_override(override, config)
    load_config(config)
    for section in (config["input"], config["output"]):  # The text may end up in a log.
        if options := section.get("storage_options"):
            section["storage_options"] = public_options(options)
    return "\n".join([*_column_list(columns, table), *_with_comments(config, columns)])


def _columns_of(table: Table, source: Input) -> dict[str, pa.DataType]:
    """Return the columns by a table's log, or else those of its first file and its folders."""
    if table.version:
        return {name: column.kind for name, column in table.version.schema.columns.items()}
    first = table.files[0]
    return dict.fromkeys(first.partition_values, pa.string()) | list_columns(first, source.csv)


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


def _coordinates(columns: Columns, where: str) -> dict[str, Any]:
    measures = _measures(columns)
    lon = _named(measures, *_LONGITUDES)
    lat = _named(measures, *_LATITUDES)
    if shapes := [name for name, kind in columns.items() if kind == GEOMETRY]:
        return {"geometry": shapes[0]}
    if lon and lat:
        return {"lon": lon, "lat": lat}
    scaled = {
        name: re.sub(r"(?i)_?e7$", "", name) for name in measures if name[-2:].lower() == "e7"
    }
    by_stem = {stem: name for name, stem in scaled.items()}
    if (lon := _named([*by_stem], *_LONGITUDES)) and (lat := _named([*by_stem], *_LATITUDES)):
        derive = {
            "lon": f"{sql_name(by_stem[lon])} / 1e7",
            "lat": f"{sql_name(by_stem[lat])} / 1e7",
        }
        return {"derive": derive, "lon": "lon", "lat": "lat"}
    if not measures:
        raise DataError(f"{where} has no column of numbers or points: {', '.join(columns)}.")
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


def _column_list(columns: Columns, table: Table) -> list[str]:
    lines = [f"# {len(table.files):,} file(s). The columns of the first:"]
    if version := table.version:
        lines = [
            f"# {version.format.capitalize()}, with {len(table.files):,} file(s). Its columns:"
        ]
    for name, kind in list(columns.items())[:_LISTED]:
        described = "geometry" if kind == GEOMETRY else json.dumps(str(kind))[1:-1][:60]
        lines.append(f"#   {_as_yaml(name)}: {described}")
    if len(columns) > _LISTED:
        lines.append(f"#   and {len(columns) - _LISTED:,} more")
    return lines


def _with_comments(config: Mapping[str, Any], columns: Columns) -> list[str]:
    """Write the config, with remarks on its keys, and in comments the keys that users add next."""
    source, measures = config["input"], _measures(columns)
    on_map = not {"columns", "each"} & source.keys()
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
