"""Resolve paths and URLs, and keep credentials out of what is stored or shown."""

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainSerializer, ValidationInfo

from pipeline.config.values import ExplainedError
from pipeline.errors import ConfigError

# Any other option may be a secret. These are kept so that `verify` can find the input again.
_PUBLIC = {"anon", "client_kwargs", "endpoint_url", "profile", "region_name", "requester_pays"}
_CREDENTIALS = re.compile(
    r"""
    ://[^/@]*:[^@]*@                            # A password before the host.
    | https?://[^/]*@                           # A token there.
    | (https?|abfss?|az|wasbs?|dav)://.*[?#]    # Any query, where that is how URLs are signed.
    | \?[\w.-]+=                                # Elsewhere, what cannot be a glob's question mark.
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_LOCAL_SCHEMES = "file", "local"


def holds_credentials(url: str) -> bool:
    return bool(_CREDENTIALS.search(url))


def is_public_option(key: str) -> bool:
    return key in _PUBLIC


def without_queries(text: str) -> str:
    """Cut the query off every URL in a message."""
    return re.sub(r"(://[^\s?]*)\?[^\s'\"]*", r"\1", text)


def without_credentials(text: str, options: Mapping[str, Any]) -> str:
    """Take passwords, queries and the values of secret options out of a library's message."""
    for key, value in options.items():
        if isinstance(value, Mapping):
            text = without_credentials(text, value)
        elif key not in _PUBLIC and isinstance(value, str) and len(value) > 3:
            text = text.replace(value, "(hidden)")
    return re.sub(r"://[^/@\s]*@", "://", without_queries(text))


def public_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: public_options(value) if isinstance(value, Mapping) else value
        for key, value in options.items()
        if key in _PUBLIC and not holds_credentials(str(value))
    }


def resolved_path(path: str | os.PathLike[str], base: str | os.PathLike[str] = "") -> str:
    """Return an absolute path, or a URL of remote storage. Relative paths start at `base`.

    The errors do not repeat the path, since it may hold a secret.
    """
    text = os.fspath(path)
    if holds_credentials(text):
        raise ConfigError(
            "a URL must not hold credentials or a query, as it is logged and stored. Put them in "
            "the environment, or in storage_options"
        )
    if "\0" in text:
        raise ConfigError("a path cannot hold a null character")
    scheme, is_url, rest = text.strip().partition("://")
    if is_url and ("::" in scheme or re.search(r"::\w+://", rest)):
        raise ConfigError("chained URLs, with `::`, are not supported. Give the store's own URL")
    if is_url and scheme.lower() not in _LOCAL_SCHEMES:
        return f"{scheme.lower()}://{rest.rstrip('/')}"
    return os.path.abspath(os.path.join(base, os.path.expanduser(rest if is_url else text)))


def _path(value: Any, info: ValidationInfo) -> str:
    if not isinstance(value, str | os.PathLike) or not str(value).strip():
        raise ValueError("expected a path")
    try:
        return resolved_path(value, (info.context or {}).get("base", ""))
    except ConfigError as error:
        raise ExplainedError(str(error)) from None


def scheduler_address(address: str) -> str:
    if "@" in address:
        raise ExplainedError("must not hold credentials; set up TLS in Dask's own config")
    return address


def _options(value: Any) -> Any:
    if not (isinstance(value, dict) and all(isinstance(key, str) for key in value)):
        raise ExplainedError("expected a section of fsspec's options")
    return value


PathOrUrl = Annotated[str, BeforeValidator(_path)]
StorageOptions = Annotated[
    dict[str, Any], BeforeValidator(_options), PlainSerializer(public_options), Field(repr=False)
]
