"""`init`: a first config, from the input's columns."""

import json
import os
import re

import pyarrow as pa

from pipeline.config.secrecy import refuse_credentials
from pipeline.errors import DataError
from pipeline.sources.formats import list_columns
from pipeline.sources.formats.parquet import GEOMETRY
from pipeline.sources.listing import list_files
from pipeline.sources.rows import is_numeric

_LISTED = 60


def _quoted(text: str) -> str:
    """JSON's strings are YAML's too, so no name can end a comment or start a key."""
    plain = re.fullmatch(r"[A-Za-z][\w.]{3,}", text, re.ASCII)
    words = "true", "false", "null"
    return (
        text
        if plain and text.lower() not in words
        else json.dumps(text, ensure_ascii=not text.isprintable())
    )


def _named(names: list[str], pattern: str) -> str | None:
    return next((name for name in names if re.search(pattern, name, re.IGNORECASE)), None)


def starter_config(path: str) -> str:
    refuse_credentials(path)
    path = path.rstrip("/") if "://" in path else os.path.abspath(os.path.expanduser(path))
    files = list_files([path], os.devnull, key="the path").files
    columns = list_columns(files[0]) | dict.fromkeys(files[0].folder_keys, pa.string())
    numbers = [name for name, kind in columns.items() if is_numeric(kind) and kind != pa.null()]
    times = [
        name
        for name, kind in columns.items()
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind)
    ]
    time = (
        times[0] if times else _named([n for n in columns if n not in numbers], "date|time|^day$")
    )
    texts = [
        n
        for n, kind in columns.items()
        if "string" in str(kind) and not kind.num_fields and n != time
    ]
    shapes = [name for name, kind in columns.items() if kind == GEOMETRY]
    lon, lat = (
        _named(numbers, rf"(^|[ _.])({words})$")
        for words in ("lon|lng|long|longitude", "lat|latitude")
    )
    measures = sorted(
        numbers, key=lambda n: (bool(_named([n], "(^|_)id$")), pa.types.is_integer(columns[n]))
    )
    if shapes:
        space = f"geometry: {_quoted(shapes[0])}"
    elif lon and lat:
        space = f"lon: {_quoted(lon)}\n  lat: {_quoted(lat)}"
    elif measures:
        space = f"columns: [{_quoted(measures[0])}]  # Up to three, for a grid."
    else:
        raise DataError(
            f"{files[0].path} has no column of numbers or points: {', '.join(columns)}."
        )
    weight = next(
        (name for name in measures if name not in (lon, lat) and _quoted(name) not in space),
        "weight",
    )
    listed = [
        f"#   {_quoted(name)}: "
        f"{'geometry' if kind == GEOMETRY else json.dumps(str(kind))[1:-1][:60]}"
        for name, kind in list(columns.items())[:_LISTED]
    ]
    name = re.sub(r"\W+", "_", os.path.basename(re.sub(r"/[^/]*[*?].*", "", path)).split(".")[0])
    key, on_map = _quoted(texts[0] if texts else "group"), bool(shapes or (lon and lat))
    bandwidth = 'cv, or a length such as "50km"' if on_map else "sheather_jones, cv or a number"
    return "\n".join(
        [
            f"# {len(files):,} file(s). The columns of the first:",
            *listed,
            *[f"#   and {len(columns) - _LISTED:,} more"] * (len(columns) > _LISTED),
            "input:",
            f"  path: {_quoted(path)}",
            f"  {space}",
            f"  # weight: {_quoted(weight)}",
            f"  # group_by: [{key}]",
            f'  # filter: [[{key}, "==", value]]',
            f"  # time: "
            f"{{column: {_quoted(time or 'time')}, bucket: day, window: 7d, timezone: UTC}}",
            "estimate:",
            f"  bandwidth: auto  # Or {bandwidth}.",
            *["  # transform: log  # For a long tail.", "  # support: [0, null]  # Hard limits."]
            * (not on_map),
            "output:",
            f"  path: out/{name or 'density'}  # Relative to this file.",
            "  # keep_runs: 30",
            "# incremental: true",
            '# schedule: {cron: "0 3 * * *", timezone: UTC}',
        ]
    )
