"""The land grid and the wordings."""

import numpy as np
import pytest

import geoworld as gw
from geoworld.earth.land import to_image
from geoworld.earth.wordings import list_wordings
from geoworld.studies.map_quality import compute_cell_areas


@pytest.mark.parametrize("step", [1, 2])
def test_grid_equals_the_reference_mask(find_external_file, step):
    grid = gw.land_grid(step)
    expected = np.load(find_external_file("land_mask_gshhg.npz"))[f"deg{step}"]
    np.testing.assert_array_equal(to_image(grid, grid["land"]), expected)


def test_grid_reproduces_published_land_proportions():
    grid = gw.land_grid(1)
    area, south = compute_cell_areas(grid), grid["lat"] < -70
    assert (len(grid), grid["land"].sum()) == (64800, 21855)
    assert round(np.average(~grid["land"], weights=area), 4) == 0.7122
    assert round(grid["land"][south].mean(), 3) == 0.871
    assert round(np.average(grid["land"][south], weights=area[south]), 3) == 0.783


def test_coarse_and_fine_grids_agree_on_common_cells():
    merged = gw.land_grid(5).merge(gw.land_grid(1), on=["lat", "lon"])
    assert len(merged) == 36 * 72
    assert merged["land_x"].equals(merged["land_y"])
    assert gw.land_grid(7.5)["lat"].min() == -86.25


@pytest.mark.parametrize("step", [7, 0, -2, 0.1, 360, float("nan"), "2"])
def test_invalid_step_raises(step):
    with pytest.raises(ValueError, match="does not divide the globe"):
        gw.land_grid(step)


def test_default_prompt_equals_the_published_prompt():
    wording = gw.find_wording("en")
    assert wording.prompt(37.5, -122.5) == (
        "Latitude: 37.5° N, Longitude: 122.5° W.\n"
        "Question: Is this location land or water?\nAnswer:"
    )
    assert wording.answers == (" Land", " Water")
    assert gw.find_wording("ko").prompt(37.0, -123.0).startswith("위도: 북위 37°, 경도: 서경 123°")
    assert "-5°, Longitude: -15°" in gw.find_wording("en/signed").prompt(-5, -15)


def test_every_wording_distinguishes_the_four_quadrants():
    quadrants = [(5, 15), (-5, 15), (5, -15), (-5, -15)]
    for name in list_wordings():
        assert len({gw.find_wording(name).prompt(*point) for point in quadrants}) == 4
    for code in ("en", "ko", "ja", "zh"):
        forms = [f"{code}/{n}/{q}" for n in ("words", "signed", "letters") for q in range(1, 5)]
        assert len(set(map(gw.find_wording, forms))) == 12


def test_wordings_file_adds_a_language(tmp_path):
    lines = [
        "[de]",
        'frame = "Breite {lat}, Länge {lon}. {question}"',
        'answers = [" Land", " Wasser"]',
        'questions = ["Land {oder} Wasser?"]',
        'notations.words = ["{}° Nord", "{}° Süd", "{}° Ost", "{}° West"]',
    ]
    (tmp_path / "de.toml").write_text("\n".join(lines), encoding="utf-8")
    prompt = gw.find_wording("de", tmp_path / "de.toml").prompt(-1, 2)
    assert prompt == "Breite 1° Süd, Länge 2° Ost. Land {oder} Wasser?"
    (tmp_path / "de.toml").write_text("\n".join(lines).replace("{lon}", ""), encoding="utf-8")
    with pytest.raises(ValueError, match=r"needs \{lat\} and \{lon\}"):
        gw.find_wording("de", tmp_path / "de.toml")


@pytest.mark.parametrize(
    ("name", "message"),
    [("fr", "Unknown language 'fr'.*en, ko, ja, zh"), ("en/9", "no '9'.*signed")],
)
def test_unknown_wording_error_lists_the_options(name, message):
    with pytest.raises(ValueError, match=message):
        gw.find_wording(name)
