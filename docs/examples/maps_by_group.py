"""One map for each group on the sphere, each with a bandwidth of its own."""

import shutil
from pathlib import Path

import pipeline

cities = Path(__file__).parents[2] / "configs/data/cities"
result = pipeline.run(
    {
        "input": {
            "path": [cities / f"continent={code}" for code in ("AF", "AS", "EU", "SA")],
            "lon": "longitude",
            "lat": "latitude",
            "group_by": ["continent"],
        },
        "estimate": {"kernel": "quartic", "bandwidth": "silverman", "adjust": 0.5},
        "output": {"path": "out/continents"},
    }
)
assert min(result.summary["mass_in_grid"].to_pylist()) > 0.99
shutil.copy(result.path / "density.png", "maps_by_group.png")
