"""Load a job's config without NumPy, Dask or Prefect, so that mistakes are reported at once."""

from pipeline.config.loading import ConfigSource, load_config
from pipeline.config.schema import Cluster, Config
from pipeline.config.source import Input

__all__ = ["Cluster", "Config", "ConfigSource", "Input", "load_config"]
