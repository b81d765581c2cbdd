"""The names under an output path. Users' SQL and stored runs depend on them."""

FORMAT_VERSION = 1

LATEST_POINTER = "latest.json"
LATEST_LINK = "latest"
RUNS = "runs"

MANIFEST = "manifest.json"
SUMMARY = "summary.parquet"
DENSITY = "density.parquet"
SCORES = "scores.parquet"
SAMPLES = "samples.parquet"
PICTURE = "density.png"
GROUP_PICTURES = "pictures"

TABLES = (SUMMARY, DENSITY, SCORES, SAMPLES)
CACHE = ".cache"
ZARR = "density.zarr"
