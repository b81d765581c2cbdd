"""Parse the kinds of value that several sections of a config share."""

import difflib
import re
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

_LENGTH = re.compile(r"\s*(\d+\.?\d*(?:e[-+]?\d+)?|\.\d+)\s*(km|m)\s*", re.IGNORECASE)


def kilometres(text: str) -> float | None:
    """Return the length that "50km" or "300 m" stands for, or None for any other text."""
    match = _LENGTH.fullmatch(text)
    return float(match[1]) / (1 if match[2].lower() == "km" else 1000) if match else None


def suggest(word: object, choices: Sequence[str]) -> str:
    near = difflib.get_close_matches(str(word).lower(), choices, n=1)
    return f"Did you mean {near[0]!r}?" if near else f"Choose from: {', '.join(choices)}."


def plain(value: Any) -> Any:
    """Convert a NumPy array or scalar to Python's own types."""
    return value.tolist() if hasattr(value, "tolist") else value


def listed(value: Any) -> Any:
    value = plain(value)
    return list(value) if isinstance(value, list | tuple) else [value]


def switch(value: Any) -> Any:
    """Read `true` as the section with its defaults, and `false` as no section."""
    return {} if value is True else None if value is False else value


def lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def one_of(word: str, choices: Sequence[str]) -> str:
    if word not in choices:
        raise ValueError(f"unknown name. {suggest(word, choices)}")
    return word


class ExplainedError(ValueError):
    """This error is shown without the faulty value, which may hold a secret."""


Number = Annotated[float, BeforeValidator(not_a_flag), Field(allow_inf_nan=False)]
Count = Annotated[int, BeforeValidator(not_a_flag), Field(ge=1)]
Name = Annotated[str, Field(min_length=1)]
Names = Annotated[list[Name], BeforeValidator(listed)]
AnyCase = BeforeValidator(lower_case)
