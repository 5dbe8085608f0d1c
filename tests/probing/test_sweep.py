"""Cross-validated probes of positions at every layer."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from synthetic import make_synthetic_layers

import geoworld as gw
from geoworld.probing import sweep as sweep_module
from geoworld.probing.splits import assign_name_folds, keep_first_fold

ALPHAS = np.logspace(0, 6, 7)


@pytest.fixture(scope="module")
def places(cities):
    return cities.sample(300, random_state=0)  # with an index that is not 0, 1, 2, …


def assert_equals_ridgecv(residuals, places, layer):
    folds = assign_name_folds(places)
    sweep = gw.probe_layers(residuals, places, folds=folds, alphas=ALPHAS)
    x, y = residuals[:, layer].astype(float), places[["lat", "lon"]].to_numpy()
    expected = np.empty_like(y)
    for is_test in (folds == fold for fold in range(5)):
        expected[is_test] = RidgeCV(alphas=ALPHAS).fit(x[~is_test], y[~is_test]).predict(x[is_test])
    assert sweep.predictions[layer].index.equals(places.index)
    np.testing.assert_allclose(
        sweep.predictions[layer][["lat", "lon"]], expected, rtol=0, atol=1e-6
    )
    expected_r2 = r2_score(y, expected, multioutput="raw_values")
    np.testing.assert_allclose(sweep.scores.loc[layer, ["r2_lat", "r2_lon"]], expected_r2)


@pytest.mark.parametrize("hidden_size", [24, 270, 400])
def test_sweep_equals_ridgecv_loop(places, hidden_size):
    assert_equals_ridgecv(make_synthetic_layers(places, [0, 1], hidden_size), places, layer=1)


def test_sweep_equals_ridgecv_loop_on_trained_model(cities):
    places = gw.distinct_prompts(cities.head(200), "{name}")
    model = gw.load_model("distilbert/distilgpt2")
    assert_equals_ridgecv(gw.read_residuals(model, places, "{name}"), places, layer=6)


def test_sweep_selects_layer_with_signal_and_scores_zero_on_noise(places):
    sweep = gw.probe_layers(make_synthetic_layers(places, [0, 0.2, 5, 0]), places)
    assert (sweep.selected["layer"] == 2).all()
    assert sweep.scores.loc[2, ["r2_lat", "r2_lon"]].min() > 0.95
    assert sweep.scores.loc[[0, 3], ["r2_lat", "r2_lon"]].max().max() < 0.02


def test_held_out_labels_do_not_affect_layer_or_alpha(places):
    folds, residuals = (
        keep_first_fold(assign_name_folds(places)),
        make_synthetic_layers(places, [1, 1, 1, 1]),
    )
    moved = places.assign(lat=places["lat"].where(folds < 0, -80.0))
    original, modified = (gw.probe_layers(residuals, table, folds) for table in (places, moved))
    pd.testing.assert_frame_equal(original.fits, modified.fits)
    columns = ["lat", "lon", "layer"]
    pd.testing.assert_frame_equal(original.selected[columns], modified.selected[columns])
    np.testing.assert_array_equal(original.selected["error_km"].isna(), folds < 0)


def test_outputs_keep_row_order_with_non_contiguous_folds(places):
    folds = np.random.default_rng(0).choice([7, -1, 2, 40], len(places))
    residuals = make_synthetic_layers(places, [1])
    sweep = gw.probe_layers(residuals, places, folds, alphas=ALPHAS)
    x, y = residuals[:, 0].astype(float), places[["lat", "lon"]].to_numpy()
    expected = np.full(y.shape, np.nan)
    for is_test in (folds == fold for fold in (2, 7, 40)):
        expected[is_test] = RidgeCV(alphas=ALPHAS).fit(x[~is_test], y[~is_test]).predict(x[is_test])
    np.testing.assert_allclose(sweep.selected[["lat", "lon"]], expected, atol=1e-6)
    assert sweep.chosen.index.tolist() == [2, 7, 40]


def test_fits_are_cached_until_the_data_or_the_code_changes(places, monkeypatch):
    calls, create_features = [], sweep_module.Features
    monkeypatch.setattr(sweep_module, "Features", lambda *a: calls.append(1) or create_features(*a))
    residuals = make_synthetic_layers(places, [1])
    first, cached = (gw.probe_layers(residuals, places) for _ in range(2))
    pd.testing.assert_frame_equal(first.selected, cached.selected)
    assert len(calls) == 1
    gw.probe_layers(residuals * 2, places)
    gw.probe_layers(residuals, places.assign(lat=-places["lat"]))
    gw.probe_layers(residuals, places, assign_name_folds(places, seed=1))
    gw.probe_layers(residuals, places, alphas=[1.0])
    monkeypatch.setattr(sweep_module, "hash_module_source", lambda *_: "edited")
    gw.probe_layers(residuals, places)
    assert len(calls) == 6


@pytest.mark.parametrize(
    ("make_arguments", "message"),
    [
        (lambda x, p: (x[:8], p[:8]), "Too few places"),
        (lambda x, p: (x[:0], p[:0]), "Too few places"),
        (lambda x, p: (x[1:], p), r"shape \(299, 1, 24\), not \(300 places"),
        (lambda x, p: (np.where(x > 3, np.nan, x), p), "Layer 0 has non-finite"),
        (lambda x, p: (x, p.assign(lat=p["lon"])), "no valid position"),
        (lambda x, p: (x, p, [0, 1]), "one number for each"),
        (lambda x, p: (x, p, p["country"]), "whole numbers"),
        (lambda x, p: (x, p, np.full(300, -1)), "no place to test on"),
        (lambda x, p: (x, p, None, "polar"), "Unknown readout"),
        (lambda x, p: (x, p, None, "latlon", [0]), "must be positive"),
    ],
)
def test_invalid_input_raises_with_the_cause(places, make_arguments, message):
    with pytest.raises(ValueError, match=message):
        gw.probe_layers(*make_arguments(make_synthetic_layers(places, [1]), places))


@pytest.mark.slow
def test_gpt2_reaches_the_published_score_on_gurnee_and_tegmarks_places(find_external_file):
    table = pd.read_csv(find_external_file("gurnee_world_place.csv"), keep_default_na=False)
    table = table.rename(columns={"latitude": "lat", "longitude": "lon"})
    places = gw.distinct_prompts(table[["name", "lat", "lon", "is_test"]], "Where is {name}")
    residuals = gw.read_residuals(gw.load_model("openai-community/gpt2"), places, "Where is {name}")
    sweep = gw.probe_layers(residuals, places, np.where(places["is_test"], 0, -1))
    chosen = sweep.scores.loc[sweep.chosen["layer"].item()]
    assert 0.55 <= chosen[["r2_lat", "r2_lon"]].mean() <= 0.57
