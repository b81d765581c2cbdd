"""A group's keys as JSON, as a label, and as part of a file's name."""

import math
import re
from typing import Any

from pipeline.outputs.finished import Estimates


def plain(value: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def keys_of(run: Estimates, estimate: int) -> dict[str, Any]:
    names = run.config.key_names
    return {name: plain(own[estimate].as_py()) for name, own in zip(names, run.keys, strict=True)}


def label_of(run: Estimates, estimate: int, longest: int = 40) -> str:
    parts = (keys[int(estimate)].as_py() for keys in run.keys)
    text = ", ".join("(null)" if part is None else str(part) for part in parts) or "(empty)"
    text = "".join(letter if letter.isprintable() else " " for letter in text[: longest + 1])
    return text if len(text) <= longest else text[: longest - 1] + "…"


def file_stem(run: Estimates, estimate: int, number: int) -> str:
    """The number keeps apart labels that differ only in what a name cannot hold."""
    return f"{number:02d}-{re.sub(r'[^A-Za-z0-9]+', '_', label_of(run, estimate))}"
