"""The grid bootstrap against statistics of resampled cells."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from synthetic import make_normal_scores, make_shuffled_grid

from geoworld.earth.land import to_image
from geoworld.stats.estimates import bootstrap_statistic
from geoworld.stats.grids import GridBootstrap
from geoworld.studies.map_quality import compute_cell_areas

GRID = make_shuffled_grid()
LAND, LAT, LON = (GRID[column].to_numpy() for column in ("land", "lat", "lon"))


@pytest.mark.parametrize("replicate", [0, 1, 777])
def test_auroc_replicate_equals_scikit_learn_with_ties(replicate):
    bootstrap, scores = GridBootstrap(GRID), (LAND + make_normal_scores(GRID)).round(1)
    counts = bootstrap.counts[replicate][bootstrap.tile_ids]
    for weights in (1.0, compute_cell_areas(GRID)):
        expected = roc_auc_score(LAND, scores, sample_weight=counts * weights)
        actual = bootstrap.compute_auroc(LAND, scores, weights)
        assert actual.values[replicate] == pytest.approx(expected)

    bands, aurocs, pair_counts = 2 * (LAT // 10) + (LON > 0), [], []
    for mask in (bands == band for band in np.unique(bands)):
        if pair_count := counts[mask & LAND].sum() * counts[mask & ~LAND].sum():
            aurocs.append(roc_auc_score(LAND[mask], scores[mask], sample_weight=counts[mask]))
            pair_counts.append(pair_count)
    actual = bootstrap.compute_auroc(LAND, scores, within_bands=True)
    assert actual.values[replicate] == pytest.approx(np.average(aurocs, weights=pair_counts))


def test_mean_interval_equals_bootstrap_statistic_on_same_clusters():
    values, clusters = LAND + make_normal_scores(GRID), 1000 * (LAT // 30) + LON // 30
    expected = bootstrap_statistic(np.mean, values, groups=clusters)
    assert GridBootstrap(GRID).compute_mean(values).estimate == pytest.approx(expected)


def test_mirror_axis_resamples_cell_together_with_its_mirror():
    tile_ids = to_image(GRID, GridBootstrap(GRID, mirror_axis="lon").tile_ids)
    np.testing.assert_array_equal(tile_ids, tile_ids[:, ::-1])
