"""Geometry on a spherical Earth. Angles are in degrees, and latitude comes first."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

EARTH_RADIUS_KM = 6371.0088  # the IUGG mean radius
MAX_DISTANCE_KM = np.pi * EARTH_RADIUS_KM

LatLon = tuple[np.ndarray, np.ndarray]


def wrap_lon(lon: ArrayLike) -> np.ndarray:
    """Wrap longitudes, or differences between them, into [−180, 180)."""
    return (np.asarray(lon, dtype=float) + 180) % 360 - 180


def clip_to_globe(lat: ArrayLike, lon: ArrayLike) -> LatLon:
    """Convert a regression's output to a position: clip the latitude and wrap the longitude.

    >>> [float(angle) for angle in clip_to_globe(lat=97, lon=190)]
    [90.0, -170.0]
    """
    return np.clip(np.asarray(lat, dtype=float), -90, 90), wrap_lon(lon)


def to_vectors(lat: ArrayLike, lon: ArrayLike) -> np.ndarray:
    """Return the unit vectors, shape (..., 3), that point at the positions."""
    phi, lam = np.broadcast_arrays(*map(np.radians, clip_to_globe(lat, lon)))
    return np.stack([np.cos(phi) * np.cos(lam), np.cos(phi) * np.sin(lam), np.sin(phi)], axis=-1)


def to_lat_lon(vectors: np.ndarray) -> LatLon:
    """Return the positions that vectors of any length, shape (..., 3), point at."""
    x, y, z = np.moveaxis(vectors, -1, 0)
    return np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x))


def compute_distance_km(
    lat1: ArrayLike, lon1: ArrayLike, lat2: ArrayLike, lon2: ArrayLike
) -> np.ndarray:
    """Return great-circle distances, with NumPy's broadcasting.

    >>> round(float(compute_distance_km(0, 179.5, 0, -179.5)))
    111
    """
    a, b = to_vectors(lat1, lon1), to_vectors(lat2, lon2)
    # Unlike the arccosine or the haversine, this form is accurate both nearby and at antipodes.
    angle = 2 * np.arctan2(np.linalg.norm(a - b, axis=-1), np.linalg.norm(a + b, axis=-1))
    return EARTH_RADIUS_KM * angle


def compute_centroid(lat: ArrayLike, lon: ArrayLike) -> LatLon:
    """Return the direction of the mean unit vector, which is correct across the antimeridian."""
    return to_lat_lon(to_vectors(lat, lon).mean(axis=0))


def compute_group_centroids(places: pd.DataFrame, by: str) -> pd.DataFrame:
    """Return the ``lat`` and ``lon`` of each group's :func:`compute_centroid`."""
    vectors = pd.DataFrame(to_vectors(places["lat"], places["lon"]), index=places[by])
    sums = vectors.groupby(level=0).sum()
    return pd.DataFrame(np.column_stack(to_lat_lon(sums.to_numpy())), sums.index, ["lat", "lon"])


def compute_offsets_km(
    lat: ArrayLike, lon: ArrayLike, origin_lat: ArrayLike, origin_lon: ArrayLike
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (north, east) offsets from an origin, along its meridian and parallel."""
    lat, lon = clip_to_globe(lat, lon)
    km_per_degree = EARTH_RADIUS_KM * np.pi / 180
    east = wrap_lon(lon - np.asarray(origin_lon)) * np.cos(np.radians(np.asarray(origin_lat)))
    return km_per_degree * (lat - np.asarray(origin_lat)), km_per_degree * east


def project_along_track(start: np.ndarray, end: np.ndarray, point: np.ndarray) -> np.ndarray:
    """Project unit vectors onto the great circle through two others: 0 at start, 1 at end."""
    cosine = np.vecdot(start, end)
    heading = end - cosine[..., None] * start
    sine = np.linalg.norm(heading, axis=-1)
    track_angle = np.arctan2(np.vecdot(point, heading) / sine, np.vecdot(point, start))
    return track_angle / np.arctan2(sine, cosine)


def compute_pairwise_km(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the (len(a), len(b)) distances between two sets of unit vectors."""
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(cdist(a, b) / 2, 1))


def make_fibonacci_lattice(count: int) -> np.ndarray:
    """Return unit vectors spread evenly over the sphere."""
    index = np.arange(count) + 0.5
    return to_vectors(np.degrees(np.arcsin(1 - 2 * index / count)), 180 * (1 + 5**0.5) * index)
