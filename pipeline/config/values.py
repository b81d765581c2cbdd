"""The kinds of value in a config, in the spellings that users write them."""

import difflib
import math
import os
import re
from collections.abc import Sequence
from numbers import Real
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainSerializer, ValidationInfo

from pipeline.config.paths import public_options, resolved_path
from pipeline.errors import ConfigError

_LENGTH = re.compile(r"\s*(\d+\.?\d*(?:e[-+]?\d+)?|\.\d+)\s*(km|m)\s*", re.IGNORECASE)


def kilometres(text: str) -> float | None:
    """The length that "50km" or "300 m" stands for; None for any other text."""
    match = _LENGTH.fullmatch(text)
    return float(match[1]) / (1 if match[2].lower() == "km" else 1000) if match else None


def suggest(word: object, choices: Sequence[str]) -> str:
    near = difflib.get_close_matches(str(word).lower(), choices, n=1)
    return f"Did you mean {near[0]!r}?" if near else f"Choose from: {', '.join(choices)}."


def plain(value: Any) -> Any:
    """NumPy's arrays and scalars as Python's."""
    return value.tolist() if hasattr(value, "tolist") else value


def listed(value: Any) -> Any:
    value = plain(value)
    return list(value) if isinstance(value, list | tuple) else [value]


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _path(value: Any, info: ValidationInfo) -> str:
    if not isinstance(value, str | os.PathLike) or not str(value).strip():
        raise ValueError("expected a path")
    try:
        return resolved_path(value, (info.context or {}).get("base", ""))
    except ConfigError as error:
        raise ExplainedError(str(error)) from None


def sizes(value: Any, words: Sequence[str]) -> str | list[float]:
    """A word, a length, or positive numbers."""
    if isinstance(value, str):
        text = _lower(value)
        if text in words or 0 < (kilometres(text) or 0) < 1e12:
            return str(text)
    try:
        numbers = [float(_not_a_flag(number)) for number in listed(value)]
    except (TypeError, ValueError):
        rule = f" {suggest(value, words)}" if words and isinstance(value, str) else ""
        raise ValueError(
            f"expected {'a rule, ' if words else ''}a positive number, one per column, or on the "
            f'sphere a length such as "50km".{rule}'
        ) from None
    if not numbers or not all(1e-150 < number < 1e150 for number in numbers):
        raise ValueError("must be positive and finite")
    return numbers


def bandwidth(value: Any, rules: Sequence[str]) -> str | list[float] | list[list[float]]:
    rows = [plain(row) for row in listed(value)]
    if not any(isinstance(row, list | tuple) for row in rows):
        return sizes(value, rules)
    try:
        if all(len(row) == len(rows) for row in rows):
            return [[float(_not_a_flag(entry)) for entry in row] for row in rows]
    except TypeError:
        pass
    raise ValueError("a matrix must be square, and hold only numbers")


def one_of(word: str, choices: Sequence[str]) -> str:
    if word not in choices:
        raise ValueError(f"unknown name. {suggest(word, choices)}")
    return word


def pairs(value: Any) -> Any:
    """One column's bounds may be written without the outer list."""
    value = [plain(pair) for pair in listed(value)]
    bare = not any(isinstance(v, list | tuple) for v in value)
    return [value] if bare else value


def transforms(value: Any, names: Sequence[str]) -> list[str | dict[str, float] | None]:
    """Names, nulls, and Box-Cox exponents as {boxcox: 0.3}."""
    found: list[str | dict[str, float] | None] = []
    for entry in map(_lower, listed(value)):
        if isinstance(entry, dict) and [_lower(key) for key in entry] == ["boxcox"]:
            (exponent,) = entry.values()
            if not isinstance(_not_a_flag(exponent), Real | None) or not abs(exponent or 0) <= 20:
                raise ValueError("the Box-Cox exponent must be a number from -20 to 20")
            found.append("boxcox" if exponent is None else {"boxcox": float(exponent)})
        else:
            found.append(None if entry in (None, "none") else one_of(str(entry), names))
    return found


def limits(value: Any) -> Any:
    """Pairs in which an infinite end, a null end and a null pair all mean no limit."""
    entries = listed(value)
    whole = [[None, None] if entry is None else entry for entry in entries]
    nested = any(isinstance(plain(entry), list | tuple) for entry in entries)
    return [
        [
            None if end == open_end else end
            for end, open_end in zip(pair, (-math.inf, math.inf), strict=True)
        ]
        if isinstance(pair, list | tuple) and len(pair) == 2
        else pair
        for pair in pairs(whole if nested else entries)
    ]


def periods(value: Any) -> Any:
    """Return a pair for each circular column, and None for each straight one."""
    return [None if pair == [None, None] else pair for pair in limits(value)]


def scheduler_address(address: str) -> str:
    if "@" in address:
        raise ExplainedError("must not hold credentials; set up TLS in Dask's own config")
    return address


def _options(value: Any) -> Any:
    if not (isinstance(value, dict) and all(isinstance(key, str) for key in value)):
        raise ExplainedError("expected a section of fsspec's options")
    return value


class ExplainedError(ValueError):
    """An error whose message is whole: the value, which may hold a secret, is not added to it."""


Number = Annotated[float, BeforeValidator(_not_a_flag), Field(allow_inf_nan=False)]
Count = Annotated[int, BeforeValidator(_not_a_flag), Field(ge=1)]
Name = Annotated[str, Field(min_length=1)]
Names = Annotated[list[Name], BeforeValidator(listed)]
PathOrUrl = Annotated[str, BeforeValidator(_path)]
StorageOptions = Annotated[
    dict[str, Any], BeforeValidator(_options), PlainSerializer(public_options), Field(repr=False)
]
AnyCase = BeforeValidator(_lower)
