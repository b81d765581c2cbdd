"""Read the name of a coordinate reference system (CRS). pyproj is loaded only if there is one."""

from functools import cache
from typing import Any

from pipeline.errors import ConfigError

_SYMBOLS = {"metre": "m", "kilometre": "km", "foot": "ft", "US survey foot": "ftUS"}


def parsed_crs(text: str) -> Any:
    """Return pyproj's reference system for the text, or None if it names none."""
    import pyproj

    try:
        return pyproj.CRS(text)
    except pyproj.exceptions.CRSError:
        return None


def checked_crs(text: str) -> Any:
    if (crs := parsed_crs(text)) is None:
        raise ConfigError(f"input.crs: {text!r} is not a reference system, such as EPSG:32615.")
    return crs


@cache
def linear_unit(text: str) -> tuple[str, float] | None:
    """Return the symbol of a system's unit and its length in km, or None if it is an angle."""
    crs = checked_crs(text)
    if crs.is_geographic or len(crs.axis_info) < 2:
        return None
    name, metres = crs.axis_info[0].unit_name, crs.axis_info[0].unit_conversion_factor
    return _SYMBOLS.get(name, name), metres / 1000
