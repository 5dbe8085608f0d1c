"""The probe across hemispheres, on synthetic activations."""

import numpy as np
import pytest
from synthetic import contains_value, make_shuffled_grid

import geoworld as gw
from geoworld.stats.grids import GridBootstrap
from geoworld.studies.hidden_map import (
    compute_hemisphere_auroc,
    fit_latitude_baseline,
    study_hidden_map,
    synthesize_activations,
)

GRID = make_shuffled_grid()


@pytest.mark.parametrize("has_land", [True, False])
def test_probe_exceeds_latitude_baseline_only_with_land_direction(has_land):
    result = study_hidden_map(synthesize_activations(GRID, has_land).__getitem__, range(3), GRID, 0)
    probe, baseline = map(compute_hemisphere_auroc, (result.probe, fit_latitude_baseline(GRID)))
    if has_land:
        assert (probe - baseline).estimate.low > 0.1
        assert result.chosen["layer"].tolist() == [1, 1]
    else:
        assert contains_value((probe - baseline).estimate, 0)


def test_tile_indicators_score_only_with_leaky_split():
    tile_ids = GridBootstrap(GRID).tile_ids
    one_hot = np.eye(tile_ids.max() + 1)[tile_ids]
    result = study_hidden_map(lambda _: one_hot, [0], GRID, 0)
    assert compute_hemisphere_auroc(result.probe).value == pytest.approx(0.5)
    assert compute_hemisphere_auroc(result.leaky).value > 0.8


def test_labels_of_scored_hemisphere_do_not_affect_its_scores():
    grid = gw.land_grid(10)
    layers, is_east = synthesize_activations(grid, True), grid["lon"] > 0
    original, modified = (
        study_hidden_map(layers.__getitem__, range(3), table, 0).probe.scores
        for table in (grid, grid.assign(land=grid["land"] ^ is_east))
    )
    np.testing.assert_array_equal(original[is_east], modified[is_east])
    assert not np.allclose(original[~is_east], modified[~is_east])
