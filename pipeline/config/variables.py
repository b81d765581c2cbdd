"""Put environment variables into a config, and keep those that may be secret out of its records.

Each `${NAME}` is swapped for a plain word before the YAML is parsed, and filled in afterwards. So
it may stand anywhere that a word can, and no value can change the config's structure.
"""

import contextlib
import os
import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Any

from pipeline.config.paths import is_public_option
from pipeline.errors import ConfigError, PipelineError

_USE = re.compile(r"\$\$\{\w*\}?|\$\{(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^}\n]*))?\}|\$\{")
_SECRET_NAME = re.compile(
    r"(^|_)(KEY|PWD|PASS|AUTH|SALT)($|_)|SECRET|TOKEN|PASSW|CREDENTIAL|APIKEY", re.IGNORECASE
)
# Under these keys, text from a variable is recorded by the variable's name.
PRIVATE_KEYS = ("filter", "derive", "storage_options")
_SHORTEST_SECRET = 4


@dataclass(repr=False)
class Variables:
    """This remembers what a config's variables stood for."""

    written: dict[str, str] = field(default_factory=dict)  # Private texts, as they were written.
    hidden: dict[str, str] = field(default_factory=dict)  # The variables' names, by their values.

    def parse(self, text: str, parser: Callable[[str], Any], key: str = "") -> Any:
        """Parse YAML that stands under a dotted `key`, with its variables filled in."""
        word, uses = f"v{secrets.token_hex(8)}x", list[str]()

        def marked(use: re.Match[str]) -> str:
            uses.append(use[0])
            return f"{word}{len(uses) - 1}x"

        parsed = parser(_USE.sub(marked, text))
        marks = re.compile(rf"{word}(\d+)x")

        def filled(value: str, keys: tuple[str, ...]) -> Any:
            written = marks.sub(lambda mark: uses[int(mark[1])], value)
            expanded = self.expand(written, keys)
            is_bare = marks.fullmatch(value) and not re.search(rf"[\"']{re.escape(written)}", text)
            return _typed(expanded, written, keys, parser) if is_bare else expanded

        return each_text(parsed, filled, tuple(key.split("."))) if uses else parsed

    def expand(self, written: str, keys: tuple[str, ...]) -> str:
        is_private = not set(keys).isdisjoint(PRIVATE_KEYS)

        def value_of(use: re.Match[str]) -> str:
            name, where = use["name"], ".".join(filter(None, keys))
            if use[0].startswith("$$"):
                return use[0][1:]
            if name is None:
                raise ConfigError(
                    f"{where}: write ${{NAME}} or ${{NAME:-default}}, or $${{ for the text itself."
                )
            value = os.environ.get(name) or use["default"]
            if value is None:
                state = "empty" if name in os.environ else "not set"
                raise ConfigError(f"{where}: the environment variable {name} is {state}.")
            if _SECRET_NAME.search(name) and not is_private:
                raise ConfigError(
                    f"{where}: {name} is named like a secret, and this key is logged and stored. "
                    "Put secrets under storage_options, or give the variable another name."
                )
            if is_private and len(value) >= _SHORTEST_SECRET:
                self.hidden[value] = f"${{{name}}}"
            return str(value)

        expanded = _USE.sub(value_of, written)
        if is_private and expanded != written:
            self.written[expanded] = written
        return expanded

    def as_written(self, data: Any) -> Any:
        """Return a config's data with the names of private variables in place of their values."""

        def restored(text: str, keys: tuple[str, ...]) -> str:
            return text if set(keys).isdisjoint(PRIVATE_KEYS) else self.written.get(text, text)

        return each_text(data, restored) if self.written else data

    def refilled(self, data: Any) -> Any:
        """Undo `as_written`, with today's environment."""

        def filled(text: str, keys: tuple[str, ...]) -> str:
            return text if set(keys).isdisjoint(PRIVATE_KEYS) else self.expand(text, keys)

        return each_text(data, filled)

    @contextlib.contextmanager
    def kept_out_of_errors(self) -> Iterator[None]:
        try:
            yield
        except PipelineError as error:
            error.args = (self.scrubbed(str(error)),)
            raise

    def scrubbed(self, message: str) -> str:
        for value in sorted(self.hidden, key=len, reverse=True):
            for spelling in (value, repr(value)[1:-1]):
                message = message.replace(spelling, self.hidden[value])
        return message


def _typed(value: str, written: str, keys: tuple[str, ...], parser: Callable[[str], Any]) -> Any:
    """Return a bare variable's value as a number, a date or a flag, if it reads back the same."""
    if _SECRET_NAME.search(written) or (
        "storage_options" in keys and not is_public_option(keys[-1])
    ):
        return value
    if not re.fullmatch(r"true|false|-?(0|[1-9]\d*)(\.\d+)?|\d{4}-\d\d-\d\d", value):
        return value
    typed = parser(value)
    return typed if isinstance(typed, int | float | date) else value


def each_text(
    data: Any, change: Callable[[str, tuple[str, ...]], Any], keys: tuple[str, ...] = ()
) -> Any:
    """Return nested data with every text changed, given the keys that lead to it."""
    if isinstance(data, Mapping):
        return {
            each_text(k, change, keys): each_text(v, change, (*keys, str(k)))
            for k, v in data.items()
        }
    if isinstance(data, list):
        return [each_text(entry, change, keys) for entry in data]
    return change(data, keys) if isinstance(data, str) else data
