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


def is_passing_fault(error: Exception) -> bool:
    """Whether storage failed in a way that network mounts recover from."""
    passing = errno.EIO, errno.EAGAIN, errno.EBUSY, errno.ESTALE, errno.ETIMEDOUT
    return isinstance(error, ConnectionError) or getattr(error, "errno", None) in passing
