"""Brute force, written from the definitions. It shares no code with the product."""

import functools

import numpy as np
from scipy import integrate, special, stats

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


SHAPES = {
    "gaussian": lambda r: np.exp(-0.5 * r * r),
    "exponential": lambda r: np.exp(-r),
    "tophat": lambda r: 1.0 * (r < 1),
    "epanechnikov": lambda r: np.maximum(1 - r * r, 0),
    "linear": lambda r: np.maximum(1 - r, 0),
    "cosine": lambda r: np.cos(np.pi / 2 * r) * (r < 1),
    "quartic": lambda r: np.maximum(1 - r * r, 0) ** 2,
    "triweight": lambda r: np.maximum(1 - r * r, 0) ** 3,
    "boxcar": lambda r: 1.0 * (r <= 0.5),
}
RADIAL = [name for name in SHAPES if name != "boxcar"]


def extent(kernel, d=1):
    return {"gaussian": 12 + d**0.5, "exponential": 45 + 3 * d, "boxcar": 0.5}.get(kernel, 1.0)


@functools.cache
def moment(kernel, power):
    end = extent(kernel, power)
    return integrate.quad(
        lambda r: SHAPES[kernel](r) * r**power, 0, end, epsabs=0, epsrel=1e-13, limit=200
    )[0]


def log_kernel(kernel, u, product=False, norm=2):
    """At whitened offsets, the last axis being the coordinates."""
    d = u.shape[-1]
    if d > 1 and (product or kernel == "boxcar"):
        return log_kernel(kernel, u[..., None]).sum(axis=-1)
    ball = (
        2.0**d
        if norm == np.inf
        else (2 * special.gamma(1 + 1 / norm)) ** d / special.gamma(1 + d / norm)
    )
    return log_shape(kernel, np.linalg.norm(u, norm, axis=-1)) - np.log(
        ball * d * moment(kernel, d - 1)
    )


def log_shape(kernel, r):
    with np.errstate(divide="ignore"):
        return (
            -0.5 * r * r
            if kernel == "gaussian"
            else -r
            if kernel == "exponential"
            else np.log(SHAPES[kernel](r))
        )


def _log_mean(logs, weights, leave_out):
    weights = np.ones(logs.shape) * (1 if weights is None else weights)
    if leave_out is not None:
        weights[np.diag_indices(len(logs))] -= leave_out
    with np.errstate(divide="ignore"):
        return special.logsumexp(logs + np.log(weights), axis=1) - np.log(weights.sum(axis=1))


def log_density(kernel, rows, h, at, weights=None, leave_out=None, **form):
    """`h` is a number, one per column, or a matrix. With `leave_out`, `at` must be the rows."""
    root = np.linalg.cholesky(h) if np.ndim(h) == 2 else np.eye(rows.shape[1]) * h
    u = (at[:, None] - rows) @ np.linalg.inv(root).T
    return _log_mean(
        log_kernel(kernel, u, **form) - np.log(root.diagonal()).sum(), weights, leave_out
    )


def sphere_log_density(kernel, rows, h, at, weights=None, leave_out=None):
    """Rows are (lon, lat) in degrees, and h is in km."""
    end = min(np.pi * RADIUS, extent(kernel) * h)
    mass, _ = integrate.quad(
        lambda d: SHAPES[kernel](d / h) * 2 * np.pi * RADIUS * np.sin(d / RADIUS),
        0,
        end,
        epsabs=0,
        epsrel=1e-13,
    )
    places, points = _unit_vectors(*at.T)[:, None], _unit_vectors(*rows.T)
    apart, across = (np.linalg.norm(places + sign * points, axis=-1) for sign in (-1, 1))
    logs = log_shape(kernel, 2 * RADIUS * np.arctan2(apart, across) / h)
    return _log_mean(logs - np.log(mass), weights, leave_out)


def along_lines(low, high, peak, nodes=24):
    """Gauss nodes and lengths over [low, high], in two parts that meet at the peak."""
    places, shares = np.polynomial.legendre.leggauss(nodes)
    high = np.maximum(low, high)
    ends = np.stack([low, np.clip(peak, low, high), high], axis=-1)
    half = np.diff(ends)[..., None] / 2
    return ends[..., :-1, None] + half * (1 + places), half * shares


def radial_masses(kernel, point, matrix, edges, lines):
    """One point's mass in each cell: exact along the last axis, and by `lines` midpoints per cell
    along the others."""
    precision, reach = np.linalg.inv(matrix), extent(kernel)
    axes = [
        middles(np.linspace(e[0], e[-1], (len(e) - 1) * lines + 1)) - x
        for e, x in zip(edges[:-1], point, strict=False)
    ]
    outer = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    peak = -(outer @ precision[-1, :-1]) / precision[-1, -1]
    base = (
        np.einsum("...i,ij,...j", outer, precision[:-1, :-1], outer) - precision[-1, -1] * peak**2
    )
    half, peak = (
        np.sqrt(np.maximum(reach**2 - base, 0) / precision[-1, -1])[..., None],
        peak[..., None],
    )
    last = edges[-1] - point[-1]
    at, lengths = along_lines(
        np.maximum(last[:-1], peak - half), np.minimum(last[1:], peak + half), peak
    )
    r = np.sqrt(base[..., None, None, None] + precision[-1, -1] * (at - peak[..., None, None]) ** 2)
    masses = (SHAPES[kernel](r) * lengths).sum(axis=(-1, -2))
    for axis, edge in enumerate(edges[:-1]):
        masses = (
            np.add.reduceat(masses, np.arange(len(edge) - 1) * lines, axis)
            * (edge[1] - edge[0])
            / lines
        )
    peak_value = np.exp(log_kernel(kernel, np.zeros(len(point))))
    return masses * peak_value / np.sqrt(np.linalg.det(matrix))


def sphere_means(kernel, point, h, edges, lines, nodes=24):
    """The same on the sphere, as densities: exact along each of `lines` rings per cell."""
    lon0, lat0 = np.radians(point)
    lat = np.radians(
        middles(np.linspace(edges[1][0], edges[1][-1], (len(edges[1]) - 1) * lines + 1))
    )
    cosine = (np.cos(min(extent(kernel) * h / RADIUS, np.pi)) - np.sin(lat) * np.sin(lat0)) / (
        np.cos(lat) * np.cos(lat0)
    )
    half, lon, sums = np.arccos(np.clip(cosine, -1, 1))[:, None], np.radians(edges[0]), 0
    for centre in lon0 + 2 * np.pi * np.arange(-1, 2):
        at, lengths = along_lines(
            np.maximum(lon[:-1], centre - half), np.minimum(lon[1:], centre + half), centre, nodes
        )
        values, reached = np.zeros(at.shape), lengths > 0
        places = np.degrees(np.column_stack([at[reached], lat[reached.nonzero()[0]]]))
        values[reached] = np.exp(sphere_log_density(kernel, np.array([point]), h, places))
        sums = sums + (values * lengths).sum(axis=(-1, -2)) / np.diff(lon)
    area = np.cos(lat).reshape(-1, lines, 1)
    return ((sums.reshape(len(area), lines, -1) * area).sum(axis=1) / area.sum(axis=1)).T


def cell_centres(edges):
    return np.stack(np.meshgrid(*map(middles, edges), indexing="ij"), axis=-1).reshape(
        -1, len(edges)
    )
