"""List the centres at which a radial kernel is not smooth, as a row moves through one cell."""

from typing import NamedTuple, Self

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats, Ints, aligned_zeros
from pipeline.kde.compiled.lanes import LANES
from pipeline.kde.core.quadrature import chebyshev_nodes
from pipeline.kde.kernels.cubics import cubic_of
from pipeline.kde.summation.flat.responses import cells_in_reach, window_of
from pipeline.kde.summation.problem import Problem
from pipeline.kde.summation.shared.spline import lagrange_pieces

_SHARE = 1 / 5  # Of the tolerance: rows round a ring have a lower peak than rows at one point.


class EdgeCentres(NamedTuple):
    """These centres are summed exactly. They are counted from the corner of the kernel's box."""

    rough: Flags  # Which centres of the box are listed.
    places: Ints  # By axis and centre. Each of its two sections is padded to whole vectors.
    whitened: Floats  # The same, from the corner of the rows' cell.
    on_cubic: int  # The length of the first section, in which `cubic` replaces a costlier profile.
    cubic: tuple[float, ...]  # In 1 - r^2, highest power first.

    @classmethod
    def of(cls, unit: Problem, count: int) -> Self:
        """List the centres for a lattice with `count` nodes along each side of a cell."""
        reach, whitening = cells_in_reach(unit), unit.smoothing.whitening[0]
        middles = np.moveaxis(np.indices((2 * reach + 1).tolist()), 0, -1) - reach
        corner = np.linalg.norm(np.array([[0.5, 0.5], [0.5, -0.5]]) @ whitening.T, axis=1).max()
        radii = np.linalg.norm(middles @ whitening.T, axis=-1)
        on_edge = np.abs(radii - unit.reach) <= corner + 1e-9
        rough, profile = on_edge | _missed(unit, count), unit.kernel.profile
        cubic, error = cubic_of(profile, 1 - max(1 - 2.01 * corner, 0) ** 2)
        cheaper = on_edge & (error < _SHARE * unit.tolerance / 2) & (cubic_of(profile)[1] > 1e-12)
        lists = [np.array(flags.nonzero()) for flags in (cheaper, rough & ~cheaper)]
        padded = [np.pad(s, [(0, 0), (0, -s.shape[1] % LANES)], constant_values=-1) for s in lists]
        places = np.hstack(padded)
        whitened = np.where(places < 0, 1e3, whitening @ (places + 0.5 - reach[:, None]))
        return cls(rough, places.clip(0), whitened, padded[0].shape[1], cubic[::-1])

    def with_totals(self) -> Floats:
        """Return the whitened centres, above a row of zeros in which to total their values."""
        table = aligned_zeros(3 * self.places.shape[1]).reshape(3, -1)
        table[:2] = self.whitened
        return table


def _missed(unit: Problem, count: int) -> Flags:
    """Flag the centres at which interpolating between the nodes falls short of the tolerance."""
    reach, nodes = cells_in_reach(unit), chebyshev_nodes(count)
    tried = (1 - np.cos(np.linspace(0, np.pi, count + 1))) / 2  # Its worst places.
    at_nodes, true = (
        window_of(unit, [at, at], -reach, reach).reshape(2 * reach[0] + 1, len(at), -1, len(at))
        for at in (nodes, tried)
    )
    weights = np.vander(tried, count) @ lagrange_pieces(tuple(nodes))
    estimate = np.einsum("ab,ibjc->iajc", weights, at_nodes @ weights.T)
    missed = np.abs(estimate - true).max(axis=(1, 3)) > _SHARE * unit.tolerance * true.max()
    return np.asarray(missed | missed[::-1, ::-1])  # So it serves from cell to centre, and back.
