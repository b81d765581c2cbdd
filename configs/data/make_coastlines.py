"""Rebuild the package's coastlines from Natural Earth's ne_50m_coastline, saved as GeoJSON.

python configs/data/make_coastlines.py ne_50m_coastline.geojson \\
    pipeline/outputs/plots/data/coastlines.npz
"""

import sys
from pathlib import Path

import numpy as np
import shapely

source, target = sys.argv[1:]
lines = shapely.get_parts(shapely.get_parts(shapely.from_geojson(Path(source).read_text())))
lines = shapely.segmentize(shapely.simplify(lines, 0.01), 0.5)
points, owners = shapely.get_coordinates(lines, return_index=True)
steps = np.diff(np.rint(points * 100).astype(np.int32), axis=0, prepend=0).astype(np.int32)
np.savez_compressed(target, steps=steps, starts=np.flatnonzero(np.diff(owners, prepend=-1)))
