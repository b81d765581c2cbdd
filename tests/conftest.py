import itertools
import os
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import stores

import pipeline
from pipeline.engine import scanner, tiles
from pipeline.kde import limits
from pipeline.kde.fields import tiling
from pipeline.kde.fields.tiles import buffer
from pipeline.kde.summation import planner, stamps
from pipeline.kde.summation.plan import Plan
from pipeline.kde.summation.shared.method import Offer
from pipeline.storage import place_at


def pytest_addoption(parser):
    parser.addoption("--random-jobs", type=int, default=30, help="how many random jobs to check")
    parser.addoption("--first-seed", type=int, default=0, help="the seed of the first random job")
    parser.addoption("--thorough", action="store_true", help="also run the tests marked thorough")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("thorough"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("thorough")])
        items[:] = [item for item in items if not item.get_closest_marker("thorough")]


def pytest_generate_tests(metafunc):
    if "job_seed" in metafunc.fixturenames:
        first, count = map(metafunc.config.getoption, ("first_seed", "random_jobs"))
        metafunc.parametrize("job_seed", range(first, first + count))


@pytest.fixture(scope="session", autouse=True)
def private_prefect(tmp_path_factory):
    """No test may reach the developer's own Prefect server or send telemetry."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("PREFECT_")]:
            patch.delenv(name)
        patch.setenv("PREFECT_HOME", str(tmp_path_factory.mktemp("prefect")))
        patch.setenv("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
        patch.setenv("DO_NOT_TRACK", "1")
        patch.setenv("KDE_PIPELINE_DEBUG", "1")  # So that no crash passes for a refusal.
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
        "region",
        "version",
        "derive",
        "each",
        "on_empty",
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
        "wrap",
        "edge",
        "adaptive",
    ),
    "grid": ("bounds", "size", "cell", "value"),
    "output": (
        "formats",
        "statistics",
        "rename",
        "keep_runs",
        "levels",
        "h3_resolution",
        "sparse",
        "zones",
        "quantiles",
        "history",
    ),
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
            defaults |= {"columns": None} if "each" in options else {}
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


@pytest.fixture
def dear_stamps(monkeypatch):
    """Return a function that scales the cost of stamping, and may leave only some other methods."""

    def scale(factor, only=None, where=lambda problem: True):
        def stamping_offer(problem):
            cost, methods = stamps.stamping_offer(problem)
            return Offer(cost * factor if where(problem) else cost, methods)

        monkeypatch.setattr("pipeline.kde.summation.plan.stamping_offer", stamping_offer)
        if only is not None:
            monkeypatch.setattr(planner, "METHODS", only)

    return scale


@pytest.fixture(params=["cubic", "quintic", "septic", "stamp"])
def method(request, monkeypatch, dear_stamps):
    """Make the planner take one method, whatever it costs, and check that it did."""
    order = {"cubic": 4, "quintic": 6, "septic": 8}.get(request.param)
    monkeypatch.setattr("pipeline.kde.summation.shared.gaussian_lattice.ORDERS", (order,))
    dear_stamps(1e30, only=None if order else [])
    taken, finish = set(), Plan.finish

    def recording(plan, *arguments):
        taken.update(getattr(method, "order", None) for method in plan.methods)
        return finish(plan, *arguments)

    monkeypatch.setattr(Plan, "finish", recording)
    yield request.param
    assert taken <= {order}, f"{request.param} was forced, but the planner took {taken}"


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


@pytest.fixture
def tiny_tiles(monkeypatch):
    """Call it to have small grids cut into many tiles."""

    def use():
        monkeypatch.setattr(limits, "TILED_ABOVE", 100)
        monkeypatch.setattr(tiling, "_LEAST_SIDE", (64, 16, 8))
        monkeypatch.setattr(tiling, "_MOST_SIDE", (64, 16, 8))
        monkeypatch.setattr(tiling, "_CELLS_OF_MANY_GROUPS", 300)
        monkeypatch.setattr(buffer, "_FEW_NUMBERS", 100)
        monkeypatch.setattr(tiles, "HELD_BY_A_TASK", 2000)
        monkeypatch.setattr(tiles, "CELLS_PER_TASK", 1000)
        monkeypatch.setattr(scanner, "_LEAST_ROWS", 700)

    return use
