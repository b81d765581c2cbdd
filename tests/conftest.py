import itertools
import os
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import stores

import pipeline
from pipeline.kde import planner
from pipeline.storage import place_at


@pytest.fixture(scope="session", autouse=True)
def private_prefect(tmp_path_factory):
    """No test may reach the developer's own Prefect server or send telemetry."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("PREFECT_")]:
            patch.delenv(name)
        patch.setenv("PREFECT_HOME", str(tmp_path_factory.mktemp("prefect")))
        patch.setenv("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
        patch.setenv("DO_NOT_TRACK", "1")
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(20270102)


@pytest.fixture
def write(tmp_path):
    """Write columns as Parquet files in a new folder, and return the folder."""
    numbers = itertools.count()

    def write(columns, files=1, **options):
        folder = tmp_path / f"input{next(numbers)}"
        folder.mkdir()
        table = pa.table(columns)
        cuts = np.linspace(0, len(table), files + 1).astype(int)
        for k, (first, last) in enumerate(itertools.pairwise(cuts)):
            pq.write_table(table[first:last], folder / f"part-{k:03d}.parquet", **options)
        return folder

    return write


SECTIONS = {
    "input": (
        "columns",
        "lon",
        "lat",
        "weight",
        "weight_kind",
        "group_by",
        "on_invalid",
        "geometry",
        "crs",
        "filter",
        "time",
        "csv",
    ),
    "estimate": (
        "kernel",
        "product",
        "covariance",
        "bandwidth",
        "adjust",
        "quantity",
        "tolerance",
        "method",
        "neighbors",
        "shared_bandwidth",
        "transform",
        "support",
    ),
    "grid": ("bounds", "size", "cell", "value"),
    "output": ("formats", "statistics", "rename", "keep_runs", "levels", "h3_resolution"),
    "cluster": ("address", "workers", "threads", "timeout"),
}


@pytest.fixture
def configure(write, tmp_path):
    """A config from columns (or a path) and flat keywords.

    Unless told otherwise, `lon` and `lat` are the sphere, `w` the weight, `g` the group key and
    the rest flat coordinates.
    """

    def configure(data, files=1, **options):
        defaults = {"formats": ["parquet"]}
        if isinstance(data, dict):
            flat = [name for name in data if name not in ("w", "g")]
            defaults |= {"lon": "lon", "lat": "lat"} if "lon" in data else {"columns": flat}
            defaults |= {"weight": "w"} if "w" in data else {}
            defaults |= {"group_by": ["g"]} if "g" in data else {}
            data = write(data, files)
        options = defaults | options
        config = {
            section: {key: options.pop(key) for key in keys if key in options}
            for section, keys in SECTIONS.items()
        }
        config |= {
            key: options.pop(key)
            for key in ("grid", "score", "sample", "incremental", "schedule")
            if key in options
        }
        assert not options
        config["input"]["path"] = list(map(str, data)) if isinstance(data, list) else str(data)
        config["output"]["path"] = str(tmp_path / "out")
        return config

    return configure


@pytest.fixture
def run(configure):
    def run(data, as_of=None, force=True, **options):
        return pipeline.run(configure(data, **options), as_of=as_of, force=force)

    return run


@pytest.fixture(params=["cubic", "quintic", "septic", "stamp"])
def method(request, monkeypatch):
    """Make the planner take one method, whatever it costs."""
    if request.param == "stamp":
        monkeypatch.setattr(
            planner, "lattice_cost", lambda model, *_: np.full(len(model.rows), 1e30)
        )
    else:
        order = {"cubic": 4, "quintic": 6, "septic": 8}[request.param]
        monkeypatch.setattr(planner, "ORDERS", (order,))
        monkeypatch.setattr(planner, "stamp_cost", lambda model, *_: np.full(len(model.rows), 1e30))
    return request.param


@pytest.fixture
def lake(tmp_path):
    """Write {relative path: columns or bytes} under a folder, and return it."""

    def lake(files, **options):
        for name, content in files.items():
            path = tmp_path / "lake" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, bytes | str):
                path.write_bytes(content.encode() if isinstance(content, str) else content)
            else:
                pq.write_table(pa.table(content), path, **options)
        return tmp_path / "lake"

    return lake


@pytest.fixture(scope="session")
def s3_endpoint(tmp_path_factory):
    with stores.s3_server(tmp_path_factory.mktemp("s3")) as endpoint:
        yield endpoint


@pytest.fixture
def bucket(s3_endpoint, monkeypatch):
    """A new bucket, which the usual credential chain leads to."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in stores.environment(s3_endpoint).items():
        monkeypatch.setenv(name, value)
    place = place_at(f"s3://test-{uuid.uuid4().hex}")
    place.fs.mkdir(place.path)
    return place


@pytest.fixture(params=["disk", "s3"])
def output(request, tmp_path):
    """An output path of either kind."""
    return (
        request.getfixturevalue("bucket") / "out"
        if request.param == "s3"
        else place_at(f"{tmp_path}/out")
    )
