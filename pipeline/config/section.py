"""Define what all sections of a config have in common."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from pipeline.config.values import ExplainedError, suggest


class Section(BaseModel):
    """A section is frozen, and refuses an unknown key with a hint."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        """Refuse unknown keys, and drop those that were left empty."""
        if not isinstance(data, Mapping):
            return data
        for key in data:
            if key not in cls.model_fields:
                raise ExplainedError(f"unknown key {key!r}. {cls._hint(key)}")
        return {key: value for key, value in data.items() if value is not None}

    @classmethod
    def _hint(cls, key: object) -> str:
        for kind in Section.__subclasses__():
            if key in kind.model_fields and kind.__name__ != "Config":
                section = kind.__name__.removesuffix("Options").removeprefix("Catalog")
                return f"It belongs under {section.lower()!r}."
        return suggest(key, list(cls.model_fields))
