"""Each measure of a map recovers a synthetic effect, and finds none in noise."""

import numpy as np
import pytest
from synthetic import contains_value, make_normal_scores, make_shuffled_grid

import geoworld as gw
from geoworld.earth.land import get_cell_indices, to_image
from geoworld.earth.sphere import to_vectors
from geoworld.studies.hidden_map import compute_hemisphere_auroc, fit_latitude_baseline
from geoworld.studies.map_quality import LandMap

GRID = make_shuffled_grid()
LAND, LAT, LON = (GRID[column].to_numpy() for column in ("land", "lat", "lon"))
NOISE = make_normal_scores(GRID)


def test_latitude_baseline_has_high_auroc_but_no_skill_within_bands():
    by_latitude = LandMap(GRID, fit_latitude_baseline(GRID).scores + 0.01 * NOISE)
    assert compute_hemisphere_auroc(by_latitude).value == pytest.approx(0.789, abs=0.02)
    assert not by_latitude.has_skill
    assert LandMap(GRID, LAND + NOISE).has_skill


@pytest.mark.parametrize(("coast_rate", "other_rate"), [(0.45, 0.15), (0.2, 0.2)])
def test_error_rates_recover_ratio_of_coast_to_other_cells(coast_rate, other_rate):
    image = to_image(GRID, LAND)
    padded = np.pad(image, ((1, 1), (0, 0)), mode="edge")
    neighbours = padded[:-2], padded[2:], np.roll(image, 1, axis=1), np.roll(image, -1, axis=1)
    is_coast = (np.stack(neighbours) != image).any(axis=0)[get_cell_indices(GRID)]
    is_wrong = np.random.default_rng(0).random(len(GRID)) < np.where(
        is_coast, coast_rate, other_rate
    )
    coast, other = LandMap(GRID, np.where(LAND ^ is_wrong, 1, -1)).compute_error_rates()
    assert contains_value((coast / other).estimate, coast_rate / other_rate)


def test_coast_wraps_at_the_antimeridian():
    is_land = (LAT == 2.5) & (LON == 177.5)
    is_coast = (LAT == 2.5) & np.isin(LON, [172.5, 177.5, -177.5])
    is_coast |= np.isin(LAT, [-2.5, 7.5]) & (LON == 177.5)
    island = LandMap(GRID.assign(land=is_land), np.where(is_land ^ is_coast, 1, -1))
    assert [rate.value for rate in island.compute_error_rates()] == [1, 0]


def test_seam_ratio_detects_step_only_along_its_axis():
    land_map = LandMap(GRID, NOISE + 3 * (LON < 0))
    assert land_map.compute_seam_ratio("lon") > 2
    assert land_map.compute_seam_ratio("lat") < 1.15


def test_diagonal_bias_is_recovered_and_zero_on_shifted_diagonals():
    biased = LandMap(GRID, NOISE - 1.5 * (np.abs(LAT) == np.abs(LON)))
    assert contains_value(biased.compute_diagonal_bias().estimate, -1.5 / biased.scores.std())
    for shift in (1, 2):
        assert contains_value(biased.compute_diagonal_bias(shift).estimate, 0)
    assert contains_value(LandMap(GRID, NOISE).compute_diagonal_bias().estimate, 0)


def test_has_skill_rejects_smooth_noise_and_accepts_weak_signal():
    grid, generator = gw.land_grid(10), np.random.default_rng(1)
    vectors = to_vectors(grid["lat"], grid["lon"])

    def has_skill(signal_strength):
        phases = vectors @ generator.normal(0, 3, (3, 100)) + generator.uniform(0, 2 * np.pi, 100)
        scores = np.cos(phases).sum(axis=1) / 7 + signal_strength * grid["land"].to_numpy()
        return LandMap(grid, scores).has_skill

    assert sum(has_skill(0) for _ in range(60)) <= 4
    assert sum(has_skill(0.75) for _ in range(10)) >= 8
