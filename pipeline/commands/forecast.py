"""`plan`: what a job would do, from its footers and a pilot run on a few batches."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pipeline.commands.projection import Projection, project
from pipeline.config import Cluster, Config
from pipeline.config.translation import job_settings
from pipeline.engine.executors import open_executors, threads_per_process
from pipeline.engine.folding import Folder
from pipeline.engine.inputs import Inputs
from pipeline.engine.opening import find_groups, inspect_files, open_dataset
from pipeline.engine.scanner import DaskScanner
from pipeline.errors import DataError
from pipeline.kde import estimation
from pipeline.kde.bandwidth.selectors import SELECTORS
from pipeline.kde.fit import Fit
from pipeline.kde.grid import TILED_ABOVE, check_requested
from pipeline.kde.points import BATCH_ROWS
from pipeline.kde.settings import Settings
from pipeline.kde.tiling.sums import Tiled
from pipeline.outputs.georeference import projection_of
from pipeline.outputs.surfaces import Surface
from pipeline.outputs.wording import bandwidth_text, bytes_text
from pipeline.outputs.writers import check_installed, check_raster_size
from pipeline.progress import Silence
from pipeline.sources.clock import Window
from pipeline.sources.dataset import Dataset, split
from pipeline.sources.reader import Piece

_PILOT_PIECES = 16


@dataclass(frozen=True)
class Forecast:
    lines: dict[str, str]
    projection: Projection | None = None

    def as_text(self) -> str:
        return "\n".join(f"{label:<14}{text}" for label, text in self.lines.items())


class _Pilot(Dataset):
    """The first rows of some row groups, evenly spread over the input."""

    @cached_property
    def blocks(self) -> list[list[Piece]]:
        pieces = [piece for block in split(self.partitions, 1) for piece in block]
        count = max(
            _PILOT_PIECES,
            min(len(pieces) * _PILOT_PIECES * BATCH_ROWS // 4 // sum(p.rows for p in pieces), 400),
        )
        chosen = np.unique(np.linspace(0, len(pieces) - 1, count).round().astype(int))
        return [[replace(pieces[k], rows=min(pieces[k].rows, BATCH_ROWS))] for k in chosen]

    @cached_property
    def rows(self) -> int:
        return sum(piece.rows for (piece,) in self.blocks)


def forecast(config: Config, as_of: str | None = None) -> Forecast:
    window = Window.of(config.input.time, as_of)
    inputs = Inputs.listed(config, window)
    with open_executors(Cluster(), config.input.path) as executors:
        folder = Folder(*executors, Silence())
        partitions = inspect_files(inputs.listing.files, inputs.wanted, folder)
        dataset, config = open_dataset(inputs.listing, partitions, config, inputs.wanted)
        settings, filled = job_settings(config), [p for p in dataset.partitions if p.rows]
        check_requested(settings, 1)
        size = bytes_text(sum(p.file.entry.size for p in filled))
        lines = {"Files": f"{len(filled):,}, of {size}", "Rows": f"{dataset.rows:,} to read"}
        if window:
            lines["Window"] = "{start} to {as_of}".format(**window.describe(inputs.wanted.zone))
        pilot = _Pilot(dataset.listing, dataset.partitions, dataset.reader, dataset.rows_per_block)
        try:
            find_groups(pilot, folder)
            fit = _pilot_fit(DaskScanner(pilot, folder), settings, dataset.rows / pilot.rows)
            _check_outputs(config, fit)
        except DataError as error:
            if pilot.rows == dataset.rows:
                raise
            lines["Stopped"] = f"In a pilot run on {pilot.rows:,} rows: {error}"
            return Forecast(lines)
        if pilot.rows < dataset.rows:
            lines["Pilot"] = f"{pilot.rows:,} rows; what follows is projected from them"
        return _describe(config, dataset, fit, dataset.rows / pilot.rows, lines)


def _pilot_fit(scanner: DaskScanner, settings: Settings, growth: float) -> Fit:
    if settings.rule and settings.method == "kde":
        shrink = growth ** (-1 / (len(settings.names) + 4))
        rule = "auto" if settings.rule in SELECTORS and growth > 1 else settings.rule
        settings = replace(
            settings, bandwidth=rule, adjust=tuple(a * shrink for a in settings.adjust)
        )
    return estimation.fit(estimation.summarise(scanner, settings))


def _check_outputs(config: Config, fit: Fit) -> None:
    """Refuse what `run` would refuse once it has the grid."""
    formats = config.output.formats if fit.grid else ()
    check_installed(formats)
    check_raster_size(formats, fit.grid)
    if fit.tiled and config.output.sparse is False and "parquet" in formats:
        Tiled.of(fit).check_whole()
    if "h3" in formats:
        from pipeline.outputs.formats.h3 import area_covered, checked_count

        surfaces = _pilot_surfaces(fit)
        km2 = max(area_covered(surface, 1.0, projection_of(config)) for surface in surfaces)
        if fit.tiled and fit.smoothings:  # Coarse cells overstate what a few narrow kernels cover.
            kernel = np.prod(8 * fit.bandwidth.max(axis=0) * fit.settings.kernel.deviation)
            km2 = min(km2, fit.census.rows.max() * kernel / (1 if fit.settings.sphere else 1e6))
        checked_count(km2, config.output.h3_resolution)


def _pilot_surfaces(fit: Fit) -> list[Surface]:
    """Return the pilot's estimates, on coarser cells if its grid is too large to hold."""
    assert fit.grid is not None
    if fit.tiled:
        shrink = math.sqrt(TILED_ABOVE / fit.grid.cells / len(fit.bandwidth))
        grid = replace(fit.grid, size=tuple(max(int(n * shrink), 1) for n in fit.grid.size))
        models = [replace(model, grid=grid, cell_means=True) for model in fit.models]
        fit = replace(fit, grid=grid, models=models)
    on_grid = estimation.evaluate(fit)
    totals = (
        fit.census.weight[fit.group_of] if fit.settings.intensity else np.ones(len(fit.bandwidth))
    )
    return [
        Surface.whole(estimate, on_grid.grid, totals[estimate], on_grid.values[estimate])
        for estimate in np.flatnonzero(fit.census.present[fit.group_of]).tolist()
    ]


def _passes(config: Config, settings: Settings, tiled: bool) -> int:
    """The usual number; outliers and groups that borrow add to it."""
    extra = settings.sphere + (settings.covariance == "full") + settings.searches
    quartiles = settings.wants_quartiles * (1 + extra + 2 * settings.shared_bandwidth)
    by_rule = settings.method == "kde" and settings.rule and not settings.searches
    with_quartiles = by_rule and settings.kernel.is_gaussian and not settings.shared_bandwidth
    summing = bool(settings.grid) and (tiled or not (settings.sums_at_once or with_quartiles))
    return 1 + quartiles + summing + 2 * bool(config.score) + bool(config.sample)


def _describe(
    config: Config, dataset: Dataset, fit: Fit, growth: float, lines: dict[str, str]
) -> Forecast:
    settings, estimates = fit.settings, len(fit.bandwidth)
    if config.key_names:
        lines["Groups"] = "at least " * (growth > 1) + f"{estimates:,}"
    lines["Passes"] = (
        f"{_passes(config, job_settings(config), fit.tiled)}, as a rule"
        + ", over new files only" * config.incremental
    )
    projection = project(config, dataset, fit, growth)
    lines["Method"] = projection.method
    if fit.source:
        lines["Bandwidth"] = bandwidth_text(
            fit.bandwidth.T.tolist(), config.axis_names, settings.sphere
        )
    if fit.grid:
        lines["Grid"] = f"{' x '.join(map(str, fit.grid.size))} cells"
    process = (
        "worker, and for this process" if config.cluster.distributed else "run, in one process"
    )
    threads = threads_per_process(config.cluster)
    lines["Memory"] = (
        f"up to {bytes_text(projection.memory)} for each {process} ({threads} thread(s))"
    )
    lines["Output size"] = f"up to {bytes_text(projection.output)}"
    return Forecast(lines, projection)
