"""Every pair of features either runs or is refused, as the table says."""

import itertools

import pytest
import shapely
from checkout import ROOT
from reference_maps import saved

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
    "`adaptive`": {"adaptive": True},
    "over two columns": {"space": "cube"},
    "a kernel with a corner": {"kernel": "linear"},
    "`edge: uniform`": {"edge": "uniform", "region": True, "method": "kde"},
    "`shared_bandwidth`": {"shared_bandwidth": True},
    "`transform`": {"transform": "log"},
    "`sqrt`, `square` or `boxcox`": {"transform": "boxcox"},
    "`support`": {"support": [1, 9]},
    "`wrap`": {"wrap": [0, 10]},
    "one column, or over two": {"space": "line"},
    "`region`": {"region": True},
    "edge correction": {"region": True, "method": "kde", "edge": "diggle"},
    "`edge: uniform` or `none`": {"region": True, "edge": "none"},
    "`tolerance` below 1e-8": {"tolerance": 0, "method": "kde"},
    "`value: mean`": {"value": "mean"},
    "`zones`": {"zones": True},
    "`grid: false`": {"grid": False, "statistics": True},
    "`score`": {"score": {}},
    "`sample`": {"sample": {"rows": 3}},
    "`each`": {"each": ["x"], "space": "line"},
    "`zarr`": {"formats": ["zarr"]},
}
PAIRS = [
    (a, b)
    for a, b in itertools.combinations(EXAMPLES, 2)
    if all(EXAMPLES[b].get(key, value) == value for key, value in EXAMPLES[a].items())
    and {a, b} != {"`value: mean`", "`grid: false`"}
]


def features_of(options):
    """Read off the examples, without the product's own predicates."""
    on = {"method": "kde", "space": "line", "edge": "diggle", **options}
    named = {name for name, keys in EXAMPLES.items() if keys.items() <= on.items()}
    named |= {"several columns", "one column, or over two"} if on["space"] == "cube" else set()
    named |= {"a kernel with a corner"} if on.get("kernel") == "boxcar" else set()
    named |= {"edge correction", "`edge: uniform` or `none`"} if on["edge"] == "uniform" else set()
    return named | {f"`{key}`" for key in on} & {*EXAMPLES} - {"`method`"}


def test_every_feature_has_an_example_and_the_docs_have_the_table():
    assert list(EXAMPLES) == list(FEATURES)
    rows = [("this", "cannot go with", "because"), ("---",) * 3]
    rows += [(row.feature, "; ".join(row.refuses), row.reason) for row in CONFLICTS]
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    assert table in (ROOT / "docs/config.md").read_text()


@pytest.mark.parametrize(
    ("first", "second"),
    [pytest.param(*p, marks=[pytest.mark.thorough] if k % 4 else []) for k, p in enumerate(PAIRS)],
)
def test_pair(run, rng, tmp_path, first, second):
    options = EXAMPLES[first] | EXAMPLES[second]
    if options.keys() & {"region", "zones"}:
        options = {"space": "plane"} | options
    on = features_of(options)
    space = options.pop("space", "line")
    names = {"sphere": ["lon", "lat"], "plane": "xy", "cube": "xyz", "line": "x"}[space]
    data = {name: 1 + 8 * rng.beta(3, 4, 60) for name in names} | {"g": [0, 1] * 30}
    path = saved(tmp_path / "area.geojson", shapely.box(0, 0, 10, 10), name=["all"])
    files = {"region": path, "zones": {"path": path, "key": "name"}}
    options |= {key: files[key] for key in files if key in options}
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
    if not on & {"`method: knn`", "`grid: false`", "`edge: uniform` or `none`"}:
        edged = options.get("kernel") == "boxcar" and "value" not in options  # Centres miss edges.
        assert summary["mass_in_grid"].to_numpy() == pytest.approx(1, abs=0.02 if edged else 1e-3)


def test_the_sphere_refuses_a_full_covariance(run):
    with pytest.raises(pipeline.ConfigError, match="no straight axes"):
        run({"lon": [1, 2], "lat": [1, 3]}, covariance="full")
