"""Statistics of positions: clusters, and spatial autocorrelation."""

import numpy as np
import pandas as pd
from sklearn.cluster import DBSCAN, KMeans
from sklearn.neighbors import kneighbors_graph

from geoworld.cache import Arrays, cache_arrays
from geoworld.earth.sphere import compute_pairwise_km, to_vectors
from geoworld.stats.resampling import MIN_UNIT_COUNT

#: Over the world's cities, a cluster is then about 5,000 km across. With smaller ones, an error
#: that is correlated over 800 km passes as a difference in well over 5% of trials.
MAX_CLUSTER_COUNT = 12
NEIGHBOUR_COUNT = 8
_PERMUTATION_COUNT = 39


def assign_spatial_clusters(places: pd.DataFrame) -> np.ndarray:
    """Return a cluster number for each place, by k-means. The rows' order has no effect."""
    vectors = to_vectors(places["lat"], places["lon"]).round(9)
    distinct, indices = np.unique(vectors, axis=0, return_inverse=True)
    count = min(MAX_CLUSTER_COUNT, max(MIN_UNIT_COUNT, len(distinct) // 10), len(distinct))
    return KMeans(count, n_init=1, random_state=0).fit_predict(distinct)[indices]


def count_regions(is_active: np.ndarray, places: pd.DataFrame) -> np.ndarray:
    """Count, for each column of `is_active`, the separate regions in which it is true.

    A region is a cluster, with steps of at most 1,500 km, of a sixth or more of the active places.
    """
    vectors, counts = to_vectors(places["lat"], places["lon"]), []
    for active in (vectors[column] for column in is_active.T):
        clustering = DBSCAN(1500, min_samples=max(2, len(active) // 6), metric="precomputed")
        counts.append(clustering.fit_predict(compute_pairwise_km(active, active)).max() + 1)
    return np.array(counts)


def compute_morans_i(values: np.ndarray, places: pd.DataFrame, seed: int = 0) -> pd.DataFrame:
    """Return each column's Moran's ``I`` over eight neighbours, and if it is ``significant``.

    The test is corrected for all the columns at once: a column must exceed the 95th percentile of
    the *largest* I over the columns, when the places are permuted (Westfall & Young).
    """
    result = _permute_morans_i(values, to_vectors(places["lat"], places["lon"]), seed)
    threshold = np.sort(result["null"])[-(_PERMUTATION_COUNT + 1) // 20]
    return pd.DataFrame({"I": result["I"], "significant": result["I"] > threshold})


@cache_arrays
def _permute_morans_i(values: np.ndarray, vectors: np.ndarray, seed: int) -> Arrays:
    weights = kneighbors_graph(vectors, NEIGHBOUR_COUNT).astype(np.float32) / NEIGHBOUR_COUNT
    centred = values - values.mean(axis=0, dtype=float)
    unit = (centred / np.linalg.norm(centred, axis=0).clip(min=1e-30)).astype(np.float32, order="C")

    def compute_i(order: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->j", unit, weights[order][:, order] @ unit)

    generator = np.random.default_rng(seed)
    null = [compute_i(generator.permutation(len(unit))).max() for _ in range(_PERMUTATION_COUNT)]
    return {"I": compute_i(np.arange(len(unit))).astype(float), "null": np.array(null)}
