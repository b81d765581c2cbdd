"""Run a job's first stages on arrays."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pipeline.config import Cluster
from pipeline.config.estimate import Estimate
from pipeline.config.loading import load_keywords
from pipeline.config.translation import estimate_settings, space_for
from pipeline.engine.scanner import DaskScanner
from pipeline.engine.task_runner import open_runner
from pipeline.errors import ConfigError
from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.settings import Settings
from pipeline.progress import Silence
from pipeline.sources.memory import Arrays, as_numbers
from pipeline.sources.rows import RowCheck


def settings_from(
    keywords: Mapping[str, Any],
    names: Sequence[str],
    sphere: bool,
    weight_kind: str,
    on_grid: bool,
    crs: str | None = None,
    region: Any = None,
) -> tuple[Settings, Estimate]:
    """Validate a function's keywords as a config's `estimate` and `grid` keys."""
    if weight_kind not in ("importance", "count"):
        raise ConfigError(f"weight_kind is {weight_kind!r}; choose 'importance' or 'count'.")
    if crs and len(names) != 2:
        raise ConfigError(f"crs is for two columns, x and then y, and not for {len(names)}.")
    others = [name for name, value in (("crs", crs), ("region", region)) if value is not None]
    estimate, grid = load_keywords(keywords, len(names), sphere, on_grid, others)
    space = space_for(estimate, len(names), sphere, crs)
    settings = estimate_settings(estimate, grid, names, space, weight_kind)
    if region is None:
        return settings, estimate
    from pipeline.sources.polygons.files import as_polygons
    from pipeline.sources.polygons.placing import region_of

    return settings.within(region_of(as_polygons("region", region), sphere, crs)), estimate


def as_table(
    columns: Mapping[str, Floats],
    weights: Any,
    settings: Settings,
    estimate: Estimate,
    on_invalid: str = "error",
) -> Arrays:
    if on_invalid not in ("error", "drop"):
        raise ConfigError(f"on_invalid is {on_invalid!r}; choose 'error' or 'drop'.")
    weight = () if weights is None else (as_numbers(weights, "The weights"),)
    sphere, weight_name = settings.space.geographic, "weights" if weight else None
    check = RowCheck(list(columns), sphere, weight_name, on_invalid, estimate, settings.region)
    return Arrays((*columns.values(), *weight), check)


@contextlib.contextmanager
def scanning(table: Arrays) -> Iterator[DaskScanner]:
    with open_runner(Cluster(), Silence()) as runner:
        yield DaskScanner(table, runner)
