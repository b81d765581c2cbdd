"""Say for `plan` what a job would do, from its footers and a pilot run on a few batches."""

import math
import textwrap
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pipeline.commands.duration import Stopwatch, TimedScanner, remaining_seconds
from pipeline.commands.projection import Projection, project
from pipeline.config import Cluster, Config
from pipeline.config.translation import job_settings
from pipeline.engine.executors import threads_per_process
from pipeline.engine.inputs import Inputs
from pipeline.engine.opening import find_groups, inspect_files, open_dataset
from pipeline.engine.scanner import DaskScanner
from pipeline.engine.task_runner import open_runner
from pipeline.errors import DataError, NoRowsError
from pipeline.kde.core.points import BATCH_ROWS
from pipeline.kde.estimators.estimation import estimator_of, evaluate, fit_rows, in_tiles
from pipeline.kde.fit import Fit
from pipeline.kde.limits import TILED_ABOVE, check_requested
from pipeline.kde.settings import Settings
from pipeline.kde.summary.pilot import suits_pilot
from pipeline.kde.summary.scan_plan import GRID_SUMS, plan_scans, summarise
from pipeline.kde.summary.scanned_rows import ScannedRows
from pipeline.outputs.formats.writers import check_installed, check_raster_size
from pipeline.outputs.geo.georeference import projection_of
from pipeline.outputs.text.wording import bandwidth_text, bytes_text, labelled_lines
from pipeline.progress import Silence
from pipeline.sources.dataset import Dataset, row_groups_of
from pipeline.sources.pilot import heads
from pipeline.sources.reader import Piece
from pipeline.sources.time.clock import Window

_PILOT_PIECES = 16


@dataclass(frozen=True)
class Forecast:
    """A forecast holds the lines that `plan` prints, by label."""

    lines: dict[str, str]
    projection: Projection | None = None
    seconds: float | None = None

    def as_text(self) -> str:
        return labelled_lines(self.lines.items())


class _Pilot(Dataset):
    """A pilot reads the first rows of some row groups, evenly spread over the input."""

    @cached_property
    def blocks(self) -> list[list[Piece]]:
        pieces = row_groups_of(self.partitions)
        enough = len(pieces) * _PILOT_PIECES * BATCH_ROWS // 4 // sum(p.rows for p in pieces)
        return [
            [piece] for piece in heads(pieces, max(_PILOT_PIECES, min(enough, 400)), BATCH_ROWS)
        ]

    @cached_property
    def pilot(self) -> None:
        """It needs no pilot of its own."""

    @cached_property
    def rows(self) -> int:
        return sum(piece.rows for (piece,) in self.blocks)


def forecast(config: Config, as_of: str | None = None) -> Forecast:
    if config.input.each:
        return _of_each(config, as_of)
    window = Window.of(config.input.time, as_of)
    inputs = Inputs.listed(config, window)
    cores, opening = threads_per_process(Cluster()), Stopwatch()
    with open_runner(Cluster(), Silence(), config.input.locations) as runner:
        with opening.running():
            partitions = inspect_files(
                inputs.table.through(runner.spool).files, inputs.selection, runner
            )
        dataset, config = open_dataset(
            inputs.table, partitions, config, inputs.selection, inputs.polygons
        )
        settings, filled = job_settings(config), [p for p in dataset.partitions if p.rows]
        check_requested(settings, 1)
        size = bytes_text(sum(p.file.entry.size for p in filled))
        lines = {"Files": f"{len(filled):,}, of {size}", "Rows": f"{dataset.rows:,} to read"}
        if window:
            lines["Window"] = "{start} to {as_of}".format(**window.describe(inputs.selection.zone))
        pilot = _Pilot(dataset.table, dataset.partitions, dataset.reader, dataset.rows_per_block)
        try:
            growth, grouping = dataset.rows / pilot.rows, Stopwatch()
            with grouping.running():
                find_groups(pilot, runner)
            scanner = TimedScanner(pilot, runner)
            fit = _pilot_fit(scanner, settings, growth)
            _check_outputs(config, fit, scanner)
        except DataError as error:
            if pilot.rows == dataset.rows:
                raise
            lines["Stopped"] = f"In a pilot run on {pilot.rows:,} rows: {error}"
            return Forecast(lines)
        if pilot.rows < dataset.rows:
            lines["Pilot"] = f"{pilot.rows:,} rows; what follows is projected from them"
        projection = project(config, dataset, fit, scanner, growth)
        # The fit is timed on its second run, with the real rule and with no sums for the grid.
        source = ScannedRows(scanner)
        seconds = (
            opening.seconds
            + growth * grouping.seconds
            + scanner.projected(
                growth,
                lambda: estimator_of(settings).fit(
                    summarise(source, settings, None).statistics, source
                ),
            )
        )
        seconds += remaining_seconds(config, fit, scanner, growth, projection.cells, cores)
    piloted = suits_pilot(settings, len(fit.moments.rows)) and bool(dataset.pilot)
    lines |= _describe(config, fit, projection, growth, piloted and not config.incremental)
    lines["Time"] = _time_text(config, dataset, seconds, cores)
    return Forecast(lines, projection, seconds)


def _of_each(config: Config, as_of: str | None) -> Forecast:
    """Return a forecast with a paragraph for each column. They are estimated one after another."""
    lines, seconds = {}, 0.0
    for number, (name, column) in enumerate(config.by_column().items(), start=1):
        try:
            part = forecast(column, as_of)
        except NoRowsError as error:
            part = Forecast({"Left out": str(error)})
        lines[f"Column {number}"] = f"{name}\n{textwrap.indent(part.as_text(), '  ')}"
        seconds += part.seconds or 0.0
    return Forecast(lines | {"Time": f"{_about(seconds)} in all"}, None, seconds)


def _about(seconds: float) -> str:
    unit, length = ("h", 3600) if seconds > 7200 else ("min", 60) if seconds > 120 else ("s", 1)
    return f"about {float(f'{seconds / length:.2g}'):g} {unit}"


def _time_text(config: Config, dataset: Dataset, seconds: float, cores: int) -> str:
    text = f"{_about(seconds)} on {cores} core(s) like these, once the process has started"
    if config.incremental:
        text += ", for a fresh run"
    stored = ((p, extents) for p in dataset.partitions for extents in p.extents.values())
    if fetched := sum(
        end - start
        for p, extents in stored
        for k, (start, end) in enumerate(extents)
        if k not in p.skipped
    ):
        text += f", and the time to fetch {bytes_text(fetched)}"
    return text


def _pilot_fit(scanner: DaskScanner, settings: Settings, growth: float) -> Fit:
    if settings.rule:
        shrink = growth ** (-1 / (len(settings.names) + 4))
        settings = replace(settings, adjust=tuple(factor * shrink for factor in settings.adjust))
    if settings.rule_searches and growth > 1:
        settings = replace(settings, bandwidth="auto", rule_searches=False)
    return fit_rows(scanner, settings)[0]


def _check_outputs(config: Config, fit: Fit, scanner: DaskScanner) -> None:
    """Refuse what `run` would refuse once it has the grid."""
    formats = config.output.formats if fit.grid else ()
    check_installed(formats)
    check_raster_size(formats, fit.grid)
    if fit.tiled and config.output.sparse is False and "parquet" in formats:
        in_tiles(fit).check_whole()
    if "h3" in formats:
        from pipeline.outputs.formats.h3 import area_covered, checked_count

        surfaces = evaluate(_small_enough_to_hold(fit), scanner).surfaces()
        km2 = max(area_covered(surface, 1.0, projection_of(config)) for surface in surfaces)
        if fit.tiled and fit.smoothings:  # Coarse cells overstate what a few narrow kernels cover.
            kernel = np.prod(8 * fit.bandwidth.max(axis=0) * fit.settings.kernel.deviation)
            units_per_km2 = 1 if fit.settings.space.geographic else 1e6
            km2 = min(km2, fit.moments.rows.max() * kernel / units_per_km2)
        checked_count(km2, config.output.h3_resolution)


def _small_enough_to_hold(fit: Fit) -> Fit:
    assert fit.grid is not None
    if not fit.tiled:
        return fit
    shrink = math.sqrt(TILED_ABOVE / fit.grid.cells / len(fit.bandwidth))
    size = tuple(max(int(cells * shrink), 1) for cells in fit.grid.size)
    return fit.on_grid(replace(fit.grid, size=size), cell_means=True)


def _passes(config: Config, tiled: bool, piloted: bool) -> list[str]:
    """Return what each scan finds. Far outliers and groups that borrow a bandwidth add more."""
    settings = job_settings(config)
    scans = plan_scans(settings, None if tiled or config.incremental else estimator_of(settings))
    passes = [", ".join(scan.finds) for scan in scans]
    if piloted:
        passes[[scan.skips_few_rows for scan in scans].index(True)] += (
            " (made in pass 1, if the rows are well mixed)"
        )
    if settings.shared_bandwidth and settings.rule:
        passes += [f"{finds}, of all groups together" for finds in passes[:2]]
    if settings.rule_searches:
        passes.append(f"the search of {settings.rule}")
    if settings.trim:
        passes += ["where rows are dense", "sums for the pilot estimate", "its geometric mean"]
    if settings.grid and not any(GRID_SUMS in scan.finds for scan in scans):
        passes.append(GRID_SUMS)
    if config.score:
        passes += ["sums for the scores", "the rows to score"]
    return [*passes, "rows to draw from"] if config.sample else passes


def _describe(
    config: Config, fit: Fit, projection: Projection, growth: float, piloted: bool
) -> dict[str, str]:
    """Return the lines that follow from the pilot run, by label."""
    lines = {}
    if config.key_names:
        lines["Groups"] = f"{'at least ' if growth > 1 else ''}{len(fit.bandwidth):,}"
    passes = _passes(config, fit.tiled, piloted)
    scope = ", over new files only" if config.incremental else ""
    steps = (f"{'':14}{number}. {finds}" for number, finds in enumerate(passes, start=1))
    lines["Passes"] = "\n".join([f"{len(passes)}, as a rule{scope}", *steps])
    lines["Method"] = projection.method
    if fit.source:
        unit = fit.settings.space.unit
        lines["Bandwidth"] = bandwidth_text(fit.bandwidth.T.tolist(), config.axis_names, unit)
    if fit.grid:
        lines["Grid"] = f"{' x '.join(map(str, fit.grid.size))} cells"
    holder = "worker, and for this process" if config.cluster.distributed else "run, in one process"
    threads = threads_per_process(config.cluster)
    memory = bytes_text(projection.memory)
    lines["Memory"] = f"up to {memory} for each {holder} ({threads} thread(s))"
    lines["Output size"] = f"up to {bytes_text(projection.output)}"
    return lines
