"""The quick ways to score with kernels other than the Gaussian, against brute force."""

import numpy as np
import pytest
from reference import SHAPES, log_density
from reference_transforms import Brute

import pipeline
from pipeline.kde.scoring import exact, scorer, spline

CORNERED = [name for name in SHAPES if name != "gaussian"]
FORMS = [(kernel, 1, False) for kernel in CORNERED]
FORMS += [(kernel, 2, False) for kernel in ("exponential", "epanechnikov", "linear", "quartic")]
FORMS += [("cosine", 2, True)]


@pytest.fixture
def interpolated(monkeypatch):
    """Force a spline, and return the list of how many scores each call was sure of."""
    monkeypatch.setattr(scorer, "pairs_cost", lambda rows, *_: np.full(len(rows), 1e30))
    counts, at = [], spline.ScoreSpline.at

    def counting(*arguments):
        sums, sure = at(*arguments)
        counts.append(sure.sum())
        return sums, sure

    monkeypatch.setattr(spline.ScoreSpline, "at", counting)
    return counts


@pytest.mark.parametrize(("kernel", "d", "product"), FORMS)
def test_the_bound_holds_round_heaps_of_rows(rng, interpolated, kernel, d, product):
    """A heap's errors do not average out, so only the bound keeps its corners off the spline."""
    tolerance = 1e-3 if (kernel, d) == ("exponential", 2) else 1e-4
    heaps, w = rng.normal(size=(4, d)) * 0.6, np.array([1e4, 1, 1e3, 30])
    at = heaps[rng.integers(4, size=30_000)] + rng.normal(size=(30_000, d)) * 0.6
    model = pipeline.KernelDensity(kernel=kernel, product=product, tolerance=tolerance)
    scores = model.fit(heaps, sample_weight=w).score_samples(at)
    expected = log_density(kernel, heaps, 1.0, at, w, product=product)
    np.testing.assert_allclose(scores, expected, rtol=0, atol=10 * tolerance)
    assert sum(interpolated) > 10_000


@pytest.mark.parametrize("option", [{"support": [0, None]}, {"wrap": [0, 4]}])
@pytest.mark.parametrize("leave_one_out", [False, True])
def test_images_and_leaving_out(run, rng, interpolated, option, leave_one_out):
    x = rng.exponential(size=1200) % 4
    score = {"leave_one_out": leave_one_out}
    result = run({"x": x}, kernel="epanechnikov", bandwidth=0.4, grid=False, score=score, **option)
    support, wrap = option.get("support"), option.get("wrap")
    truth = Brute(x[:, None], 0.4, None, support and [support], "epanechnikov", wrap=[wrap])
    expected = truth.log_at(x[:, None], leave_one_out)
    np.testing.assert_allclose(result.scores["log_density"], expected, rtol=0, atol=1e-3)
    assert sum(interpolated) > 1000


@pytest.mark.parametrize("kernel", ["tophat", "boxcar"])
@pytest.mark.parametrize("rounded", [False, True])
@pytest.mark.parametrize("leave_one_out", [False, True])
def test_flat_kernels_count_exactly(run, rng, monkeypatch, kernel, rounded, leave_one_out):
    rows = rng.standard_t(4, (12_000, 2)) * 8
    rows, h = (rows.round(), 10.0) if rounded else (rows, 4.3)  # Many then lie on the very edge.
    counted, count = [], exact.counts_under
    monkeypatch.setattr(exact, "counts_under", lambda *a: counted.append(count(*a)) or counted[-1])
    data, score = {"x": rows[:, 0], "y": rows[:, 1]}, {"leave_one_out": leave_one_out}
    scores = run(data, kernel=kernel, bandwidth=h, grid=False, score=score).scores["log_density"]
    assert counted and all(counts is not None for counts in counted)
    checked = np.r_[0:300, np.abs(rows).max(axis=1).argsort()[-200:]]
    gaps = np.abs(rows[checked, None] - rows)
    inside = (gaps**2).sum(axis=2) < h * h if kernel == "tophat" else gaps.max(axis=2) <= h / 2
    area = h * h * (np.pi if kernel == "tophat" else 1)
    expected = (inside.sum(axis=1) - leave_one_out) / (len(rows) - leave_one_out) / area
    np.testing.assert_allclose(np.exp(scores.to_numpy()[checked]), expected, rtol=1e-12)
