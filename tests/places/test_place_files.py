"""GIS formats, columns detected by their words and values, and checks on a whole file."""

import json
import shutil

import geopandas
import numpy as np
import pandas as pd
import pyproj
import pytest
import shapely

import geoworld as gw
from geoworld.places.plausibility import check_plausibility

TOWNS = pd.DataFrame(
    {
        "name": ["Bergen", "Malmö", "Córdoba"],
        "lat": [60.39, 55.61, 37.89],
        "lon": [5.32, 13.0, -4.77],
    }
)


def make_features(crs="EPSG:4326"):
    transformer = pyproj.Transformer.from_crs("EPSG:4326", crs, always_xy=True)
    points = shapely.points(*transformer.transform(TOWNS["lon"], TOWNS["lat"]))
    return geopandas.GeoDataFrame(TOWNS[["name"]], geometry=points, crs=crs)


def assert_towns(places):
    pd.testing.assert_frame_equal(places[["name", "lat", "lon"]], TOWNS, atol=1e-6)


@pytest.fixture
def load_text(tmp_path):
    def write_and_load(text, suffix=".csv", **options):
        (tmp_path / f"places{suffix}").write_text(text, encoding="utf-8")
        return gw.load_places(tmp_path / f"places{suffix}", **options)

    return write_and_load


@pytest.mark.parametrize("suffix", [".shp", ".gpkg", ".geojson", ".fgb", ".parquet", ".zip"])
@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3035", "EPSG:3857"])
def test_a_gis_file_is_reprojected(tmp_path, suffix, crs):
    features, path = make_features(crs), tmp_path / f"places{suffix}"
    if suffix == ".parquet":
        features.to_parquet(path)
    elif suffix == ".zip":
        (directory := tmp_path / "export" / "nested").mkdir(parents=True)
        features.to_file(directory / "towns.shp")
        (directory / "README.txt").write_text("Towns")
        shutil.make_archive(tmp_path / "places", "zip", directory.parent)
    else:
        features.to_file(path)
    places = gw.load_places(path)
    assert_towns(places.sort_values("lat", ascending=False, ignore_index=True))


def test_every_layer_of_a_kml_or_kmz_file_is_read(tmp_path, load_text):
    placemarks = [
        f"<Folder><name>{row.Index}</name><Placemark><name>{row.name}</name><Point><coordinates>"
        f"{row.lon},{row.lat},0</coordinates></Point></Placemark></Folder>"
        for row in TOWNS.itertuples()
    ]
    text = f'<kml xmlns="http://www.opengis.net/kml/2.2"><Document>{"".join(placemarks)}</Document></kml>'
    assert_towns(load_text(text, ".kml"))
    archive = shutil.make_archive(tmp_path / "archive", "zip", tmp_path, "places.kml")
    assert_towns(gw.load_places(shutil.move(archive, tmp_path / "places.kmz")))


def test_a_gpx_file_gives_its_waypoints(tmp_path):
    make_features().to_file(tmp_path / "places.gpx", driver="GPX")
    assert_towns(gw.load_places(tmp_path / "places.gpx"))


def test_polygon_is_represented_by_an_interior_point(tmp_path):
    features = make_features()
    features.geometry = shapely.buffer(features.geometry.to_numpy(), 0.1)
    features.to_file(tmp_path / "areas.gpkg")
    places = gw.load_places(tmp_path / "areas.gpkg")
    assert shapely.contains_xy(features.geometry.to_numpy(), places["lon"], places["lat"]).all()


def test_several_layers_raise_an_error_that_lists_them(tmp_path):
    for layer in ("towns", "ports"):
        make_features().to_file(tmp_path / "places.gpkg", layer=layer)
    with pytest.raises(ValueError, match=r"one layer.*towns.*ports"):
        gw.load_places(tmp_path / "places.gpkg")


def test_openstreetmap_and_sparql_results_are_read(load_text):
    rows = list(TOWNS.itertuples())
    nodes = [
        {"type": "node", "lat": r.lat, "lon": r.lon, "tags": {"name": r.name, "name:ru": "Город"}}
        for r in rows
    ]
    assert_towns(load_text(json.dumps({"version": 0.6, "elements": nodes}), ".json"))
    bindings = [
        {
            "item": {"type": "uri", "value": f"http://example.org/Q{r.Index}"},
            "itemLabel": {"type": "literal", "xml:lang": "en", "value": r.name},
            "coord": {"type": "literal", "value": f"Point({r.lon} {r.lat})"},
        }
        for r in rows
    ]
    results = {"head": {"vars": ["a", "b", "c", "d"]}, "results": {"bindings": bindings}}
    assert_towns(load_text(json.dumps(results), ".json"))


VALUES = {
    **{role: TOWNS[role] for role in TOWNS},
    "url": [f"http://example.org/entity/Q{number}" for number in range(3)],
    "id": ["Q101", "Q102", "Q103"],
    "code": ["BGO", "MMX", "ODB"],
    "number": [1, 2, 3],
    "other": ["Alpha", "Beta", "Gamma"],
    "repeated": ["Alpha", "Alpha", "Beta"],
    "constant": ["Alpha"] * 3,
    "polygon": ["POLYGON ((" + "1.5 2.5, " * 25_000 + "1.5 2.5))"] * 3,
}


def format_csv(layout):
    """`layout` is "column name=kind of values", separated by bars."""
    pairs = [part.split("=") for part in layout.split("|")]
    return pd.DataFrame({name: VALUES[kind] for name, kind in pairs}).to_csv(index=False)


@pytest.mark.parametrize(
    "layout",
    [
        "Peak Number=number|Peak Name=name|Latitude=lat|Longitude=lon",
        "GEOID=number|NAME=name|ALAND=number|INTPTLAT=lat|INTPTLONG=lon",
        "town=url|townLabel=name|countryLabel=other|lat=lat|long=lon",
        "place=id|placeLabel=name|lat=lat|lon=lon",
        "name_fr=other|name_en=name|states_name_en=repeated|longitude=lon|latitude=lat",
        "NAME=other|name=name|lat=lat|lon=lon",
        "airport=other|city=repeated|name=name|lat=lat|lon=lon",
        "iata=code|airport_name=name|city=other|latitude_deg=lat|longitude_deg=lon",
        "city=name|city_ascii=other|lat=lat|lng=lon|country=repeated|admin_name=other",
        "Gemeinde=name|Breitengrad=lat|Längengrad=lon",
        "country_name=name|POINT_X=lon|POINT_Y=lat",
        "site=name|x=number|y=number|reclat=lat|reclong=lon",
        "name=name|decimalLatitude=lat|decimalLongitude=lon|long_name=other|lat_source=other",
        "name=name|lat=lat|lon=lon|boundary=polygon",
        "boundary=polygon|title=name|lat=lat|lon=lon",
    ],
)
def test_columns_are_detected_by_header_and_values(load_text, layout):
    assert_towns(load_text(format_csv(layout)))


@pytest.mark.parametrize(
    ("layout", "candidates"),
    [
        ("iata=code|airport=name|city=repeated", "airport or city"),
        ("airport=name|city=other", "airport or city"),
        ("city_name=repeated|school=name", "city_name or school"),
        ("label=constant|lake=name", "label or lake"),
        ("name_de=name|name_fr=other", "name_de or name_fr"),
    ],
)
def test_ambiguous_name_column_raises_unless_columns_is_set(load_text, layout, candidates):
    text = format_csv(f"{layout}|Y=lat|X=lon")
    with pytest.raises(ValueError, match=f"name could be {candidates}.*columns="):
        load_text(text)
    name = next(part.split("=")[0] for part in layout.split("|") if part.endswith("=name"))
    for columns in ({"name": name}, f"name={name.upper()}, lat=Y", repr({"name": name})):
        assert_towns(load_text(text, columns=columns))


def test_columns_selects_unknown_headers_and_suffixes_conflicting_ones(load_text):
    text = "Survey\n" + format_csv("name=other|ort=name|nord=lat|ost=lon|split=other")
    places = load_text(text, columns={"name": "ort", "lat": "nord", "lon": "ost", "split": None})
    assert_towns(places)
    assert list(places)[3:] == ["name_2", "split_2"]


@pytest.mark.parametrize(
    ("columns", "message"),
    [({"name": "town"}, "not one of"), ({"latitude": "y"}, "must map"), ("airport", "must map")],
)
def test_invalid_columns_argument_raises(load_text, columns, message):
    with pytest.raises(ValueError, match=message):
        load_text(TOWNS.to_csv(), columns=columns)


@pytest.mark.parametrize(
    ("column", "values", "expected"),
    [
        ("population", ["290,000", "428450.5", "about 9"], [290_000, 428_450.5, np.nan]),
        ("POP_MAX", ["580.000", "-99", ""], [580_000, np.nan, np.nan]),
        ("Population (2020)", ["8.982", "2.1", "1e3"], [8.982, 2.1, 1000]),
        ("pop_est", ["12,34,567", "1,234.5", "inf"], [1_234_567, 1234.5, np.nan]),
        ("population", ["", "", ""], [np.nan] * 3),
    ],
)
def test_population_is_parsed_or_nan(load_text, column, values, expected):
    places = load_text(TOWNS.assign(pop_density=7, POP_MIN=1, **{column: values}).to_csv())
    np.testing.assert_array_equal(places["population"], expected)


@pytest.mark.parametrize(
    ("column", "values"),
    [("is_test", [False, True, False]), ("IsTest", [0, 1, 0]), ("is_train", ["yes", "no", "yes"])],
)
def test_boolean_column_defines_the_split(load_text, column, values):
    places = load_text(TOWNS.assign(**{column: values}).to_csv())
    assert gw.split_folds(places).tolist() == [-1, 0, -1]


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1252", ["München", "São Paulo", "Besançon", "A Coruña", "Tromsø"]),
        ("cp1250", ["Łódź", "Wrocław", "Częstochowa", "Gdańsk", "Białystok"]),
        ("cp1251", ["Москва", "Казань", "Самара", "Пермь", "Воронеж"]),
        ("cp932", ["札幌市", "さいたま市", "名古屋市", "つくば市", "京都市"]),
    ],
)
def test_csv_in_a_windows_code_page_is_decoded(tmp_path, encoding, names):
    table = pd.DataFrame({"name": names, "lat": 1.5, "lon": range(5)})
    table.to_csv(tmp_path / "places.csv", encoding=encoding, index=False)
    assert gw.load_places(tmp_path / "places.csv")["name"].tolist() == names


def test_single_place_at_the_origin_is_accepted(load_text):
    assert len(load_text(TOWNS.to_csv(index=False) + "Gulf of Guinea,0,0\n")) == 4


@pytest.mark.parametrize(
    ("country", "message"),
    [("United States", "longitudes"), ("Australia", "latitudes"), ("Brazil", "latitudes and")],
)
@pytest.mark.parametrize("has_known_names", [True, False])
def test_unsigned_coordinates_are_detected(load_text, cities, country, message, has_known_names):
    places = cities.query("country == @country")[["name", "lat", "lon"]]
    places = places if has_known_names else places.assign(name="Shop " + places.index.astype(str))
    assert len(load_text(places.to_csv())) == len(places)
    unsigned = places.assign(lat=places["lat"].abs(), lon=places["lon"].abs()).to_csv()
    with pytest.raises(ValueError, match=f"have {message} .*sign"):
        load_text(unsigned)
    assert len(load_text(unsigned, check=False)) == len(places)


def test_unsigned_longitudes_are_detected_from_town_substrings(load_text):
    with pytest.raises(ValueError, match="longitudes with a missing"):
        load_text("name,lat,lon\nWaco city,31.56,97.19\nUniversity of Chicago,41.79,87.6\n")


def test_remote_places_of_the_published_set_are_plausible(find_external_file):
    places = gw.load_places(find_external_file("gurnee_world_place.csv"))
    for country in ("Bahamas", "Maldives", "Seychelles", "China", "Antarctica"):
        check_plausibility(places[places["country"] == country])
    with pytest.raises(ValueError, match="sign"):
        check_plausibility(places.query("country == 'United_States'").eval("lon = abs(lon)"))


def test_unsigned_longitudes_are_detected_in_a_world_table(load_text, cities):
    places = cities.head(300)[["name", "lat", "lon"]]
    with pytest.raises(ValueError, match="longitudes with a missing"):
        load_text(places.assign(lon=places["lon"].abs()).to_csv())
    one_typo = places["lon"].mask(places["name"] == "Lima", 77.03)
    assert len(load_text(places.assign(lon=one_typo).to_csv())) == 300


def test_the_published_world_set_loads_with_its_split(find_external_file):
    path = find_external_file("gurnee_world_place.csv")
    places, expected = gw.load_places(path), pd.read_csv(path)
    assert len(places) == 39_585
    np.testing.assert_array_equal(gw.split_folds(places) == 0, expected["is_test"])
    np.testing.assert_allclose(places[["lat", "lon"]], expected[["latitude", "longitude"]])
