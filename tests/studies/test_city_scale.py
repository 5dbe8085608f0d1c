"""Context effects, and structure inside countries."""

import numpy as np
import pandas as pd
import pytest
from synthetic import contains_value

import geoworld as gw
from geoworld.earth.sphere import compute_group_centroids, compute_offsets_km
from geoworld.probing.results import Sweep
from geoworld.studies.city_scale import measure_context_effect, study_countries


def test_only_preceding_context_changes_hidden_state_at_name(llama, cities):
    model, places, lengths = gw.load_model(llama), cities.head(30), []
    model.network.get_input_embeddings().register_forward_hook(
        lambda _, inputs, __: lengths.append(inputs[0].shape[1])
    )
    assert measure_context_effect(model, places, "{name}" + ", London" * 10).max() < 1e-4
    assert max(lengths) > 30  # the suffix is part of the forward pass
    assert measure_context_effect(model, places, "In London, {name}").min() > 0.05


@pytest.mark.parametrize("has_local_signal", [True, False])
def test_study_countries_distinguishes_local_signal_from_country_label(cities, has_local_signal):
    places = cities.iloc[::3]
    centres = places.groupby("country")[["lat", "lon"]].transform("mean")
    predicted = (places if has_local_signal else centres)[["lat", "lon"]].to_numpy()
    predicted = predicted + np.random.default_rng(0).normal(scale=2, size=predicted.shape)
    result = study_countries(Sweep.from_positions(places, np.arange(len(places)), predicted))
    for axis in ("east", "north"):
        estimate = result.correlations[axis]
        assert estimate.low > 0.7 if has_local_signal else contains_value(estimate, 0)
    ratio = result.countries["probe_km"] / result.countries["lookup_km"]
    assert ratio["United States"] < 0.4 if has_local_signal else ratio["United States"] > 0.8
    assert ratio["United Kingdom"] > 1
    assert (result.countries["correlation"].mean() > 0.5) == has_local_signal


def test_offsets_from_country_centroid_are_continuous_at_the_antimeridian():
    places = pd.DataFrame(
        {"country": ["Fiji", "Fiji", "Nauru"], "lat": 0.0, "lon": [179, -179, 166]}
    )
    origin = compute_group_centroids(places, "country").loc["Fiji"]
    _, east = compute_offsets_km(np.zeros(4), [179, -179, 178, 182], *origin)
    np.testing.assert_allclose(east, [-111.2, 111.2, -222.4, 222.4], atol=0.1)
    predicted = np.array([[0, 178], [0, 182], [0, 0]])
    result = study_countries(Sweep.from_positions(places, np.arange(3), predicted))
    assert result.correlations["east"].value == pytest.approx(1)
