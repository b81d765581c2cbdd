"""Hand the overrides of `serve --set` to the runs that it starts.

They go through the environment, since a deployment's parameters are stored on the server.
"""

import contextlib
import json
import os
from collections.abc import Sequence

from pipeline.config import Config, ConfigSource, load_config

_VARIABLE = "KDE_PIPELINE_SERVED_WITH"


def hand_on(overrides: Sequence[str]) -> None:
    os.environ[_VARIABLE] = json.dumps([os.getcwd(), list(overrides)])


def load_as_served(source: ConfigSource) -> Config:
    """Load a config with those overrides, whose relative paths start where `serve` was started."""
    folder, overrides = json.loads(os.environ.get(_VARIABLE, '["", []]'))
    with contextlib.chdir(folder) if overrides else contextlib.nullcontext():
        return load_config(source, overrides)
