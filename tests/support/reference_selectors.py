"""Bandwidth selectors by brute force over all pairs. It shares no code with the product."""

import numpy as np
from reference import log_density, sphere_log_density
from scipy import optimize, special


def sheather_jones(x):
    n, gaps = len(x), x[:, None] - x
    scale = min(x.std(ddof=1), np.subtract(*np.quantile(x, [0.75, 0.25])) / 1.349)

    def psi(order, g):
        terms = special.eval_hermitenorm(order, gaps / g) * np.exp(-0.5 * (gaps / g) ** 2)
        return terms.sum() / (n * (n - 1) * g ** (order + 1) * np.sqrt(2 * np.pi))

    ratio = psi(4, 1.24 * scale * n ** (-1 / 7)) / -psi(6, 1.23 * scale * n ** (-1 / 9))

    def excess(h):
        return (
            2 * np.sqrt(np.pi) * n * psi(4, 1.357 * ratio ** (1 / 7) * h ** (5 / 7))
        ) ** -0.2 - h

    return optimize.brentq(excess, scale / 1e4, 3 * scale, rtol=1e-7)


def likelihood(rows, h, weights=None, sphere=False):
    density = sphere_log_density if sphere else log_density
    logs = density("gaussian", rows, h, rows, weights, 1 if weights is None else weights)
    return np.average(logs, weights=weights)


def best_factor(score):
    """The factor on a bandwidth, between 1/2 and 2, that scores best."""
    found = optimize.minimize_scalar(
        lambda t: -score(np.exp(t)), bounds=(-0.7, 0.7), options={"xatol": 2e-3}
    )
    return np.exp(found.x)
