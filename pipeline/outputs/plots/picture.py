"""Lay densities out as a titled figure."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from pipeline.outputs.plots.curves import draw_curves
from pipeline.outputs.plots.framing import FIGURE_SIZE, Picture, finite, recentred
from pipeline.outputs.plots.images import draw_images
from pipeline.outputs.text.wording import title, unit

_STYLE: Any = {
    "font.size": 12,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-4, 7),
    "text.parse_math": False,  # A column called "$ per $100" is not a formula.
    "text.usetex": False,
}


def draw_picture(
    picture: Picture, path: Path | None = None, figure: Figure | None = None
) -> Figure:
    """Draw on the figure, or on a new one outside pyplot, and save it if there is a path."""
    figure = figure or Figure()
    grid = picture.views[0][0]
    views = [(view_grid, finite(values)) for view_grid, values in picture.views]
    if picture.crop and all(view_grid == grid for view_grid, _ in views):
        grid, stacked = recentred(grid, np.array([values for _, values in views]))
        views = [(grid, values) for values in stacked]
    picture = replace(picture, views=views)
    words = picture.names, picture.quantity, grid.space, picture.weight
    heading, caption = title(*words, picture.by), picture.caption
    if len(picture.names) == 3:
        caption += " · each panel sums over the third column"
    with mpl.rc_context(_STYLE):
        if len(picture.names) == 1:
            figure.set_size_inches(FIGURE_SIZE)
            draw_curves(figure.subplots(), picture)
        else:
            draw_images(figure, picture, unit(*words))
        _finish(figure, heading, caption, path)
    return figure


def draw_side_by_side(pictures: Sequence[Picture], subject: str, path: Path) -> None:
    """Draw the curves of different columns, each on axes of its own."""
    first, across = pictures[0], len(pictures) if len(pictures) < 3 else 2 + (len(pictures) > 4)
    down = math.ceil(len(pictures) / across)
    figure = Figure((max(FIGURE_SIZE[0], 5.5 * across), 1 + max(3.8 * down, 5)))
    with mpl.rc_context(_STYLE | {"font.size": 9}):
        for number, picture in enumerate(pictures, start=1):
            axes = figure.add_subplot(down, across, number)
            views = [(grid, finite(values)) for grid, values in picture.views]
            draw_curves(axes, replace(picture, views=views))
            axes.set_xlabel(picture.names[0], fontsize=12, fontweight="bold")
            axes.set_title(picture.caption, loc="left", fontsize=9, color="0.35")
        heading = title([subject], first.quantity, first.views[0][0].space, first.weight, first.by)
        _finish(figure, heading, "", path)


def _finish(figure: Figure, heading: str, caption: str, path: Path | None) -> None:
    header = 0.95 / figure.get_figheight()
    figure.set_layout_engine("compressed", rect=(0.005, 0.005, 0.99, 0.995 - header))
    figure.text(0.015, 1 - 0.42 * header, heading, fontsize=18, fontweight="bold")
    figure.text(0.015, 1 - 0.75 * header, caption, color="0.35")
    if path:
        figure.savefig(path, dpi=150, pil_kwargs={"compress_level": 3})
