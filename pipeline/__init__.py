"""Kernel density estimation at warehouse scale.

Importing this package loads nothing heavy; each function brings in what it needs.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from pipeline.errors import ConfigError, DataError, PipelineError

if TYPE_CHECKING:
    from os import PathLike

    from pipeline.config import ConfigSource
    from pipeline.outputs.result import Result

__all__ = ["ConfigError", "DataError", "PipelineError", "load", "run"]
__version__ = "0.1.0"


def run(config: ConfigSource) -> Result:
    """Run a job from a YAML file or a dict, without Prefect, and return the published run.

    Raises `ConfigError` or `DataError` for bad input; the previous run then stays as it was.
    """
    from pipeline.config import load_config
    from pipeline.job import run_job

    return run_job(load_config(config))


def load(path: str | PathLike[str]) -> Result:
    """Open the newest finished run under an output path, or one run by its own folder."""
    from pipeline.outputs.result import load_run

    return load_run(path)
