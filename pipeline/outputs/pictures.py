"""density.png: which pictures a run gets, and their words."""

import itertools
import re
import warnings
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from pipeline.kde.arrays import Ints
from pipeline.outputs.closing import bandwidth_text
from pipeline.outputs.drawing import Panel, draw_curves, draw_images
from pipeline.outputs.finished import FinishedRun
from pipeline.outputs.layout import GROUP_PICTURES, PICTURE

MAX_CURVES = 200  # These limits keep the groups with the most weight.
MAX_PANELS = 12
MAX_GROUP_PICTURES = 24

_STYLE: Any = {
    "font.size": 12,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-4, 7),
    "text.parse_math": False,  # A column called "$ per $100" is not a formula.
    "text.usetex": False,
}


def write_pictures(run: FinishedRun, folder: Path) -> None:
    heaviest = run.groups[np.argsort(-run.census.weight[run.groups], kind="stable")]
    axes, grouped = len(run.grid.size), bool(run.reading.keys)
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        shown = heaviest[: (MAX_CURVES, MAX_PANELS, MAX_PANELS // 3)[axes - 1]]
        note = f" · the {len(shown)} largest of {len(heaviest):,} groups" * (
            len(shown) < len(heaviest)
        )
        by = f" by {', '.join(run.config.key_names)}" * grouped
        _save(
            _draw(run, shown, grouped),
            _title(run) + by,
            _caption(run, shown) + note,
            folder / PICTURE,
        )
        if axes == 1 or not grouped:
            return
        (folder / GROUP_PICTURES).mkdir()
        for rank, group in enumerate(heaviest[:MAX_GROUP_PICTURES, None], start=1):
            label = _label(run, group[0])
            name = f"{rank:02d}-{re.sub(r'[^A-Za-z0-9]+', '_', label)}.png"
            _save(
                _draw(run, group, False),
                f"{_title(run)}: {label}",
                _caption(run, group),
                folder / GROUP_PICTURES / name,
            )


def _draw(run: FinishedRun, groups: Ints, labelled: bool) -> Figure:
    config, grid, values = run.config, run.grid, run.estimate.values
    names, crop = config.axis_names, config.grid.bounds is None
    labels = [_label(run, group) if labelled else "" for group in groups]
    what = "share" if config.estimate.quantity == "density" else config.input.weight or "rows"
    per = "km²" if grid.sphere else f"unit of {names[0]}" if len(names) == 1 else "unit area"
    unit = f"{config.estimate.quantity.capitalize()} ({what} per {per})"
    if len(names) == 1:
        return draw_curves(
            grid.centres(0),
            values[groups],
            labels,
            ", ".join(config.key_names),
            names[0],
            unit,
            crop,
        )
    panels = []
    for group, label in zip(groups, labels, strict=True):
        for x, y in itertools.combinations(range(len(names)), 2):
            image = values[group]
            if len(names) == 3:
                image = image.sum(axis=3 - x - y) * grid.cell[3 - x - y]
            panels.append(
                Panel(image, (grid.bounds[x], grid.bounds[y]), (names[x], names[y]), label)
            )
    return draw_images(panels, grid.sphere, unit, crop, same_axes=len(names) == 2)


def _label(run: FinishedRun, group: int) -> str:
    parts = (keys[int(group)].as_py() for keys in run.reading.keys)
    text = ", ".join("(null)" if part is None else str(part) for part in parts) or "(empty)"
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return text if len(text) <= 40 else text[:39] + "…"


def _title(run: FinishedRun) -> str:
    config = run.config
    quantity, weight = config.estimate.quantity.capitalize(), config.input.weight
    if run.grid.sphere:
        return f"{quantity} of {weight or 'points'}"
    return f"{quantity} of {', '.join(config.axis_names)}" + (
        f", weighted by {weight},"
        if weight and config.key_names
        else f", weighted by {weight}"
        if weight
        else ""
    )


def _caption(run: FinishedRun, groups: Ints) -> str:
    bandwidth = bandwidth_text(
        run.estimate.fit.bandwidth[groups].T.tolist(), run.config.axis_names, run.grid.sphere
    )
    marginals = " · each panel sums over the third column" * (len(run.grid.size) == 3)
    rows, kernel = run.census.rows[groups].sum(), run.config.estimate.kernel
    return f"{rows:,} rows · {kernel} kernel, bandwidth {bandwidth}{marginals}"


def _save(figure: Figure, title: str, caption: str, path: Path) -> None:
    header = 0.95 / figure.get_figheight()
    figure.set_layout_engine("compressed", rect=(0.005, 0.005, 0.99, 0.995 - header))
    figure.text(0.015, 1 - 0.42 * header, title, fontsize=18, fontweight="bold")
    figure.text(0.015, 1 - 0.75 * header, caption, color="0.35")
    figure.savefig(path, dpi=150, pil_kwargs={"compress_level": 3})
