"""Comparisons of sweeps, and the proximity error."""

import numpy as np
import pandas as pd
import pytest
from synthetic import make_synthetic_layers

import geoworld as gw
from geoworld.earth.sphere import compute_distance_km, to_vectors
from geoworld.probing.results import Sweep
from geoworld.probing.scoring import compute_proximity_errors


@pytest.fixture(scope="module")
def places(cities):
    return cities.drop_duplicates("name").iloc[::8]


def test_compare_sweeps_pairs_rows_in_any_order(places):
    first = gw.probe_layers(make_synthetic_layers(places, [1]), places)
    residuals, order = (
        make_synthetic_layers(places, [0.3]),
        np.random.default_rng(0).permutation(700),
    )
    second = gw.probe_layers(residuals[order], places.iloc[order].reset_index(drop=True))
    comparison = gw.compare_sweeps(first, second)
    expected = second.selected["error_km"].set_axis(places.index[order]).sort_index()
    np.testing.assert_array_equal(comparison.rows["second_loss"], expected)
    difference = first.selected["error_km"][expected.index].median() - expected.median()
    assert comparison.difference.value == pytest.approx(difference)
    assert (comparison.row_count, comparison.cluster_count) == (700, 12)
    assert comparison.difference.high < 0 < comparison.ratio.high < 1
    assert gw.compare_sweeps(first, second, groups="continent").cluster_count == 6


def test_spatial_clusters_limit_false_positives_from_correlated_noise(places):
    """Two equally good models, with independent, spatially smooth errors."""
    vectors, generator = to_vectors(places["lat"], places["lon"]), np.random.default_rng(0)
    table = places.assign(value=generator.normal(size=len(places)))

    def make_sweep():
        waves = np.cos(vectors @ generator.normal(0, 8, (3, 30)) + generator.uniform(0, 7, 30))
        noise = generator.normal(size=len(table)) * np.exp(waves.sum(axis=1) / 4)
        # Small, or the two probes would shrink differently and truly differ.
        return gw.probe_layers((table["value"] + 1e-3 * noise).to_frame(), table, target="value")

    false_positive_counts = np.zeros(2)
    for _ in range(20):
        first, second = make_sweep(), make_sweep()
        for index, groups in enumerate([None, np.arange(len(table))]):
            _, low, high = gw.compare_sweeps(first, second, groups=groups).difference
            false_positive_counts[index] += not low < 0 < high
    assert false_positive_counts[0] <= 3
    assert false_positive_counts[1] >= 8


def test_compare_sweeps_raises_for_incompatible_sweeps(places):
    residuals = make_synthetic_layers(places, [1])
    first = gw.probe_layers(residuals[:300], places[:300])
    with pytest.raises(ValueError, match="no row in common"):
        gw.compare_sweeps(first, gw.probe_layers(residuals[300:], places[300:]))
    with pytest.raises(ValueError, match="different targets"):
        gw.compare_sweeps(first, gw.probe_layers(residuals, places, target=["lat", "lon"]))
    with pytest.raises(ValueError, match="not among the columns"):
        gw.compare_sweeps(first, first, groups="province")


def test_proximity_error_follows_its_definition(cities):
    places = cities.drop_duplicates("name").iloc[::10]
    folds, y_true = np.arange(len(places)) % 2, places[["lat", "lon"]].to_numpy()
    predicted = y_true + np.random.default_rng(0).normal(scale=9, size=y_true.shape)

    def compute_errors(positions):
        return compute_proximity_errors(Sweep.from_positions(places, folds, positions))

    actual = compute_errors(predicted)
    for row in range(0, len(places), 50):
        distances = compute_distance_km(*y_true[row], *predicted.T)
        in_fold = distances[folds == folds[row]]
        assert actual[row] == pytest.approx((in_fold < distances[row]).sum() / (len(in_fold) - 1))
    assert compute_errors(y_true).max() == 0
    assert (compute_errors(np.zeros_like(y_true)) == 0.5).all()
    shuffled = pd.DataFrame(predicted).sample(frac=1, random_state=0)
    assert compute_errors(shuffled).mean() == pytest.approx(0.5, abs=0.04)
