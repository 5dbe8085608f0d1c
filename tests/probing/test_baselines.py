"""Centroid, mean, n-gram and randomly initialised baselines."""

import numpy as np
import pandas as pd
import pytest
import torch
from synthetic import make_synthetic_layers

import geoworld as gw
from geoworld.earth.sphere import compute_centroid, compute_distance_km
from geoworld.models.untrained import load_untrained_model
from geoworld.probing.baselines import (
    compute_ngram_features,
    fit_centroid_baseline,
    fit_mean_baseline,
)
from geoworld.probing.splits import assign_name_folds


@pytest.fixture(scope="module")
def places(cities):
    return cities.drop_duplicates("name").iloc[::10]


def test_baselines_use_training_places_only(cities):
    places = cities.sample(300, random_state=0)
    folds = assign_name_folds(places)
    lookup = fit_centroid_baseline(places, folds, by="country").selected
    mean = fit_mean_baseline(places, folds).selected
    for row in range(0, 300, 7):
        training = places[folds != folds[row]]
        same_country = training[training["country"] == places["country"].iloc[row]]
        pool = same_country if len(same_country) else training
        assert tuple(lookup.iloc[row, :2]) == pytest.approx(
            compute_centroid(pool["lat"], pool["lon"])
        )
        assert mean["lon"].iloc[row] == pytest.approx(training["lon"].mean())


def test_leave_one_out_country_centroid_matches_the_post(cities):
    lookup = fit_centroid_baseline(cities, np.arange(len(cities)), by="country")
    assert lookup.losses.median() == pytest.approx(408, abs=10)


@pytest.mark.parametrize("fit_baseline", [fit_centroid_baseline, fit_mean_baseline])
def test_baseline_is_compared_as_sweep_without_note_about_radii(places, fit_baseline, capfd):
    folds = np.where(places["continent"] == "Africa", 0, -1)
    sweep = gw.probe_layers(make_synthetic_layers(places, [3]), places, folds)
    baseline = fit_baseline(places, folds)
    comparison, predicted = gw.compare_sweeps(sweep, baseline), baseline.selected
    errors = compute_distance_km(places["lat"], places["lon"], predicted["lat"], predicted["lon"])
    np.testing.assert_allclose(comparison.rows["second_loss"], errors[folds == 0])
    np.testing.assert_array_equal(predicted["lat"].isna(), folds < 0)
    assert comparison.ratio.value < 0.5
    assert predicted["radius_km"].isna().all()
    assert baseline.missing_radius_reason is None
    assert "radi" not in capfd.readouterr().err


def test_ngram_features_detect_suffix_and_nothing_in_random_names(places):
    letters = np.random.default_rng(0).choice(list("abcdefgh"), size=(len(places), 6))
    stems = pd.Series(map("".join, letters), places.index)

    def compute_r2(names, one_hot=None):
        features = compute_ngram_features(places.assign(name=names), one_hot=one_hot)
        return gw.probe_layers(features, places).scores["r2_lon"].item()

    assert compute_r2(stems + np.where(places["lon"] > 30, "pur", "ton")) > 0.6
    assert compute_r2(stems) < 0.02
    assert compute_r2(stems, one_hot="country") > 0.6


def test_untrained_model_has_same_shape_and_seeded_weights(llama, cities):
    model = gw.load_model(llama)
    state = torch.random.get_rng_state()
    untrained_models = [load_untrained_model(model, seed) for seed in (5, 5, 6)]
    assert torch.equal(state, torch.random.get_rng_state())
    original, first, repeated, reseeded = (
        gw.read_residuals(m, cities.head(9), "{name}")[:] for m in (model, *untrained_models)
    )
    np.testing.assert_array_equal(first, repeated)
    assert original.shape == first.shape
    assert min(np.abs(first - original).mean(), np.abs(first - reseeded).mean()) > 0.1
