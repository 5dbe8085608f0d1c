"""The coverage of the 90% radii, and the splits that get none."""

import numpy as np
import pytest
from synthetic import make_radial_layer, make_synthetic_layers

import geoworld as gw
from geoworld.earth.sphere import compute_distance_km
from geoworld.probing.readouts import READOUTS
from geoworld.probing.scoring import estimate_coverage
from geoworld.probing.splits import assign_name_folds


@pytest.fixture(scope="module")
def places(cities):
    return cities.drop_duplicates("name").iloc[::4]


@pytest.mark.parametrize("readout", READOUTS)
def test_radii_cover_ninety_percent(places, readout):
    selected = gw.probe_layers(make_radial_layer(places, 800), places, readout=readout).selected
    assert 0.88 < estimate_coverage(selected).value < 0.92


@pytest.mark.parametrize("readout", READOUTS)
@pytest.mark.parametrize("split", ["continents", "countries", "blocks", "one_continent"])
def test_held_out_regions_get_no_radius(places, readout, split, capfd):
    folds = {
        "continents": gw.hold_out_groups(places, "continent"),
        "countries": gw.hold_out_groups(places, "country", 5).test_fold,
        "blocks": gw.hold_out_blocks(places),
        "one_continent": np.where(places["continent"] == "Africa", 0, -1),
    }[split]
    sweep = gw.probe_layers(make_radial_layer(places, 800), places, folds, readout)
    assert sweep.selected["radius_km"].isna().all()
    assert "whole regions" in sweep.missing_radius_reason
    assert sweep.missing_radius_reason in capfd.readouterr().err
    assert estimate_coverage(sweep.selected_with_unchecked_radii).value < 0.88


def test_rows_from_another_distribution_get_no_radius(places):
    is_test, residuals = np.arange(len(places)) % 4 == 0, make_radial_layer(places, 800)
    folds = np.where(is_test, 0, -1)
    assert gw.probe_layers(residuals, places, folds).missing_radius_reason is None
    residuals[is_test] = residuals.mean(axis=0) + make_synthetic_layers(places[is_test], [0], 150)
    assert "would be covered" in gw.probe_layers(residuals, places, folds).missing_radius_reason


@pytest.mark.parametrize("row_count", [15, 40, 300])
def test_random_folds_keep_their_radius(places, row_count):
    for seed in range(20):
        sample = places.sample(row_count, random_state=seed)
        sweep = gw.probe_layers(
            make_synthetic_layers(sample, [1]), sample, assign_name_folds(sample, seed=seed)
        )
        assert sweep.missing_radius_reason is None


@pytest.mark.parametrize("country", ["Switzerland", "New Zealand", "Portugal", "Japan"])
@pytest.mark.parametrize("signal_strength", [0, 3])
def test_cells_radii_stay_within_extent_of_regional_table(country, signal_strength):
    towns = gw.load_places("towns").query("country == @country").drop_duplicates("name").head(300)
    signal = (towns[["lat", "lon"]] - towns[["lat", "lon"]].mean()) / towns["lat"].std()
    residuals = make_synthetic_layers(towns, [signal_strength], signal=signal.to_numpy())
    selected = gw.probe_layers(residuals, towns, readout="cells").selected
    extent_km = compute_distance_km(
        towns[["lat"]], towns[["lon"]], towns["lat"], towns["lon"]
    ).max()
    assert selected["radius_km"].max() < 1.5 * extent_km
    assert 0.82 < estimate_coverage(selected).value < 0.97


def test_cells_radii_are_larger_for_rows_without_signal(places):
    is_noise = np.arange(len(places)) % 4 == 0
    residuals = make_radial_layer(places, 800)
    residuals[is_noise] = residuals.mean(axis=0) + make_synthetic_layers(places[is_noise], [0], 150)
    radius = gw.probe_layers(residuals, places, readout="cells").selected["radius_km"]
    assert radius[is_noise].median() > 3 * radius[~is_noise].median()
