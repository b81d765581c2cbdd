"""The failures a user can act on, each with the command's exit status."""

import errno


class PipelineError(Exception):
    """A failure whose message says what is wrong, where, and what to do."""

    exit_status = 1


class ConfigError(PipelineError, ValueError):
    """The config or the arguments are wrong."""

    exit_status = 2


class DataError(PipelineError, ValueError):
    """The input is bad or unreadable."""

    exit_status = 3


class TransientError(PipelineError):
    """A fault that may pass, such as a lost connection. Only these are worth a retry."""


def is_storage_fault(error: Exception) -> bool:
    """Whether the system or an object store's client raised it."""
    clients = "botocore", "aiobotocore", "aiohttp", "fsspec", "s3fs", "gcsfs", "azure"
    return isinstance(error, OSError) or type(error).__module__.split(".")[0] in clients


def is_passing_fault(error: Exception) -> bool:
    """Whether storage failed in a way that networks and mounts recover from."""
    # s3fs reports a server's own error as EREMOTEIO, which only Linux names.
    codes = errno.EIO, errno.EAGAIN, errno.EBUSY, errno.ESTALE, errno.ETIMEDOUT, 121
    kinds = " ".join(kind.__name__ for kind in type(error).__mro__)
    words = "Connect", "Timeout", "HTTPClientError", "ClientPayloadError", "IncompleteRead"
    return any(word in kinds for word in words) or getattr(error, "errno", None) in codes
