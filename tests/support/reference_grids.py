"""The right value of every cell of a grid, for any kernel, space, matrix, transform and limit."""

import itertools

import numpy as np
import reference
from reference_transforms import Brute


class FlatTruth:
    """`matrix` is the bandwidth matrix, in the transformed units."""

    def __init__(self, rows, weights, kernel, product, matrix, transforms, support, wrap=()):
        self.rows, self.weights, self.matrix = rows, weights / weights.sum(), matrix
        self.kernel, self.product, self.h = kernel, product, np.sqrt(matrix.diagonal())
        self.slanted = np.count_nonzero(matrix) > len(matrix)
        self.brute = Brute(
            rows, self.h, transforms, support, kernel, weights, wrap, product=product
        )

    def _images(self):
        return (np.column_stack(columns) for columns in itertools.product(*self.brute.images))

    @np.errstate(all="ignore")
    def _forward(self, columns):
        pairs = zip(self.brute.maps, self.brute.domain, columns, strict=True)
        return [forward(np.clip(x, *ends)) for (forward, _, _), ends, x in pairs]

    @np.errstate(all="ignore")
    def at(self, places):
        mapped = np.column_stack(self._forward(places.T))
        total = np.zeros(len(places))
        for rows in self._images():
            total += np.exp(
                reference.log_density(
                    self.kernel, rows, self.matrix, mapped, self.weights, product=self.product
                )
            )
        for (_, slope, _), (low, high), x in zip(
            self.brute.maps, self.brute.domain, places.T, strict=True
        ):
            total = np.where((x >= low) & (x <= high) & (total > 0), total * slope(x), 0.0)
        return total

    def means(self, edges):
        factors = self.product or self.kernel in ("gaussian", "boxcar") or len(edges) == 1
        if factors and not self.slanted:
            return self.brute.means(edges)
        mapped = self._forward(edges)
        masses = sum(
            weight * _kernel_masses(self.kernel, point, self.matrix, mapped)
            for rows in self._images()
            for point, weight in zip(rows, self.weights, strict=True)
        )
        return masses / np.prod([edge[1] - edge[0] for edge in edges])

    def peak_near(self, edges):
        """A density that is reached on the grid, or within three bandwidths of it."""
        low, high = np.array([edge[[0, -1]] for edge in edges]).T
        nearest = self.rows.clip(low, high)
        gaps = np.subtract(self._forward(self.rows.T), self._forward(nearest.T)).T
        apart = np.sqrt(np.einsum("ni,ij,nj->n", gaps, np.linalg.inv(self.matrix), gaps))
        toward = np.minimum(3 / apart.clip(1e-9), 1)[:, None]
        places = np.vstack([nearest, nearest + toward * (self.rows - nearest)])
        return np.nan_to_num(self.at(places), posinf=0).max()


def _kernel_masses(kernel, point, matrix, edges):
    """One radial kernel's mass in each cell: Gauss rules in panels across all axes but the last,
    and along the last between the kernel's own edges."""
    precision, reach = np.linalg.inv(matrix), min(reference.extent(kernel), 22)
    reach = 8.0 if kernel == "gaussian" else reach
    ends = reach * np.sqrt(matrix.diagonal())
    edges = [(edge - x).clip(-end, end) for edge, x, end in zip(edges, point, ends, strict=True)]
    if any(edge[0] == edge[-1] for edge in edges):
        return 0.0
    nodes, shares = np.polynomial.legendre.leggauss(6 if len(point) == 2 else 4)
    axes, sums = [], []
    for edge, end in zip(edges[:-1], ends, strict=False):
        panels = np.linspace(-1, 1, 201 if len(point) == 2 else 25)
        panels = end * (panels * np.abs(panels) if kernel == "exponential" else panels)
        cuts = np.union1d(edge, panels.clip(edge[0], edge[-1]))
        half = np.diff(cuts)[:, None] / 2
        axes.append((cuts[:-1, None] + half * (1 + nodes)).ravel())
        inside = (axes[-1] > edge[:-1, None]) & (axes[-1] < edge[1:, None])
        sums.append(inside * (half * shares).ravel())
    outer = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    steep = precision[-1, -1]
    peak = -(outer @ precision[-1, :-1])[..., None] / steep
    base = np.einsum("...i,ij,...j", outer, precision[:-1, :-1], outer)[..., None] - steep * peak**2
    half = np.sqrt(np.maximum(reach**2 - base, 0) / steep)
    at, lengths = reference.along_lines(
        np.maximum(edges[-1][:-1], peak - half), np.minimum(edges[-1][1:], peak + half), peak
    )
    r = np.sqrt(np.maximum(base[..., None, None] + steep * (at - peak[..., None, None]) ** 2, 0))
    masses = (reference.SHAPES[kernel](r) * lengths).sum(axis=(-1, -2))
    for axis, into_cells in enumerate(sums):
        masses = np.moveaxis(np.tensordot(into_cells, masses, (1, axis)), 0, axis)
    height = np.exp(reference.log_kernel(kernel, np.zeros(len(point))))
    return masses * height / np.sqrt(np.linalg.det(matrix))


class SphereTruth:
    def __init__(self, rows, weights, kernel, h):
        self.rows, self.weights, self.kernel, self.h = rows, weights / weights.sum(), kernel, h

    def at(self, places):
        return np.exp(
            reference.sphere_log_density(self.kernel, self.rows, self.h, places, self.weights)
        )

    def means(self, edges):
        cell_km = 111.2 * max(edge[1] - edge[0] for edge in edges)
        if self.kernel == "gaussian":
            nodes = int(8 + 3 * cell_km / self.h)
            return reference.sphere_density(*self.rows.T, self.h, edges, self.weights, nodes)
        lines = int(30 + 60 * cell_km / self.h)
        return sum(
            weight * reference.sphere_means(self.kernel, point, self.h, edges, lines, nodes=8)
            for point, weight in zip(self.rows, self.weights, strict=True)
        )

    def peak_near(self, edges):
        """A density that is reached on the grid, or within three bandwidths of it."""
        low, high = np.array([edge[[0, -1]] for edge in edges]).T
        middle = (low[0] + high[0]) / 2
        rows = self.rows.copy()
        rows[:, 0] = (rows[:, 0] - middle + 180) % 360 - 180 + middle
        nearest = rows.clip(low, high)
        apart = 111.2 * np.linalg.norm(rows - nearest, axis=1)  # No less than the true distance.
        toward = np.minimum(3 * self.h / apart.clip(1e-9), 1)[:, None]
        return self.at(nearest + toward * (rows - nearest)).max()
