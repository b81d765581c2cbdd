"""Brute force for regions and adaptive bandwidths: quadrature over areas, and sums row by row."""

import itertools
import json

import numpy as np
import reference
import shapely


def saved(path, *shapes, crs=None, **columns):
    """Write shapes as GeoJSON, each with its value of every column, and return the path."""
    features = [
        {
            "type": "Feature",
            "properties": {name: values[k] for name, values in columns.items()},
            "geometry": None if shape is None else shape.__geo_interface__,
        }
        for k, shape in enumerate(shapes)
    ]
    named = {"crs": {"type": "name", "properties": {"name": crs}}} if crs else {}
    path.write_text(json.dumps({"type": "FeatureCollection", **named, "features": features}))
    return str(path)


def star(rng, centre, radius, corners=9):
    """A ragged polygon round a centre, with a hole and an island."""
    angles = (np.arange(corners) + 0.7 * rng.random(corners)) * 2 * np.pi / corners
    ring = np.column_stack([np.cos(angles), np.sin(angles)]) * rng.uniform(0.6, 1, (corners, 1))
    hole = np.array([[0.1, 0], [0.3, 0.05], [0.15, 0.25]])
    island = np.array([[1.02, 0], [1.3, -0.1], [1.2, 0.3]])
    outer, hole, island = (centre + radius * points for points in (ring, hole, island))
    return shapely.MultiPolygon([shapely.Polygon(outer, [hole]), shapely.Polygon(island)])


def scattered_in(rng, shape, count):
    low, high = np.reshape(shape.bounds, (2, 2))
    places = rng.uniform(low, high, (40 * count, 2))
    return places[shapely.contains_xy(shape, *places.T)][:count]


def nodes_over(shape, step, sphere=False, order=4):
    """Gauss nodes and their areas, in panels no larger than `step`, along upright lines."""
    places, shares = np.polynomial.legendre.leggauss(order)

    def panels(ends, step):
        cuts = [
            np.linspace(a, b, int((b - a) / step) + 2)[:-1] for a, b in itertools.pairwise(ends)
        ]
        cuts = np.append(np.concatenate(cuts), ends[-1])
        half = np.diff(cuts)[:, None] / 2
        return (cuts[:-1, None] + half * (1 + places)).ravel(), (half * shares).ravel()

    rings = [shapely.get_coordinates(ring) for ring in shapely.get_rings(shapely.get_parts(shape))]
    x0, y0, x1, y1 = np.vstack([np.hstack([ring[:-1], ring[1:]]) for ring in rings]).T
    step, nodes = np.broadcast_to(step, 2), []
    for x, width in zip(*panels(np.unique(x0), step[0] / 2), strict=True):
        met = (x0 < x) != (x1 < x)
        crossings = np.sort(y0[met] + (x - x0[met]) * (y1 - y0)[met] / (x1 - x0)[met])
        for ends in crossings.reshape(-1, 2):
            y, heights = panels(ends, step[1])
            nodes.append(np.column_stack([np.full(len(y), x), y, width * heights]))
    nodes = np.vstack(nodes)
    per_degree = reference.RADIUS * np.pi / 180
    return nodes[:, :2], nodes[:, 2] * (
        per_degree**2 * np.cos(np.radians(nodes[:, 1])) if sphere else 1
    )


def kernel_at(kernel, row, h, at, sphere=False):
    """One row's density. `h` is km on the sphere, and otherwise as in `log_density`."""
    if sphere:
        return np.exp(reference.sphere_log_density(kernel, row[None], h, at))
    root = np.linalg.cholesky(h) if np.ndim(h) == 2 else np.eye(len(row)) * h
    whitened = (at - row) @ np.linalg.inv(root).T
    return np.exp(reference.log_kernel(kernel, whitened)) / root.diagonal().prod()


class MapTruth:
    """The density of rows that may each have a bandwidth, with an edge correction on `nodes`."""

    def __init__(self, rows, weights, kernel, h, sphere=False, nodes=None, edge="diggle"):
        self.rows, self.kernel, self.h, self.sphere = rows, kernel, h, sphere
        self.weights = np.broadcast_to(weights, len(rows)) / np.sum(
            np.broadcast_to(weights, len(rows))
        )
        self.nodes, self.edge, self.factors = nodes, nodes and edge, np.ones(len(rows))

    def adapted(self, pilot=None, trim=5):
        pilot = self.h if pilot is None else pilot
        fixed = MapTruth(
            self.rows, self.weights, self.kernel, pilot, self.sphere, self.nodes, self.edge
        )
        logs = np.log(fixed.at(self.rows))
        self.factors = np.minimum(np.exp((self.weights @ logs - logs) / 2), trim)
        return self

    def _kernel(self, row, factor, at):
        h = np.multiply(self.h, factor ** (2 if np.ndim(self.h) == 2 else 1))
        return kernel_at(self.kernel, row, h, at, self.sphere)

    def coverage(self, place, factor=1.0):
        return self._kernel(place, factor, self.nodes[0]) @ self.nodes[1]

    def terms(self, at):
        """By row and place, each row's kernel."""
        rows = zip(self.rows, self.factors, strict=True)
        terms = [
            self._kernel(row, factor, at)
            / (self.coverage(row, factor) if self.edge == "diggle" else 1)
            for row, factor in rows
        ]
        return np.array(terms) / ([*map(self.coverage, at)] if self.edge == "uniform" else 1)

    def at(self, places):
        return self.weights @ self.terms(places)

    def left_out(self):
        terms = self.terms(self.rows)
        np.fill_diagonal(terms, 0)
        return self.weights @ terms / (1 - self.weights)


def held_out_likelihood(train, test, h, area):
    """The mean log density of flat test rows, with 0.1% of a uniform background."""
    squared = ((test[:, None] - train) ** 2).sum(axis=-1)
    return np.array(
        [
            np.log(
                0.999 * np.exp(-squared / 2 / b**2).mean(axis=1) / (2 * np.pi * b**2) + 0.001 / area
            ).mean()
            for b in np.atleast_1d(h)
        ]
    )
