"""Rebuild land_mask.npz from GSHHG's intermediate shapefiles.

    python scripts/build_land_mask.py DIRECTORY

DIRECTORY holds GSHHS_i_L1.shp to GSHHS_i_L5.shp. conda-forge's cartopy_offlinedata has them in
share/cartopy/shapefiles/gshhs/i.
"""

import sys
from pathlib import Path

import numpy as np
import shapely
from cartopy.io.shapereader import Reader

# Rasterised in this order: land, the Antarctic ice front, lakes, islands in lakes, ponds on those.
LEVELS = {1: True, 5: True, 2: False, 3: True, 4: False}


def build_land_mask(directory: Path) -> np.ndarray:
    """Return the land mask at every quarter degree; row 0 is 90° S, and column 0 is 180° W."""
    lat, lon = np.linspace(-90, 90, 721), np.linspace(-180, 180, 1441)
    mask = np.zeros((len(lat), len(lon)), dtype=bool)
    for level, is_land in LEVELS.items():
        for shape in Reader(directory / f"GSHHS_i_L{level}.shp").geometries():
            west, south, east, north = shape.bounds
            box = np.ix_((lat >= south) & (lat <= north), (lon >= west) & (lon <= east))
            shapely.prepare(shape)
            is_inside = shapely.intersects_xy(shape, lon[box[1]], lat[box[0]])
            mask[box] = np.where(is_inside, is_land, mask[box])
    return mask


if __name__ == "__main__":
    land_mask = build_land_mask(Path(sys.argv[1]))
    np.savez_compressed(
        Path(__file__).parents[1] / "src/geoworld/earth/data/land_mask.npz", land=land_mask
    )
