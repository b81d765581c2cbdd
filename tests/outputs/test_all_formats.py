"""Every format at once, on awkward grids and keys, and on either kind of storage."""

import datetime
import decimal
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline.config.formats import FORMATS


@pytest.mark.parametrize("size", [1, [1, 9], 40, 3000])
def test_a_group_with_nothing_in_the_grid(configure, output, size):
    data = {"lon": [1, 100], "lat": [1, -40], "g": ["in", "out"]}
    options = {"bandwidth": "5km", "bounds": [[-9, 9], [-9, 9]], "size": size, "h3_resolution": 3}
    config = configure(data, formats=list(FORMATS), **options)
    config["output"]["path"] = str(output)
    result = pipeline.run(config)
    assert result.damaged() == []
    hexagons = pq.read_table(pa.py_buffer((result.place / "h3.parquet").read())).to_pydict()
    assert set(hexagons["g"]) == {"in"} and sum(hexagons["mass"]) == pytest.approx(1, abs=1e-3)
    features = json.loads((result.place / "contours.geojson").read())["features"]
    assert [own["geometry"] is None for own in features] == [False, False, True, True]
    assert not [name for name in output.files() if name.startswith((".staging", ".scratch"))]


@pytest.mark.parametrize(
    "keys",
    [
        [datetime.date(2026, 1, 1), None],
        [decimal.Decimal("1.50"), None],
        [float("inf"), 1.5],
        [True, False],
    ],
)
def test_keys_of_any_type_with_several_bandwidths(run, keys):
    data = {"lon": [1, 2], "lat": [1, 2], "g": keys}
    result = run(data, bandwidth="9km", adjust=[1, 2], formats=list(FORMATS), size=60)
    features = json.loads((result.path / "contours.geojson").read_text())["features"]
    assert len({(own["properties"]["g"], own["properties"]["adjust"]) for own in features}) == 4
    assert len(list((result.path / "rasters").iterdir())) == 4
