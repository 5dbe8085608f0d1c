"""Overlaps of random directions, and the toy model."""

import pytest

from geoworld.studies.superposition import sample_random_overlaps, train_toy_model


def test_random_overlaps_scale_with_inverse_root_of_hidden_size():
    assert sample_random_overlaps(200, 400).std() == pytest.approx(1 / 20, rel=0.03)


def test_toy_model_represents_more_features_than_dimensions_only_if_sparse():
    dense_count, sparse_count = (train_toy_model([1, 0.02], 8, 2)["norms"] >= 0.7).sum(axis=1)
    assert dense_count <= 2 < 4 <= sparse_count
