"""Selection of layers and readouts, and alignment of a sweep's rows."""

import numpy as np
import pandas as pd

from geoworld.probing.readouts import Readout
from geoworld.probing.results import Sweep, select_readout
from geoworld.probing.selection import select_best


def test_select_best_takes_first_of_tied_rows_overall_and_by_group():
    candidates = pd.DataFrame({"fold": [5, 2, 5, 2, 5], "layer": range(5)}, [9, 7, 8, 3, 1])
    losses = pd.Series([3.0, 2.0, 1.0, 2.0, 1.0], candidates.index)
    assert select_best(candidates, losses)["layer"].tolist() == [2]
    assert select_best(candidates, losses, by="fold")["layer"].to_dict() == {5: 2, 2: 1}


def test_select_readout_uses_training_loss_of_each_fold(cities):
    places, folds = cities.head(40), np.arange(40) % 2
    y_true = places[["lat", "lon"]].to_numpy()

    def make_sweep(offset, radius_km, training_km):
        outputs = {
            k: np.column_stack([y_true + offset + k, np.full(40, radius_km + k)]) for k in (0, 1)
        }
        fits = pd.DataFrame({"layer": [0, 0, 1, 1], "fold": [0, 1] * 2, "training_km": training_km})
        return Sweep(places, Readout(), folds, outputs, fits)

    # "near" has the lower test error in both folds, but the lower training loss only in fold 0.
    sweeps = {"near": make_sweep(0, 2000, [1, 5, 2, 5]), "far": make_sweep(3, 3000, [4, 6, 4, 3])}
    selected = select_readout(sweeps).selected
    assert selected["readout"].tolist() == ["near", "far"] * 20
    assert selected["layer"].tolist() == [0, 1] * 20
    assert selected["radius_km"].tolist() == [2000, 3001] * 20
    np.testing.assert_allclose(selected[["lat", "lon"]], y_true + 4 * folds[:, None])
    np.testing.assert_array_equal(sweeps["near"].outputs[0][:, :2], y_true)


def test_align_rows_matches_name_position_and_occurrence():
    def make_sweep(names, lat, index):
        places = pd.DataFrame({"name": list(names), "lat": lat, "lon": 0.0}, index)
        return Sweep.from_positions(places, np.zeros(len(places), int), places[["lat", "lon"]])

    source = make_sweep("aabb", [1.0, 2.0, 3.0, 3.0], range(4))
    target = make_sweep("bacba", [3.0, 2.0, 1.0, 3.0, 1.0], range(9, 4, -1))
    actual = source.align_rows(pd.Series([10.0, 20.0, 30.0, 40.0]), target)
    pd.testing.assert_series_equal(actual, pd.Series([30, 20, np.nan, 40, 10], range(9, 4, -1)))
