"""Residuals are matched to rows by their prompts, and candidates are selected like layers."""

import numpy as np
import pandas as pd
import pytest
from synthetic import make_synthetic_layers

import geoworld as gw
from geoworld.probing.candidates import Candidates

TEMPLATE = "In {country}, {name}"
REORDERINGS = {
    "sorted": lambda table: table.sort_values("name"),
    "renumbered": lambda table: table.sort_values("lat", ignore_index=True),
    "filtered": lambda table: table[table["lon"] > 0][::-1],
    "coordinates_only": lambda table: table.sort_values("lon")[["lat", "lon"]],
}


@pytest.mark.parametrize("reordering", REORDERINGS)
@pytest.mark.parametrize("is_candidates", [False, True])
def test_residuals_are_aligned_to_reordered_table(llama, cities, reordering, is_candidates):
    places = cities.head(80)
    residuals = gw.read_residuals(gw.load_model(llama), places, TEMPLATE)
    reordered = REORDERINGS[reordering](places.assign(row=range(80)).set_index("row", drop=False))
    rows = pd.Index(places["lat"]).get_indexer(reordered["lat"])
    expected = gw.probe_layers(residuals[:][rows, 2:], reordered).predictions[0]
    source = Candidates({"last": [(residuals, 2)]}) if is_candidates else residuals
    actual = list(gw.probe_layers(source, reordered).predictions.values())[-1]
    pd.testing.assert_frame_equal(actual, expected)


def test_residuals_are_aligned_to_table_modified_in_place(llama, cities):
    places = cities.head(40).copy()
    residuals = gw.read_residuals(gw.load_model(llama), places, TEMPLATE)
    expected = gw.probe_layers(residuals, places).predictions[2]
    places.iloc[:] = places.iloc[::-1].to_numpy()
    np.testing.assert_allclose(gw.probe_layers(residuals, places).predictions[2][::-1], expected)


def test_places_without_residuals_raise(llama, cities):
    residuals = gw.read_residuals(gw.load_model(llama), cities.head(40), TEMPLATE)
    with pytest.raises(ValueError, match=r"40 of the places.*not among those"):
        gw.probe_layers(residuals, cities[40:80])
    residuals = gw.read_residuals(gw.load_model(llama), cities[["name"]].head(40), "{name}")
    with pytest.raises(ValueError, match="needs the template's columns"):
        gw.probe_layers(residuals, cities[["lat", "lon"]].head(40))


def test_candidate_with_both_coordinates_is_selected(cities):
    places = cities.drop_duplicates("name").iloc[::4]
    north, east = (
        make_synthetic_layers(places, [3], signal=places[[axis]].to_numpy() / 50, seed=seed)
        for seed, axis in enumerate(["lat", "lon"])
    )
    # A constant column keeps the rows' norms similar, as in a real residual stream.
    north, east = (np.pad(x, ((0, 0), (0, 0), (0, 1)), constant_values=300) for x in (north, east))
    candidates = Candidates(
        {"north": [(north, 0)], "both": [(north, 0), (1000 * east, 0)], "east": [(east, 0)]}
    )
    sweep = gw.probe_layers(candidates, places)
    assert (sweep.chosen["layer"] == 1).all()
    assert sweep.scores.loc[1, ["r2_lat", "r2_lon"]].min() > 0.9
