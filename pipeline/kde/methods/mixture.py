"""The exponential kernel on the sphere, as a sum of Gaussians that each take their own method.

`tip` gives the mixture. Centre values leave its narrow end to a stamp of the tip. Cell means hardly
feel that end, so one Gaussian of the same mass stands for it.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pipeline.kde.arrays import Floats
from pipeline.kde.kernel import Kernel
from pipeline.kde.methods import tip
from pipeline.kde.methods.part import Job, Part
from pipeline.kde.model import FINEST_LATTICE, Model
from pipeline.kde.points import Points
from pipeline.kde.quadrature import gauss_legendre

FINEST = 2 * FINEST_LATTICE  # Half of the tolerance goes to the Gaussians.


def softening_of(model: Model) -> float:
    """The narrowest deviation, in bandwidths."""
    cell = model.grid.cell[1] / model.bandwidth[model.rows > 0, 1].max()
    if model.cell_means:  # Near a pole, a cell averages along one axis alone.
        return math.sqrt(3 * model.tolerance * min(cell, 1.0))
    return float(np.clip(0.8 * cell, model.tolerance, tip.WIDEST))


def _terms(softening: float, tolerance: float) -> tuple[Floats, Floats]:
    """Deviations and heights: the shortest rule that is good enough for a ring of rows too."""
    r, widest = np.geomspace(softening / 10, 40, 200), math.sqrt(2 * math.log(100 / tolerance))
    wanted = np.exp(-r) - tip.values_at(r, np.array(softening))
    length = math.log(widest / softening)
    for count in range(3, 100):
        places, shares = gauss_legendre(count)
        deviations = softening * np.exp(length * places)
        heights = length * shares * deviations * tip.PEAK * np.exp(-0.5 * deviations**2)
        found = np.exp(-0.5 * (r[:, None] / deviations) ** 2) @ heights
        if (np.abs(found - wanted) * (1 + r * r / 2)).max() < tolerance / 6:
            break
    return deviations, heights


def gaussians(model: Model) -> Iterator[tuple[Model, Floats]]:
    """Each one, and per group its share of the mass."""
    softening, kernel = softening_of(model), Kernel.named("gaussian", 2)
    deviations, heights = _terms(softening, model.tolerance * (5 if model.cell_means else 1))
    if model.cell_means:
        deviations = np.append(0.75 * softening, deviations)
        heights = np.append(tip.PEAK * softening / 3 / 0.75**2, heights)
    for deviation, height in zip(deviations.tolist(), heights.tolist(), strict=True):
        own = replace(
            model.smoothing, kernel=kernel, bandwidth=model.smoothing.bandwidth * deviation
        )
        # One that adds little to both the peak and the mass may be less exact.
        minor = max(1 / (2 * len(heights) * height * max(deviation**2, 1)), 1)
        tolerance = min(model.tolerance / 2 * minor, max(model.tolerance / 2, 1e-3))
        share = height * np.exp(own.log_mass - model.smoothing.log_mass)
        yield replace(model, smoothing=own, tolerance=tolerance), share


class Component(Part):
    """A method for one of the Gaussians."""

    near_only = True

    def __init__(self, part: Part, model: Model, share: Floats) -> None:
        self.part, self.model, self.share = part, model, share
        self.name, self.chosen, self.size = part.name, part.chosen, part.size

    def add(self, state: Floats, points: Points) -> None:
        weights = np.ones(points.starts[-1]) if points.weights is None else points.weights
        self.part.add(state, points.with_weights(weights * points.per_row(self.share)))

    def serves(self, model: Model) -> bool:
        return False  # It is only ever planned once the rows are known.

    def jobs(self, state: Floats, model: Model, values: Floats) -> Iterator[Job]:
        return self.part.jobs(state, self.model, values)

    def describe(self) -> dict[str, object]:
        return self.part.describe()
