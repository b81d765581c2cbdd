"""Draws follow the estimate, and repeat with their seed."""

import numpy as np
import pytest
from reference import RADIAL, RADIUS, SHAPES, extent
from scipy import integrate, stats

import pipeline

UNLIKELY = 1e-4  # The seeds are fixed, so a test that passes always does.


def follows(values, density, end):
    r = np.linspace(0, end, 20_001)
    below = integrate.cumulative_trapezoid(density(r), r, initial=0)
    return stats.kstest(values, lambda x: np.interp(x, r, below / below[-1])).pvalue > UNLIKELY


@pytest.mark.parametrize("kernel", RADIAL)
@pytest.mark.parametrize(
    ("d", "metric", "norm"),
    [(1, "l2", 2), (2, "l2", 2), (15, "l2", 2), (3, "manhattan", 1), (3, "chebyshev", np.inf)],
)
def test_radial_draws(kernel, d, metric, norm):
    h = np.linspace(1, 3, d)
    u = (
        pipeline.KernelDensity(kernel=kernel, metric=metric, bandwidth=h)
        .fit(np.full((1, d), 7))
        .sample(20_000, 1)
        - 7
    ) / h
    r = np.linalg.norm(u, norm, axis=1)
    assert follows(r, lambda r: SHAPES[kernel](r) * r ** (d - 1), extent(kernel, d))
    share = {2: 1, 1: 2 / (d + 1), np.inf: (d + 2) / 3}[norm] / d
    assert np.cov((u / r[:, None]).T) == pytest.approx(
        np.eye(d).squeeze() * share, abs=0.04 * share
    )


@pytest.mark.parametrize("kernel", SHAPES)
def test_product_draws(kernel):
    u = pipeline.KernelDensity(kernel=kernel, product=True).fit([[0, 0]]).sample(20_000, 2)
    assert follows(np.abs(u).ravel(), SHAPES[kernel], extent(kernel))
    assert abs(np.corrcoef(np.abs(u.T))[0, 1]) < 0.03 and abs(np.sign(u).mean()) < 0.02


def test_draws_under_a_matrix():
    matrix = np.array([[2, -1.2], [-1.2, 1]])
    assert np.cov(
        pipeline.KernelDensity(bandwidth=matrix).fit([[0, 0]]).sample(50_000, 3).T
    ) == pytest.approx(matrix, rel=0.03)


@pytest.mark.parametrize("kernel", RADIAL)
@pytest.mark.parametrize(("lat", "h"), [(90, 100), (-40, 9000)])
def test_draws_on_the_sphere(run, kernel, lat, h):
    result = run(
        {"lon": [179.9], "lat": [lat]},
        kernel=kernel,
        bandwidth=f"{h}km",
        grid=False,
        sample={"rows": 20_000},
    )
    assert (
        -180
        <= result.samples["lon"].to_numpy().min()
        <= result.samples["lon"].to_numpy().max()
        < 180
    )
    turn, phi, phi0 = (
        np.radians(result.samples["lon"].to_numpy() - 179.9),
        np.radians(result.samples["lat"]),
        np.radians(lat),
    )
    distance = RADIUS * np.arccos(
        np.clip(np.sin(phi) * np.sin(phi0) + np.cos(phi) * np.cos(phi0) * np.cos(turn), -1, 1)
    )
    assert follows(
        distance,
        lambda d: SHAPES[kernel](d / h) * np.sin(d / RADIUS),
        min(np.pi * RADIUS, extent(kernel) * h),
    )
    bearing = np.arctan2(
        np.sin(turn) * np.cos(phi),
        np.cos(phi0) * np.sin(phi) - np.sin(phi0) * np.cos(phi) * np.cos(turn),
    )
    assert stats.kstest(bearing, stats.uniform(-np.pi, 2 * np.pi).cdf).pvalue > UNLIKELY


def test_rows_are_drawn_by_weight_within_each_group_across_files(run):
    x, g = np.arange(24), np.arange(24) % 2
    w = (x % 6) * np.where(g, 1e-9, 1e9)
    result = run(
        {"x": x, "w": w, "g": g},
        files=6,
        bandwidth=0.01,
        grid=False,
        sample={"rows": 30_000, "seed": 5},
    )
    drawn = result.samples["x"].to_numpy().round().astype(int).reshape(2, -1)
    assert (result.samples["g"].to_numpy() == np.repeat([0, 1], 30_000)).all()
    for k in (0, 1):
        share = w * (g == k) / w[g == k].sum()
        for part in (drawn[k], drawn[k, :3000]):  # The first draws are as random as the rest.
            counts = np.bincount(part, minlength=24)
            assert not counts[share == 0].any()
            assert (
                stats.chisquare(counts[share > 0], share[share > 0] * len(part)).pvalue > UNLIKELY
            )


def test_a_seed_repeats(run, write, rng):
    folder = write({"x": rng.normal(size=500)}, files=3)
    first, again, other = (
        run(folder, columns="x", threads=n, sample={"seed": seed}).samples
        for n, seed in ((1, 1), (3, 1), (1, 2))
    )
    assert first == again and first != other and len(first) == 1000


def test_too_many_draws_are_refused(run):
    with pytest.raises(pipeline.ConfigError, match=r"sample\.rows"):
        run({"x": [1, 2]}, sample={"rows": 10**10})
