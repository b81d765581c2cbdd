"""Densities on one grid, laid out as a titled figure."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from pipeline.kde.arrays import Floats
from pipeline.kde.grid import Grid
from pipeline.kde.shape import Sampled
from pipeline.outputs.curves import draw_curves
from pipeline.outputs.images import Panel, draw_images

_STYLE: Any = {
    "font.size": 12,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-4, 7),
    "text.parse_math": False,  # A column called "$ per $100" is not a formula.
    "text.usetex": False,
}


@dataclass(frozen=True)
class Slide:
    grid: Grid
    values: Floats  # Per group, then by the grid's axes.
    names: Sequence[str]
    quantity: str
    caption: str
    crop: bool  # To where the mass is.
    weight: str | None = None
    by: str = ""
    labels: Sequence[str] = ("",)
    rows: Sequence[Sampled] = ()  # Behind the curves of one column.
    stepped: bool = False

    @property
    def title(self) -> str:
        subject = self.weight or "points" if self.grid.sphere else ", ".join(self.names)
        weighted = f" (weight: {self.weight})" if self.weight and not self.grid.sphere else ""
        return f"{self.quantity.capitalize()} of {subject}{weighted}" + f" by {self.by}" * bool(
            self.by
        )

    @property
    def unit(self) -> str:
        what = "share" if self.quantity == "density" else self.weight or "rows"
        flat = f"unit of {self.names[0]}" if len(self.names) == 1 else "unit area"
        return f"{self.quantity.capitalize()} ({what} per {'km²' if self.grid.sphere else flat})"

    def panels(self) -> list[Panel]:
        grid, names, panels = self.grid, self.names, []
        for values, label in zip(self.values, self.labels, strict=True):
            for x, y in itertools.combinations(range(len(names)), 2):
                image = (
                    values if len(names) == 2 else values.sum(axis=3 - x - y) * grid.cell[3 - x - y]
                )
                panels.append(
                    Panel(image, (grid.bounds[x], grid.bounds[y]), (names[x], names[y]), label)
                )
        return panels


def draw_slide(slide: Slide, path: Path | None = None, figure: Figure | None = None) -> Figure:
    """Draw on the figure, or on a new one outside pyplot, and save it if there is a path."""
    grid, axes, figure = slide.grid, len(slide.names), figure or Figure()
    if (infinite := np.isinf(slide.values)).any():
        peak = slide.values[~infinite].max(initial=0.0)
        slide = replace(slide, values=np.where(infinite, peak, slide.values))
    with mpl.rc_context(_STYLE):
        if axes == 1:
            draw_curves(
                figure,
                grid.edges(0),
                slide.values,
                slide.labels,
                slide.by,
                slide.rows,
                slide.stepped,
                slide.crop,
            ).set(xlabel=slide.names[0], ylabel=slide.unit)
        else:
            draw_images(
                figure, slide.panels(), grid.sphere, slide.unit, slide.crop, same_axes=axes == 2
            )
        header = 0.95 / figure.get_figheight()
        figure.set_layout_engine("compressed", rect=(0.005, 0.005, 0.99, 0.995 - header))
        caption = slide.caption + " · each panel sums over the third column" * (axes == 3)
        figure.text(0.015, 1 - 0.42 * header, slide.title, fontsize=18, fontweight="bold")
        figure.text(0.015, 1 - 0.75 * header, caption, color="0.35")
        if path:
            figure.savefig(path, dpi=150, pil_kwargs={"compress_level": 3})
    return figure
