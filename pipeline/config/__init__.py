"""A job's config. Nothing here loads NumPy, Dask or Prefect, so mistakes are reported at once."""

from pipeline.config.loading import ConfigSource, load_config
from pipeline.config.schema import Cluster, Config, Input

__all__ = ["Cluster", "Config", "ConfigSource", "Input", "load_config"]
