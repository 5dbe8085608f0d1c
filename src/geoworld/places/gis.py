"""GIS files, through GeoPandas, as tables with ``lat`` and ``lon``."""

from pathlib import Path
from typing import Any

import geopandas
import pandas as pd
import pyogrio

from geoworld import limits
from geoworld.progress import print_note

SUFFIXES = [".shp", ".gpkg", ".kml", ".gpx", ".fgb"]


def read_features(source: Path | bytes) -> pd.DataFrame:
    """Read a file's one layer of features, a GPX file's waypoints, or each of a KML's layers."""
    suffix = source.suffix.lower() if isinstance(source, Path) else ""
    layers: Any = {".gpx": ["waypoints"], "": [None]}.get(suffix) or [
        name for name, geometry_type in pyogrio.list_layers(source) if geometry_type
    ]
    if not layers or (len(layers) > 1 and suffix != ".kml"):
        raise ValueError(f"it must have one layer of features, not {layers}. Export one.")
    options = {"max_features": limits.MAX_PLACES + 1, "datetime_as_string": True}
    return _to_table(pd.concat(pyogrio.read_dataframe(source, name, **options) for name in layers))


def read_geoparquet(path: Path) -> pd.DataFrame:
    """Read a GeoParquet file."""
    return _to_table(geopandas.read_parquet(path))


def _to_table(features: Any) -> pd.DataFrame:
    """Replace the geometry by a point in WGS 84, which overrides any column of the same name."""
    features = features.set_axis(range(1, len(features) + 1))
    points = features.geometry.representative_point()
    if shape_count := (~features.geom_type.dropna().str.endswith("Point")).sum():
        print_note(f"{shape_count:,} features are lines or areas. Each is placed at a point on it.")
    points = points.to_crs("OGC:CRS84") if points.crs else points
    table = pd.DataFrame(features).drop(columns=features.geometry.name)
    return table if points.isna().all() else table.assign(lat=points.y, lon=points.x)
