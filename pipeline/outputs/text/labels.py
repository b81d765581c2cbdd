"""Write a group's keys as JSON, as a label, in a message, and in a file's name."""

import math
import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from pipeline.kde.compiled.arrays import Ints
from pipeline.outputs.finished import Estimates
from pipeline.outputs.text.wording import NAMED, listed


def python_value(key: pa.Scalar) -> Any:
    """Return the key as Python holds it, or as its stored number if it is a date past year 9999."""
    try:
        return key.as_py()
    except (OverflowError, ValueError):
        return key.value


def _json_value(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def keys_of(run: Estimates, estimate: int) -> dict[str, Any]:
    """Return an estimate's keys by name, as values that JSON can hold."""
    return {name: _json_value(python_value(keys[estimate])) for name, keys in run.keys.items()}


def label_of(run: Estimates, estimate: int, longest: int = 40) -> str:
    values = (python_value(keys[int(estimate)]) for keys in run.keys.values())
    text = ", ".join("(null)" if value is None else str(value) for value in values) or "(empty)"
    text = "".join(letter if letter.isprintable() else " " for letter in text[: longest + 1])
    return text if len(text) <= longest else text[: longest - 1] + "…"


def named_groups(run: Estimates, estimates: Sequence[int] | Ints) -> str:
    """Count and name the estimates' groups: "2 of 9 groups (Lima; Oslo)"."""
    names = [label_of(run, estimate) for estimate in estimates[:NAMED]]
    return f"{len(estimates):,} of {len(run.published):,} groups ({listed(names, len(estimates))})"


def in_groups(run: Estimates, estimates: Sequence[int] | Ints) -> str:
    """Return the words that say where something holds, or nothing for a job without groups."""
    return f" in {named_groups(run, estimates)}" if run.keys else ""


def file_stem(run: Estimates, estimate: int, number: int) -> str:
    """Return a name for an estimate's file. The number keeps similar labels apart."""
    return f"{number:02d}-{re.sub(r'[^A-Za-z0-9]+', '_', label_of(run, estimate))}"
