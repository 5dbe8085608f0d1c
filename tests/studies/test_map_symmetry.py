"""Mirror symmetry, and the diagnosis of a synthetic fold."""

import numpy as np
import pytest
from synthetic import make_normal_scores, make_shuffled_grid

import geoworld as gw
from geoworld.earth.land import to_image
from geoworld.studies.map_symmetry import Mirror, classify_side_weight
from geoworld.studies.trained_controls import make_korean_targets

GRID = make_shuffled_grid()
LAND, LAT, LON = (GRID[column].to_numpy() for column in ("land", "lat", "lon"))
NOISE = make_normal_scores(GRID)


def test_symmetry_follows_its_definition():
    scores = LAND + NOISE + 5 * np.sin(np.radians(LAT))
    image = to_image(GRID, scores)
    image -= image.mean(axis=1, keepdims=True)
    actual = gw.mirror_symmetry(GRID, scores)
    assert actual.east_west == pytest.approx(
        np.corrcoef(image.ravel(), image[:, ::-1].ravel())[0, 1]
    )
    assert actual.east_west_interval[0] < 0 < actual.east_west_interval[1]
    assert gw.mirror_symmetry(GRID, np.sin(np.abs(LON) + LAT)).east_west_interval == pytest.approx(
        (1, 1)
    )
    assert np.isnan(gw.mirror_symmetry(GRID, 0.1 * LAT).east_west)
    with pytest.raises(ValueError, match="every cell"):
        gw.mirror_symmetry(GRID[1:], scores[1:])


@pytest.mark.parametrize(
    ("behaviour", "sign"), [("reads both", None), ("ignores", 1), ("misreads", -1)]
)
def test_synthetic_behaviours_are_classified_through_noise(behaviour, sign):
    mirror, korean = Mirror(GRID, "lon"), make_korean_targets(GRID, behaviour) + 0.2 * NOISE
    assert classify_side_weight(mirror.compute_side_weight(korean, LAND).estimate) == behaviour
    assert sign is None or sign * mirror.compute_diagnostic(korean, LAND).value > 0.1
    assert classify_side_weight(mirror.compute_side_weight(NOISE, LAND).estimate) == "undecided"
