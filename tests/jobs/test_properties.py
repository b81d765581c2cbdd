"""Changes to the input that must leave the estimate alone, or change it in a known way."""

import numpy as np
import pytest
from reference import error, values_of


@pytest.fixture(params=["one column", "two columns", "sphere"])
def data(request, rng):
    names = {"one column": ["x"], "two columns": ["x", "y"], "sphere": ["lon", "lat"]}[
        request.param
    ]
    return {name: rng.gamma(4, 2, 3000) for name in names}


def assert_same(first, second):
    assert first.manifest["grid"] == second.manifest["grid"]
    for name in {"bandwidth", "q1", "median", "q3", "std"} & set(first.summary.column_names):
        assert first.summary[name].to_numpy() == pytest.approx(
            second.summary[name].to_numpy(), rel=1e-10
        )
    assert error(values_of(first), values_of(second)) <= 1e-4


@pytest.mark.parametrize("weighted", [False, True])
def test_splitting_and_order(run, rng, data, weighted):
    data |= {"w": rng.integers(1, 4, 3000) / 10} if weighted else {}
    order = np.argsort(next(iter(data.values())))
    assert_same(run(data), run({name: values[order] for name, values in data.items()}, files=17))


def test_the_scale_of_importance_weights(run, rng, data):
    w = rng.exponential(size=3000)
    assert_same(run(data | {"w": w}), run(data | {"w": w * 1e7}))


def test_counts_are_repeated_rows(run, rng, data):
    counts = rng.integers(0, 4, 3000)
    repeated = {name: values.repeat(counts) for name, values in data.items()}
    assert_same(run(data | {"w": counts}, weight_kind="count"), run(repeated))


def test_rows_of_weight_zero(run, data):
    padded = {name: np.r_[values, -80, 1e6, np.inf] for name, values in data.items()}
    result = run(padded | {"w": np.r_[np.ones(3000), 0, 0, 0]})
    assert_same(result, run(data))
    assert result.manifest["rows"]["dropped"] == {"zero_weight": 3}


def test_intensity_is_density_times_total_weight(run, rng, data):
    data["w"] = rng.exponential(size=3000)
    intensity = values_of(run(data, quantity="intensity"))
    assert intensity == pytest.approx(values_of(run(data)) * data["w"].sum(), rel=1e-12)


def test_a_group_is_estimated_as_if_alone(run, rng, data):
    g = rng.choice(3, 3000, p=[0.9, 0.09, 0.01])
    options = {"bounds": [[0, 30]] * len(data), "size": 60, "value": "center"}
    together = run(data | {"g": g}, files=2, **options).density["density"].to_numpy().reshape(3, -1)
    for k in range(3):
        alone = run({name: values[g == k] for name, values in data.items()}, **options)
        assert error(together[k], values_of(alone).ravel()) <= 2e-4
