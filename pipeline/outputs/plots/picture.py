"""Densities, laid out as a titled figure."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.spaces.grid import Grid
from pipeline.kde.summary.sampled_column import Sampled
from pipeline.outputs.plots.curves import draw_curves
from pipeline.outputs.plots.framing import finite, planes, turned
from pipeline.outputs.plots.images import Panel, draw_images
from pipeline.outputs.text.wording import title, unit

_STYLE: Any = {
    "font.size": 12,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-4, 7),
    "text.parse_math": False,  # A column called "$ per $100" is not a formula.
    "text.usetex": False,
}


@dataclass(frozen=True)
class Picture:
    views: Sequence[tuple[Grid, Floats]]  # Each group's values. Only images' grids may differ.
    names: Sequence[str]
    quantity: str
    caption: str
    crop: bool  # To where the mass is.
    weight: str | None = None
    by: str = ""
    labels: Sequence[str] = ("",)
    rows: Sequence[Sampled] = ()  # Behind the curves of one column.
    stepped: bool = False
    to_plane: Any = None  # From longitude and latitude, if flat columns are places.

    def panels(self) -> list[Panel]:
        names, panels = self.names, []
        for (grid, values), label in zip(self.views, self.labels, strict=True):
            for x, y, image in planes(grid, values):
                panels.append(
                    Panel(image, (grid.bounds[x], grid.bounds[y]), (names[x], names[y]), label)
                )
        return panels


def draw_picture(slide: Picture, path: Path | None = None, figure: Figure | None = None) -> Figure:
    """Draw on the figure, or on a new one outside pyplot, and save it if there is a path."""
    grid, axes, figure = slide.views[0][0], len(slide.names), figure or Figure()
    views = [(own, finite(values)) for own, values in slide.views]
    if slide.crop and all(own == grid for own, _ in views):
        grid, stacked = turned(grid, np.array([values for _, values in views]))
        views = [(grid, values) for values in stacked]
    slide = replace(slide, views=views)
    words = slide.names, slide.quantity, grid.space.geographic, slide.weight
    with mpl.rc_context(_STYLE):
        if axes == 1:
            draw_curves(
                figure,
                grid.edges(0),
                np.array([values for _, values in views]),
                slide.labels,
                slide.by,
                slide.rows,
                slide.stepped,
                slide.crop,
            ).set(xlabel=slide.names[0], ylabel=unit(*words))
        else:
            draw_images(
                figure,
                slide.panels(),
                grid.space.geographic,
                slide.to_plane,
                unit(*words),
                slide.crop,
                same_axes=axes == 2,
            )
        header = 0.95 / figure.get_figheight()
        figure.set_layout_engine("compressed", rect=(0.005, 0.005, 0.99, 0.995 - header))
        caption = slide.caption + " · each panel sums over the third column" * (axes == 3)
        figure.text(
            0.015, 1 - 0.42 * header, title(*words, slide.by), fontsize=18, fontweight="bold"
        )
        figure.text(0.015, 1 - 0.75 * header, caption, color="0.35")
        if path:
            figure.savefig(path, dpi=150, pil_kwargs={"compress_level": 3})
    return figure
