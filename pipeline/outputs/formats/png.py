"""Write density.png, and a picture for each of the largest groups."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from pipeline.config import Config
from pipeline.kde.compiled.arrays import Ints
from pipeline.kde.fields.field import Field
from pipeline.kde.summary.sampled_column import Sampled
from pipeline.outputs.finished import FinishedRun
from pipeline.outputs.formats.writers import WARNING_FILTERS
from pipeline.outputs.geo.georeference import projection_of
from pipeline.outputs.plots.curves import NAMED_CURVES
from pipeline.outputs.plots.framing import Picture
from pipeline.outputs.plots.picture import draw_picture, draw_side_by_side
from pipeline.outputs.runs.layout import GROUP_PICTURES, PICTURE
from pipeline.outputs.text.labels import file_stem, label_of
from pipeline.outputs.text.wording import caption

MAX_CURVES = 200  # These limits keep the groups with the most weight.
MAX_PANELS = 12
MAX_GROUP_PICTURES = 24


def write(run: FinishedRun, field: Field, folder: Path) -> None:
    with _quiet_fonts():
        draw_picture(_overview(run, field), folder / PICTURE)
        if len(run.config.axis_names) > 1 and run.keys:
            (folder / GROUP_PICTURES).mkdir(exist_ok=True)
            for rank, group in enumerate(run.heaviest[:MAX_GROUP_PICTURES, None], start=1):
                path = folder / GROUP_PICTURES / f"{file_stem(run, group[0], rank)}.png"
                draw_picture(_picture(run, field, group, ""), path)


def write_each(config: Config, runs: Sequence[FinishedRun], folder: Path) -> None:
    pictures = [_overview(run, run.field) for run in runs[:MAX_PANELS] if run.field]
    subject = (
        f"the first {MAX_PANELS} of {len(runs)} columns" if runs[MAX_PANELS:] else "each column"
    )
    with _quiet_fonts():
        draw_side_by_side(pictures, subject, folder / PICTURE)


@contextlib.contextmanager
def _quiet_fonts() -> Iterator[None]:
    with WARNING_FILTERS, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def _overview(run: FinishedRun, field: Field) -> Picture:
    axes = len(run.config.axis_names)
    shown = run.heaviest[: (MAX_CURVES, MAX_PANELS, MAX_PANELS // 3)[axes - 1]]
    note = ""
    if len(shown) < len(run.heaviest):
        note = f" · the {len(shown)} largest of {len(run.heaviest):,} groups"
    return _picture(run, field, shown if axes == 1 else np.sort(shown), note)


def _picture(run: FinishedRun, field: Field, groups: Ints, note: str) -> Picture:
    views, grid = [*map(field.view, groups.tolist())], field.grid
    averaged = any((shown.cell > 1.001 * grid.cell).any() for shown, _ in views)
    config, fit = run.config, run.fit
    distinct = list(dict.fromkeys(fit.group_of[groups].tolist()))
    rows = int(fit.moments.rows[distinct].sum())
    words = caption(fit, rows, fit.bandwidth[groups])
    shown = distinct if len(distinct) == 1 else fit.group_of[groups[:NAMED_CURVES]].tolist()
    return Picture(
        views,
        config.axis_names,
        config.estimate.quantity,
        caption=words + note + (" · cells averaged" if averaged else ""),
        crop=not (field.region or (config.grid and config.grid.bounds)),
        region=field.region,
        weight=config.input.weight,
        by=", ".join(config.key_names),
        labels=[label_of(run, group) if run.keys else "" for group in groups],
        rows=[Sampled.of(fit.statistics, group) for group in shown] if len(grid.size) == 1 else [],
        stepped=run.estimator.stepped,
        to_plane=projection_of(config),
    )
