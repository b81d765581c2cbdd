"""From the config's words to the numbers that the maths takes."""

from collections.abc import Sequence
from typing import TypeVar

from pipeline.config.schema import Config
from pipeline.config.values import kilometres
from pipeline.kde.settings import GridSettings, Settings

Item = TypeVar("Item")


def estimate_settings(config: Config) -> Settings:
    source, estimate, grid = config.input, config.estimate, config.grid

    def per_axis(values: Sequence[Item]) -> tuple[Item, ...]:
        return tuple(values) * (len(source.coordinates) // len(values))

    bandwidth: str | tuple[float, ...]
    if not isinstance(estimate.bandwidth, str):
        bandwidth = per_axis(estimate.bandwidth)
    elif length := kilometres(estimate.bandwidth):
        bandwidth = per_axis([length])
    else:
        bandwidth = estimate.bandwidth

    bounds = tuple(grid.bounds) if grid.bounds else None
    if bounds and source.sphere:
        (west, east), latitudes = bounds
        east += 360 if east < west else 0
        bounds = (west - 360, east - 360) if west >= 180 else (west, east), latitudes

    return Settings(
        names=tuple(source.coordinates),
        sphere=source.sphere,
        bandwidth=bandwidth,
        adjust=estimate.adjust,
        tolerance=estimate.tolerance,
        intensity=estimate.quantity == "intensity",
        weights_are_counts=source.weight_kind == "count",
        statistics=config.output.statistics,
        grid=GridSettings(
            bounds=bounds,
            size=per_axis(grid.size) if grid.size else None,
            cell=per_axis(grid.cell) if isinstance(grid.cell, list) else None,
            cell_km=kilometres(grid.cell) if isinstance(grid.cell, str) else None,
            value=grid.value,
        ),
    )
