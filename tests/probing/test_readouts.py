"""The sphere, cells and shuffled readouts."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import RidgeCV
from synthetic import make_radial_layer, make_synthetic_layers

import geoworld as gw
from geoworld.earth.districts import load_districts
from geoworld.earth.sphere import compute_distance_km, to_lat_lon, to_vectors
from geoworld.probing import ridge
from geoworld.probing.baselines import fit_centroid_baseline
from geoworld.probing.readouts import READOUTS, CellsReadout, ShuffledReadout
from geoworld.probing.splits import assign_name_folds, keep_first_fold
from geoworld.probing.sweep import probe_readouts
from geoworld.studies.name_ambiguity import tabulate_peaks


@pytest.fixture(scope="module")
def places(cities):
    return cities.drop_duplicates("name").iloc[::4]


def compute_median_km(residuals, places, readout):
    return gw.probe_layers(residuals, places, readout=readout).scores["median_km"].item()


def test_sphere_equals_ridgecv_on_unit_vectors(places):
    residuals, folds = (
        make_synthetic_layers(places, [1]),
        keep_first_fold(assign_name_folds(places)),
    )
    x, is_test, alphas = residuals[:, 0].astype(float), folds == 0, [1.0, 1e2, 1e4]
    reference = RidgeCV(alphas=alphas).fit(
        x[~is_test], to_vectors(places["lat"], places["lon"])[~is_test]
    )
    actual = gw.probe_layers(residuals, places, folds, "sphere", alphas).predictions[0]
    np.testing.assert_allclose(
        actual[is_test][["lat", "lon"]].T, to_lat_lon(reference.predict(x[is_test])), atol=1e-6
    )


@pytest.mark.parametrize("readout", ["sphere", "cells"])
def test_readout_is_continuous_at_the_antimeridian(readout):
    generator = np.random.default_rng(0)
    lon = generator.uniform(160, 200, 500)
    pacific = pd.DataFrame({"lat": generator.uniform(-20, 20, 500), "lon": (lon + 180) % 360 - 180})
    residuals = make_radial_layer(pacific, 700, count=60)
    assert (
        compute_median_km(residuals, pacific, readout)
        < 250
        < 500
        < compute_median_km(residuals, pacific, "latlon")
    )


def test_cells_recover_positions_in_one_city_and_none_from_noise():
    london = load_districts("London").places
    baseline = fit_centroid_baseline(london, np.arange(len(london))).losses.median()
    assert compute_median_km(make_radial_layer(london, 5, count=60), london, "cells") < baseline / 5
    assert compute_median_km(make_synthetic_layers(london, [0]), london, "cells") > 0.9 * baseline


def test_cells_and_radii_depend_only_on_training_places(places):
    folds, residuals = keep_first_fold(assign_name_folds(places)), make_radial_layer(places, 800)
    moved = places.assign(lat=places["lat"].where(folds < 0, -80.0))
    original, modified = (
        gw.probe_layers(residuals, t, folds, "cells").selected_with_unchecked_radii
        for t in (places, moved)
    )
    pd.testing.assert_frame_equal(
        original.drop(columns="error_km"), modified.drop(columns="error_km")
    )


def test_mixture_of_two_places_has_two_peaks_and_decodes_to_the_higher(places):
    cells = CellsReadout().fit(places[["lat", "lon"]].to_numpy())
    first, second = (
        pd.DataFrame({"lat": [51.5] * 2, "lon": -0.1}),
        pd.DataFrame({"lat": [43.0] * 2, "lon": -81.2}),
    )
    england, ontario = (cells.encode(t.to_numpy())[0] for t in (first, second))
    outputs = np.stack([0.65 * england + 0.35 * ontario, england])
    assert compute_distance_km(51.5, -0.1, *cells.decode(outputs).T).max() < 400
    lat, lon = np.tile(to_lat_lon(cells.centres), 2)
    maps = pd.DataFrame(
        {"lat": lat, "lon": lon, "probability": cells.compute_probabilities(outputs).ravel()}
    )
    assert tabulate_peaks(maps, first, second)["two_peaks"].tolist() == [True, False]


def test_readouts_share_one_decomposition_per_fold(places, monkeypatch):
    calls, decompose = [], ridge._decompose
    monkeypatch.setattr(ridge, "_decompose", lambda matrix: calls.append(1) or decompose(matrix))
    residuals = make_synthetic_layers(places, [3])
    sweeps = probe_readouts(residuals, places, None, [*READOUTS, ShuffledReadout()])
    assert len(calls) == 5
    assert (
        sweeps[ShuffledReadout()].scores["r2_lon"].item()
        < 0.05
        < 0.9
        < sweeps["latlon"].scores["r2_lon"].item()
    )
