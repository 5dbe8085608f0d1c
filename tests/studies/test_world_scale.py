"""Ratios of R² between the layers of a sweep."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score

from geoworld.probing.results import Sweep
from geoworld.stats.estimates import estimate_mean_ratio
from geoworld.studies.world_scale import compute_row_r2


def test_row_r2_recovers_synthetic_layer_profile():
    generator = np.random.default_rng(0)
    y_true = generator.normal(size=(4000, 2)) * [20, 40]
    places, folds = pd.DataFrame(y_true, columns=["lat", "lon"]), np.zeros(4000, int)

    def compute_terms(r2):
        predicted = y_true + generator.normal(size=(4000, 2)) * [20, 40] * (1 - r2) ** 0.5
        terms = compute_row_r2(Sweep.from_positions(places, folds, predicted), 0)
        assert terms.mean() == pytest.approx(r2_score(y_true, predicted))
        return terms

    start, middle, best = map(compute_terms, (0.2, 0.65, 0.8))
    assert estimate_mean_ratio(start, best).value == pytest.approx(0.25, abs=0.03)
    assert estimate_mean_ratio(middle - start, best - start).value == pytest.approx(0.75, abs=0.03)
    assert np.isnan(estimate_mean_ratio(middle - best, start - best).value)
