"""A job with `each` gives what a job for each of its columns would."""

import numpy as np
import pyarrow as pa
import pytest

import pipeline
from pipeline.cli import main
from pipeline.outputs.text.closing import closing_summary


@pytest.fixture
def metrics(rng):
    return {
        "delay": pa.array(rng.normal(0, 30, 3000), mask=rng.random(3000) < 0.1),
        "price": rng.lognormal(3, 1, 3000),
        "seats": rng.integers(1, 300, 3000),
        "k": rng.choice(["a", "b", "c"], 3000),
        "load": rng.random(3000),
    }


NAMES = ["price", "delay", "seats"]


@pytest.mark.parametrize(
    "job",
    [
        {},
        {"group_by": "k", "weight": "load", "quantiles": [0.95], "adjust": [1, 2]},
        {"group_by": "k", "incremental": True, "filter": [["delay", ">", -20]]},
        {"transform": ["log", None, "sqrt"], "size": [100, 200, 300], "kernel": "quartic"},
        {"bandwidth": [1, 2, 3], "support": [[0, None], None, [0, 300]], "workers": 1},
        {"method": "histogram"},
        {"adaptive": True, "size": 200},
        {"bandwidth": "cv", "grid": False, "statistics": True},
        {"size": 500, "group_by": "k", "tiled": True},
    ],
    ids=lambda job: "-".join(job),
)
def test_each_column_is_as_in_a_job_of_its_own(run, write, metrics, tiny_tiles, job):
    folder, job = write(metrics, 3), dict(job)
    if job.pop("tiled", False):
        tiny_tiles()
    result = run(folder, each=NAMES, **job)
    assert result.summary["column"].unique().to_pylist() == list(result.each) == NAMES
    assert main(["verify", str(result.path)]) == 0
    for k, name in enumerate(NAMES):
        listed = {"transform", "size", "bandwidth", "support"} & job.keys()
        entries = {key: [job[key][k]] for key in listed if isinstance(job[key], list)}
        entries |= {"support": None} if entries.get("support") == [None] else {}
        alone = run(folder, columns=name, **job | entries | {"workers": None})
        part = result.each[name]
        assert part.manifest["rows"] == alone.manifest["rows"]
        for column in ("rows", "bandwidth"):
            assert part.summary[column].to_pylist() == pytest.approx(
                alone.summary[column].to_pylist()
            )
        if job.get("grid", True):
            assert part.grid == alone.grid
            np.testing.assert_allclose(part.grid_values(), alone.grid_values(), 1e-9, 1e-14)


def test_the_tables_and_the_rest_of_the_run(run, write, metrics):
    job = {"group_by": "k", "formats": ["parquet", "png", "report"], "rename": {"price": "fare"}}
    folder = write(metrics | {"never": pa.nulls(3000, pa.float64())})
    result = run(
        folder, each=["delay", "never", "price", "half"], derive={"half": "seats / 2"}, **job
    )
    assert result.density.column_names == ["column", "k", "value", "density"]
    assert result.density["column"].unique().to_pylist() == ["delay", "fare", "half"]
    assert result.summary.column_names[:3] == ["column", "k", "rows"]
    assert result.manifest["groups"] == {"keys": ["column", "k"], "count": 9}
    assert result.manifest["rows"]["dropped"] == {"null": metrics["delay"].null_count}
    assert "'never' is left out" in result.manifest["warnings"][0]
    assert {"density.png", "report.html"} <= result.manifest["checksums"].keys()
    assert pipeline.load(result.path).each["fare"].to_xarray().dims == ("k", "value")
    assert "Column        fare: 3,000 rows; bandwidth" in closing_summary(result)
    with pytest.raises(pipeline.DataError, match=r"each\['delay'\]"):
        result.to_xarray()


def test_a_file_that_lacks_one_column_counts_for_the_others(run, lake):
    first = {"a": [1.0, 2, 4], "b": [1.0, 3, 9], "k": ["x"] * 3}
    folder = lake({"1.parquet": first, "2.parquet": {"b": [5.0, 6], "k": ["y"] * 2}})
    summary = run(folder, each=["a", "b"], group_by="k", on_invalid="drop").summary
    assert list(zip(*summary.to_pydict().values(), strict=True))[-1][:3] == ("b", "y", 2)
    assert summary["rows"].to_pylist() == [3, 3, 2]


def test_an_incremental_run_reads_only_new_files(run, lake):
    for number in range(3):
        folder = lake({f"{number}.parquet": {"a": [1.0, 2, 4 + number], "b": [1.0, 3, 9]}})
        result = run(folder, each=["a", "b"], incremental=True, bandwidth=1)
        assert result.manifest["files_read"] == 1
    assert result.summary["rows"].to_pylist() == [9, 9]


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ({"columns": "price"}, "give either"),
        ({"bandwidth": [1, 2]}, "2 values for 3 column"),
        ({"group_by": "value"}, "would collide"),
        ({"group_by": "price"}, "named twice"),
        ({"score": True}, "`each` cannot go with `score`"),
    ],
)
def test_what_does_not_fit_is_refused(run, tmp_path, job, message):
    with pytest.raises(pipeline.ConfigError, match=message):
        run(tmp_path, each=NAMES, **job)
