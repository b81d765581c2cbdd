"""Name the files under an output path. Users' SQL and stored runs depend on these names."""

FORMAT_VERSION = 1

LATEST_POINTER = "latest.json"
LATEST_LINK = "latest"
RUNS = "runs"
CACHE = ".cache"
HISTORY = "history"

MANIFEST = "manifest.json"
SUMMARY = "summary.parquet"
DENSITY = "density.parquet"
SCORES = "scores.parquet"
SAMPLES = "samples.parquet"
PICTURE = "density.png"
GROUP_PICTURES = "pictures"
ZARR = "density.zarr"
RASTER = "density.tif"
GROUP_RASTERS = "rasters"
CONTOURS = "contours.geojson"
HEXAGONS = "h3.parquet"
ZONES = "zones.parquet"
REGION = "region.parquet"
REPORT = "report.html"

TABLES = (SUMMARY, DENSITY, SCORES, SAMPLES, HEXAGONS, ZONES)
