"""Estimators refitted on a sweep's folds and layers."""

import numpy as np
import pytest
from synthetic import make_synthetic_layers

import geoworld as gw
from geoworld.probing.refitting import refit_sweep
from geoworld.stats.estimates import estimate_median_difference


@pytest.fixture(scope="module")
def places(cities):
    return cities.drop_duplicates("name").iloc[::10]


def test_refit_sweep_uses_selected_layers_and_training_size(places):
    residuals = make_synthetic_layers(places, [0, 0.5])
    sweep = gw.probe_layers(residuals, places)
    full, subset = (refit_sweep(sweep, residuals, gw.RidgeProbe(), size) for size in (None, 15))
    columns = ["lat", "lon", "error_km"]
    np.testing.assert_allclose(full.selected[columns], sweep.selected[columns], atol=1e-4)
    assert estimate_median_difference(subset.losses, full.losses).low > 100
    assert estimate_median_difference(full.losses, full.losses) == (0, 0, 0)
    # The estimator's parameters are part of the cache key.
    shrunk = refit_sweep(sweep, residuals, gw.RidgeProbe(alphas=[1e12]))
    assert shrunk.selected["lat"].std() < 1
