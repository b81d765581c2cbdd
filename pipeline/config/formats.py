"""The formats that a grid can be written in: one for each module in `outputs/formats`."""

import ast
from functools import cache
from pathlib import Path
from typing import NamedTuple

_FOLDER = Path(__file__).parents[1] / "outputs" / "formats"
FORMAT_NAMES = tuple(sorted(path.stem for path in _FOLDER.glob("[a-z]*.py")))


class Format(NamedTuple):
    library: str | None = None  # Which comes with the extra of the format's own name.
    reads_tiles: bool = False  # If the grid is tiled, the workers keep the tiles for it.
    for_maps: bool = False
    mass_columns: tuple[str, ...] = ()  # Of one that shares out the mass. No key may be so named.
    last: bool = False  # In the order of writing.


@cache
def format_named(name: str) -> Format:
    """The module is read and not imported, so that checking a config loads no NumPy."""
    for statement in ast.parse((_FOLDER / f"{name}.py").read_bytes()).body:
        match statement:
            case ast.Assign([ast.Name("FORMAT")], fields):
                return Format(**ast.literal_eval(fields))
    return Format()
