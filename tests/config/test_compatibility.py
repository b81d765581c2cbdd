"""Every pair of features either runs or is refused, as the table says."""

import itertools

import pytest
from checkout import ROOT

import pipeline
from pipeline.config.compatibility import CONFLICTS, FEATURES

# The least that turns each feature on, and the other features that this brings with it.
EXAMPLES = {
    "the sphere": {"space": "sphere"},
    "several columns": {"space": "plane"},
    "`method: kde`": {"method": "kde"},
    "`method: histogram`": {"method": "histogram"},
    "`method: knn`": {"method": "knn"},
    "`neighbors`": {"neighbors": 4},
    "`kernel`": {"kernel": "quartic"},
    "the `boxcar` kernel": {"kernel": "boxcar"},
    "`product`": {"product": True},
    "a non-Gaussian `product`": {"product": True, "kernel": "quartic"},
    "`bandwidth`": {"bandwidth": "cv"},
    "`sheather_jones`": {"bandwidth": "sheather_jones"},
    "`covariance`": {"covariance": "isotropic"},
    "a bandwidth matrix or `covariance: full`": {"covariance": "full", "space": "plane"},
    "`adjust`": {"adjust": 0.7},
    "a list under `adjust`": {"adjust": [0.5, 1]},
    "`shared_bandwidth`": {"shared_bandwidth": True},
    "`transform`": {"transform": "log"},
    "`sqrt`, `square` or `boxcox`": {"transform": "boxcox"},
    "`support`": {"support": [1, 9]},
    "`wrap`": {"wrap": [0, 10]},
    "`tolerance` below 1e-8": {"tolerance": 0, "method": "kde"},
    "`value: mean`": {"value": "mean"},
    "`grid: false`": {"grid": False, "statistics": True},
    "`score`": {"score": {}},
    "`sample`": {"sample": {"rows": 3}},
}
PAIRS = [
    (a, b)
    for a, b in itertools.combinations(EXAMPLES, 2)
    if all(EXAMPLES[b].get(key, value) == value for key, value in EXAMPLES[a].items())
    and {a, b} != {"`value: mean`", "`grid: false`"}
]


def features_of(options):
    """Read off the examples, without the product's own predicates."""
    on = {"method": "kde", **options}
    named = {name for name, keys in EXAMPLES.items() if keys.items() <= on.items()}
    return named | {f"`{key}`" for key in on} & {*EXAMPLES} - {"`method`"}


def test_every_feature_has_an_example_and_the_docs_have_the_table():
    assert list(EXAMPLES) == list(FEATURES)
    rows = [("this", "cannot go with", "because"), ("---",) * 3]
    rows += [(row.feature, "; ".join(row.refuses), row.reason) for row in CONFLICTS]
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    assert table in (ROOT / "docs/config.md").read_text()


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_pair(run, rng, first, second):
    options = EXAMPLES[first] | EXAMPLES[second]
    on = features_of(options)
    names = {"sphere": ["lon", "lat"], "plane": ["x", "y"]}.get(options.pop("space", ""), ["x"])
    data = {name: 1 + 8 * rng.beta(3, 4, 60) for name in names} | {"g": [0, 1] * 30}
    if any(each.feature in on and on & {*each.refuses} for each in CONFLICTS):
        with pytest.raises(pipeline.ConfigError, match="cannot go with"):
            run(data, **options)
        return
    if "`wrap`" in on and on & {"`transform`", "`support`"}:  # These go together in two columns.
        with pytest.raises(pipeline.ConfigError, match="has no tails or ends"):
            run(data, **options)
        return
    summary = run(data, **options).summary
    assert set(summary["rows"].to_pylist()) == {30}
    if not on & {"`method: knn`", "`grid: false`"}:
        edged = options.get("kernel") == "boxcar" and "value" not in options  # Centres miss edges.
        assert summary["mass_in_grid"].to_numpy() == pytest.approx(1, abs=0.02 if edged else 1e-3)


def test_the_sphere_refuses_a_full_covariance(run):
    with pytest.raises(pipeline.ConfigError, match="no straight axes"):
        run({"lon": [1, 2], "lat": [1, 3]}, covariance="full")
