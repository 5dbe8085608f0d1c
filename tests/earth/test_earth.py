import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyproj import Geod

import geoworld as gw
from geoworld.earth import sphere

LAT, LON = st.floats(-90, 90), st.floats(-180, 180)


@given(LAT, LON, LAT, LON)
def test_distance_equals_pyproj(lat1, lon1, lat2, lon2):
    radius = sphere.EARTH_RADIUS_KM * 1000
    metres = Geod(a=radius, b=radius).inv(lon1, lat1, lon2, lat2)[2]
    assert sphere.compute_distance_km(lat1, lon1, lat2, lon2) == pytest.approx(
        metres / 1000, abs=1e-6
    )


def test_latitude_above_90_is_clipped():
    assert sphere.compute_distance_km(100, 30, 90, 0) == pytest.approx(0, abs=1e-6)


def test_centroid_is_correct_across_the_antimeridian():
    lat, lon = sphere.compute_centroid([-17, -17], [178, -176])
    assert (lat, lon) == pytest.approx((-17, -179), abs=0.05)


def test_cities_match_the_known_counts(cities):
    assert (len(cities), cities["name"].nunique()) == (6183, 6058)
    counts = gw.distinct_prompts(cities, "{name}")["continent"].value_counts()
    published = {"Europe": 948, "Africa": 830, "North America": 651, "Oceania": 32}
    assert counts[list(published)].to_dict() == published
    assert (cities["country"].value_counts() >= 30).sum() == 41


def test_na_is_namibia_and_nothing_is_missing(cities):
    assert cities.query("name == 'Windhoek'")["country_code"].item() == "NA"
    assert not cities.isna().any().any()


def test_load_places_returns_an_independent_copy():
    towns = gw.load_places("towns")
    towns.loc[:, "lat"] = 0.0
    assert gw.load_places("towns")["lat"].std() > 10


def test_a_file_keeps_na_and_leading_zeros_as_text(tmp_path):
    path = tmp_path / "places.csv"
    path.write_text("\ufeffName, Lat ,LON,code\nNan,18.8,100.8,007\n,,,\nWindhoek,-22.6,17.1,NA\n")
    places = gw.load_places(path)
    assert places["name"].tolist() == ["Nan", "Windhoek"]
    assert places["code"].tolist() == ["007", "NA"]
    np.testing.assert_array_equal(places["lat"], [18.8, -22.6])


@pytest.mark.parametrize(
    "text",
    ["My places\n\nNAME;lat;lon;\r\nOslo;59,9;10,7;\r\n", 'name\tlat\tlon\n"Oslo"\t59.9\t10.7'],
)
def test_other_separators_and_a_caption_give_the_same_table(tmp_path, text):
    (tmp_path / "places.csv").write_bytes(text.encode())
    table = gw.load_places(tmp_path / "places.csv")
    assert table.to_dict("records") == [{"name": "Oslo", "lat": 59.9, "lon": 10.7}]
