"""Estimate kernel densities at warehouse scale.

Importing this package loads nothing heavy; each function brings in what it needs.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from pipeline.errors import ConfigError, DataError, PipelineError
from pipeline.startup import quick_start

if TYPE_CHECKING:
    from datetime import date
    from os import PathLike

    from pipeline.api.estimator import KernelDensity
    from pipeline.api.grids import Density, density, density_map
    from pipeline.config import ConfigSource
    from pipeline.outputs.runs.result import Result

__all__ = [
    "ConfigError",
    "DataError",
    "Density",
    "KernelDensity",
    "PipelineError",
    "density",
    "density_map",
    "load",
    "run",
]
__version__ = "0.4.0"


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "estimator" if name == "KernelDensity" else "grids"
    return getattr(importlib.import_module(f"pipeline.api.{module}"), name)


def run(
    config: ConfigSource, *, as_of: date | str | None = None, force: bool = False
) -> Result | None:
    """Run a job from a YAML file or a dict, without Prefect, and return the published run.

    `as_of` ends the time window. A job whose inputs, config and version are unchanged returns its
    earlier run, marked `reused`, unless it is forced. One with `on_empty: skip` and no rows
    returns None.

    Raises `ConfigError` or `DataError` for bad input; the previous run then stays as it was.
    """
    with quick_start():
        from pipeline.config import load_config
        from pipeline.job import run_job

        return run_job(load_config(config), as_of=as_of, force=force)


def load(path: str | PathLike[str], storage_options: dict[str, Any] | None = None) -> Result:
    """Open the newest finished run under an output path, or one run by its own folder."""
    from pipeline.outputs.runs.result import load_run

    return load_run(path, storage_options)
