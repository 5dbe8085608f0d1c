"""Representational similarity, with confounds and a permutation test."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr
from synthetic import make_synthetic_layers

from geoworld.earth.sphere import compute_pairwise_km, to_vectors
from geoworld.stats.pairs import (
    compute_mantel_p,
    correlate_pairs,
    match_labels,
    rank_dissimilarities,
    rank_pairs,
)


def test_similarity_detects_coordinates_and_partials_out_countries(cities):
    sample = cities.iloc[::12].head(150)
    vectors, country = to_vectors(sample["lat"], sample["lon"]), match_labels(sample["country"])
    distance_ranks, confounds = (
        rank_pairs(compute_pairwise_km(vectors, vectors)),
        [rank_pairs(~country)],
    )
    mapped, noise = make_synthetic_layers(sample, [2, 0], signal=vectors).swapaxes(0, 1)
    expected = spearmanr(pdist(mapped - mapped.mean(axis=0), "cosine"), pdist(vectors)).statistic
    assert correlate_pairs(rank_dissimilarities(mapped), distance_ranks) == pytest.approx(
        expected, abs=1e-4
    )
    assert compute_mantel_p(rank_dissimilarities(mapped), distance_ranks, confounds) == 0.005
    assert compute_mantel_p(rank_dissimilarities(noise), distance_ranks) > 0.05
    labels = rank_pairs(~country + np.random.default_rng(0).normal(0, 0.2, country.shape))
    assert correlate_pairs(labels, distance_ranks) > 0.15
    assert abs(correlate_pairs(labels, distance_ranks, confounds)) < 0.03
