"""Keeping credentials out of whatever is stored or shown."""

import re
from collections.abc import Mapping
from typing import Any

from pipeline.errors import ConfigError

# Any other option may be a secret. These are kept so that `verify` can find the input again.
_PUBLIC = {"anon", "client_kwargs", "endpoint_url", "profile", "region_name", "requester_pays"}
_CREDENTIALS = re.compile(
    r"://[^/@]*:[^@]*@|^(?:https?|abfss?|az)://(?:[^?]*\?.*=)|^https?://[^/]*@"
)


def holds_credentials(url: str) -> bool:
    return bool(_CREDENTIALS.search(url))


def public_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: public_options(value) if isinstance(value, Mapping) else value
        for key, value in options.items()
        if key in _PUBLIC and not holds_credentials(str(value))
    }


def refuse_credentials(url: str) -> None:
    if holds_credentials(url):
        raise ConfigError("A URL must not hold credentials. Put them in the environment.")
