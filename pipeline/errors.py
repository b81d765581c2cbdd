"""Define the failures that a user can act on, each with the command's exit status."""


class PipelineError(Exception):
    """The message of such a failure says what is wrong, where, and what to do."""

    exit_status = 1


class ConfigError(PipelineError, ValueError):
    """The config or the arguments are wrong."""

    exit_status = 2


class DataError(PipelineError, ValueError):
    """The input is bad or unreadable."""

    exit_status = 3


class NoRowsError(DataError):
    """The input has no row to use, which a job with `on_empty: skip` takes as no failure."""


class TransientError(PipelineError):
    """The fault may pass, as a lost connection does. Only these are worth a retry."""
