"""Lay densities out as a titled figure."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from pipeline.outputs.plots.curves import draw_curves
from pipeline.outputs.plots.framing import Picture, finite, recentred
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
            draw_curves(figure, picture).set(xlabel=picture.names[0], ylabel=unit(*words))
        else:
            draw_images(figure, picture, unit(*words))
        header = 0.95 / figure.get_figheight()
        figure.set_layout_engine("compressed", rect=(0.005, 0.005, 0.99, 0.995 - header))
        figure.text(0.015, 1 - 0.42 * header, heading, fontsize=18, fontweight="bold")
        figure.text(0.015, 1 - 0.75 * header, caption, color="0.35")
        if path:
            figure.savefig(path, dpi=150, pil_kwargs={"compress_level": 3})
    return figure
