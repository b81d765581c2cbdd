"""Classify storage errors, and retry after the transient ones."""

import errno
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

Value = TypeVar("Value")

TRIES = 10
FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.1, 5.0  # Ten tries then span about 15 s.

_CLIENTS = "botocore", "aiobotocore", "aiohttp", "fsspec", "s3fs", "gcsfs", "azure", "paramiko"
_TRANSIENT_STATUSES = 408, 429, 500, 502, 503, 504
# s3fs reports a server's own error as EREMOTEIO, which only Linux names.
_TRANSIENT_ERRNOS = errno.EIO, errno.EAGAIN, errno.EBUSY, errno.ESTALE, errno.ETIMEDOUT, 121
# The clients share no base classes, and importing them all to ask would be slow.
_TRANSIENT_NAMES = "Connect", "Timeout", "HTTPClientError", "ClientPayloadError", "IncompleteRead"


def is_storage_fault(error: Exception) -> bool:
    """Return whether the operating system or an object store's client raised the error."""
    return isinstance(error, OSError) or type(error).__module__.split(".")[0] in _CLIENTS


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield the error and its causes, as fsspec wraps even a 503 in `FileNotFoundError`."""
    while error is not None:
        yield error
        error = error.__cause__


def http_status(error: Exception) -> int | None:
    """Return the status of the server's answer behind an error, if there was an answer."""
    for cause in _with_causes(error):
        if type(cause).__name__ == "ClientPayloadError":  # Its cause has a code of aiohttp's own.
            return None
        response = getattr(cause, "response", None)
        if isinstance(response, dict):
            return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        for name in ("status", "status_code", "code"):
            if isinstance(status := getattr(cause, name, None), int) and status >= 300:
                return status
    return None


def is_transient(error: Exception) -> bool:
    """Return whether storage failed in a way that networks, servers and mounts recover from."""
    if status := http_status(error):
        # S3 answers a slow upload with a 400 of this name.
        return status in _TRANSIENT_STATUSES or "RequestTimeout" in str(error.__cause__)
    return any(
        getattr(cause, "errno", None) in _TRANSIENT_ERRNOS
        or any(name in kind.__name__ for kind in type(cause).__mro__ for name in _TRANSIENT_NAMES)
        for cause in _with_causes(error)
    )


def retried(call: Callable[[], Value], tries: int = TRIES) -> Value:
    """Make the call, and retry it after transient errors with exponential backoff."""
    for attempt in range(tries - 1):
        try:
            return call()
        except Exception as error:
            if not is_transient(error):
                raise
        time.sleep(min(FIRST_WAIT_SECONDS * 1.7**attempt, _LONGEST_WAIT_SECONDS))
    return call()
