"""The sparse autoencoder on synthetic features and on noise."""

import numpy as np
import pytest
from sklearn.preprocessing import normalize

from geoworld.studies.sparse_features import mark_top_rows, train_sparse_autoencoder


def test_autoencoder_recovers_synthetic_features(generator):
    directions = normalize(generator.normal(size=(48, 24)))
    active = mark_top_rows(generator.random((48, 9000)), 2).T * generator.uniform(1, 2, (9000, 48))
    x = active @ directions + 7
    autoencoder = train_sparse_autoencoder(x[:8000], feature_count=64, k=2, step_count=1200, seed=0)
    assert np.mean((directions @ autoencoder.directions.T).max(axis=1) > 0.95) > 0.9
    assert autoencoder.compute_scores(x[8000:])["explained"] > 0.9
    assert autoencoder.compute_scores(x[8000:])["l0"] == pytest.approx(2, abs=0.05)
    noise = generator.normal(size=x.shape)
    control = train_sparse_autoencoder(noise[:8000], feature_count=64, k=2, step_count=300, seed=0)
    assert (directions @ control.directions.T).max() < 0.9
    assert control.compute_scores(noise[8000:])["explained"] < 0.5
