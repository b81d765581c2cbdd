"""Brute force, written from the definitions. It shares no code with the product."""

import numpy as np
from scipy import integrate, stats

RADIUS = 6371.0088


def edges_of(result):
    grid = result.manifest["grid"]
    return [np.linspace(*ends, n + 1) for ends, n in zip(grid["bounds"], grid["size"], strict=True)]


def values_of(result):
    grid = result.manifest["grid"]
    return result.density[grid["quantity"]].to_numpy().reshape(-1, *grid["size"]).squeeze(0)


def middles(edges):
    return (edges[1:] + edges[:-1]) / 2


def flat_density(columns, h, edges, weights=None, means=False):
    weights = np.ones(len(columns[0])) if weights is None else np.asarray(weights, float)
    factors = []
    for x, width, edge in zip(columns, np.broadcast_to(h, len(columns)), edges, strict=True):
        kernel = stats.norm(np.asarray(x, float)[:, None], width)
        factors.append(
            np.diff(kernel.cdf(edge)) / np.diff(edge) if means else kernel.pdf(middles(edge))
        )
    letters = "abc"[: len(columns)]
    formula = f"n,{','.join('n' + letter for letter in letters)}->{letters}"
    return np.einsum(formula, weights / weights.sum(), *factors, optimize=True)


def _unit_vectors(lon, lat):
    lon, lat = np.broadcast_arrays(np.radians(lon), np.radians(lat))
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)


def sphere_density_at(lon, lat, h, at_lon, at_lat, weights=None):
    weights = np.ones(len(lon)) if weights is None else np.asarray(weights, float)
    mass, _ = integrate.quad(
        lambda d: np.exp(-0.5 * (d / h) ** 2) * 2 * np.pi * RADIUS * np.sin(d / RADIUS),
        0,
        min(np.pi * RADIUS, 12 * h),
        epsabs=0,
        epsrel=1e-13,
    )
    places, total = _unit_vectors(at_lon, at_lat), 0.0
    for point, weight in zip(_unit_vectors(lon, lat), weights, strict=True):
        apart, across = (np.linalg.norm(places + sign * point, axis=-1) for sign in (-1, 1))
        total = total + weight * np.exp(-0.5 * (2 * RADIUS * np.arctan2(apart, across) / h) ** 2)
    return total / weights.sum() / mass


def sphere_density(lon, lat, h, edges, weights=None, nodes=None):
    """At cell centres or, with so many Gauss nodes along each side of a cell, the cell means."""
    if nodes is None:
        return sphere_density_at(
            lon, lat, h, middles(edges[0])[:, None], middles(edges[1]), weights
        )
    places, shares = np.polynomial.legendre.leggauss(nodes)
    x, y = (middles(edge)[:, None] + np.diff(edge)[:, None] / 2 * places for edge in edges)
    values = sphere_density_at(lon, lat, h, x[:, :, None, None], y, weights)
    area = shares * np.cos(np.radians(y))
    return np.einsum("iajb,a,jb->ij", values, shares / 2, area / area.sum(axis=1, keepdims=True))


def weighted_quartiles(x, weights, counts=False):
    """As docs/method.md defines them."""
    order = np.argsort(x)
    x, weights = np.asarray(x)[order], np.asarray(weights, np.longdouble)[order]
    total = weights.sum()
    m = round(float(total if counts else total**2 / (weights**2).sum()))
    stand_ins = x[np.searchsorted(np.cumsum(weights), (np.arange(m) + 0.5) * total / m)]
    return np.quantile(stand_ins, [0.25, 0.5, 0.75])


def error(values, expected, peak=None):
    return np.abs(values - expected).max() / (peak or expected.max())
