"""density.png: which pictures a run gets, and their words."""

import warnings
from pathlib import Path

import numpy as np

from pipeline.kde.arrays import Ints
from pipeline.kde.fit import GridValues
from pipeline.kde.shape import Sampled
from pipeline.outputs.curves import NAMED_CURVES
from pipeline.outputs.finished import FinishedRun
from pipeline.outputs.georeference import projection_of
from pipeline.outputs.labels import file_stem, label_of
from pipeline.outputs.layout import GROUP_PICTURES, PICTURE
from pipeline.outputs.slide import Slide, draw_slide
from pipeline.outputs.wording import caption
from pipeline.outputs.writers import WARNING_FILTERS

MAX_CURVES = 200  # These limits keep the groups with the most weight.
MAX_PANELS = 12
MAX_GROUP_PICTURES = 24


def write(run: FinishedRun, on_grid: GridValues, folder: Path) -> None:
    heaviest = run.heaviest
    axes = len(run.config.axis_names)
    shown = heaviest[: (MAX_CURVES, MAX_PANELS, MAX_PANELS // 3)[axes - 1]]
    note = (
        f" · the {len(shown)} largest of {len(heaviest):,} groups"
        if len(shown) < len(heaviest)
        else ""
    )
    _save(run, on_grid, shown if axes == 1 else np.sort(shown), note, folder / PICTURE)
    if axes > 1 and run.keys:
        (folder / GROUP_PICTURES).mkdir(exist_ok=True)
        for rank, group in enumerate(heaviest[:MAX_GROUP_PICTURES, None], start=1):
            path = folder / GROUP_PICTURES / f"{file_stem(run, group[0], rank)}.png"
            _save(run, on_grid, group, "", path)


def _save(run: FinishedRun, on_grid: GridValues, groups: Ints, note: str, path: Path) -> None:
    views, grid = on_grid.drawn(groups), on_grid.grid
    averaged = any((shown.cell > 1.001 * grid.cell).any() for shown, _ in views)
    config, fit, warp = run.config, run.fit, run.fit.summary.warped.warp
    owners = list(dict.fromkeys(fit.group_of[groups].tolist()))
    words = caption(
        config.estimate,
        int(fit.census.rows[owners].sum()),
        fit.bandwidth[groups],
        config.axis_names,
        grid.sphere,
        warp.describe() if warp else None,
    )
    shown = owners if len(owners) == 1 else fit.group_of[groups[:NAMED_CURVES]].tolist()
    slide = Slide(
        views,
        config.axis_names,
        config.estimate.quantity,
        caption=words + note + " · cells averaged" * averaged,
        crop=not (config.grid and config.grid.bounds),
        weight=config.input.weight,
        by=", ".join(config.key_names),
        labels=[label_of(run, group) if run.keys else "" for group in groups],
        rows=[Sampled.of(fit, group) for group in shown] if len(grid.size) == 1 else [],
        stepped=config.estimate.method == "histogram",
        to_plane=projection_of(config),
    )
    with WARNING_FILTERS, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        draw_slide(slide, path)
