import itertools
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline.kde import planner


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
    "input": ("columns", "lon", "lat", "weight", "weight_kind", "group_by", "on_invalid"),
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
    "output": ("formats", "statistics", "rename"),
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
        config |= {key: options.pop(key) for key in ("grid", "score", "sample") if key in options}
        assert not options
        config["input"]["path"] = list(map(str, data)) if isinstance(data, list) else str(data)
        config["output"]["path"] = str(tmp_path / "out")
        return config

    return configure


@pytest.fixture
def run(configure):
    return lambda data, **options: pipeline.run(configure(data, **options))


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
