"""A user's file of places, in every format and with common irregularities."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mock_web import make_place_row, make_zip

import geoworld as gw
from geoworld import limits
from geoworld.earth.positions import parse_angle
from geoworld.models.prompts import fill_template
from geoworld.places import tables
from geoworld.places.loading import EXAMPLE_PATH

CLEAN = pd.DataFrame(
    {
        "name": ["Windhoek", "Nan", "São Paulo", "{odd} =1+1"],
        "lat": [-22.56, 18.78, -23.55, 10.0],
        "lon": [17.08, 100.78, -46.63, -0.1],
        "code": ["NA", "007", "BR", "null"],
    }
)
RENAMED = CLEAN.set_axis(["Place Name", "LATITUDE", "Lng (°)", "Code"], axis="columns")


def format_geojson(table, **extra):
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Point", "coordinates": [row.pop("lon"), row.pop("lat"), 12]},
            "properties": row,
        }
        for row in table.to_dict("records")
    ]
    return json.dumps({"type": "FeatureCollection", "features": features, **extra})


def combine_axes(column, form):
    points = [form.format(**row) for row in CLEAN.to_dict("records")]
    return CLEAN.drop(columns=["lat", "lon"]).assign(**{column: points})


def write_workbook(path):
    with pd.ExcelWriter(path) as writer:
        pd.DataFrame([["Notes"]]).to_excel(writer, sheet_name="Read me")
        RENAMED.to_excel(writer, sheet_name="Places", startrow=3, startcol=1, index=False)
        writer.sheets["Places"]["A1"] = "My places"


def make_text_writer(content):
    return lambda path: path.write_bytes(content.encode())


WRITERS = {
    "clean.csv": lambda path: CLEAN.to_csv(path, index=False),
    "with its index.csv": RENAMED.to_csv,
    "tabs.TSV": lambda path: RENAMED.to_csv(path, sep="\t", index=False),
    "german.csv": make_text_writer(
        "\ufeffMy places;;;\r\n\r\n"
        + RENAMED.to_csv(sep=";", decimal=",", index=False).replace("\n", "\r\n;;;\r\n")
    ),
    "quoted commas.csv": lambda path: RENAMED.to_csv(path, decimal=",", index=False),
    "to 360.csv": lambda path: CLEAN.assign(lon=[17.08, 100.78, 313.37, 359.9]).to_csv(path),
    "decomposed.csv": make_text_writer(CLEAN.to_csv(index=False).replace("ã", "a\u0303")),
    "annotated.csv": make_text_writer(
        CLEAN.to_csv(index=False).replace("\n", "\n,°N,°E,\n", 1) + "Total,-17,71,\nSource: ours"
    ),
    "accounts.csv": make_text_writer(
        CLEAN.to_csv(index=False).replace("-22.56", "(２２．５６)").replace("-0.1", "0.1-")
    ),
    "book.xlsx": write_workbook,
    "table.parquet": lambda path: (
        RENAMED.set_axis([7, 1, 5, 2]).assign(shape=b"\1").to_parquet(path)
    ),
    "points.geojson": make_text_writer(format_geojson(CLEAN)),
    "points.json": make_text_writer("\ufeff" + format_geojson(CLEAN)),
    "records.json": lambda path: RENAMED.to_json(path, orient="records"),
    "wrapped.json": make_text_writer(
        json.dumps({"n": [1], "data": {"rows": CLEAN.to_dict("records")}})
    ),
    "lines.jsonl": lambda path: RENAMED.to_json(path, orient="records", lines=True),
    "lines.json": lambda path: RENAMED.to_json(path, orient="records", lines=True),
    "excel.csv": lambda path: RENAMED.to_csv(path, sep=";", encoding="cp1252"),
    "unicode.txt": lambda path: RENAMED.to_csv(path, sep="\t", encoding="utf-16"),
    "zipped.csv.zip": RENAMED.to_csv,
    "wkt.csv": lambda path: combine_axes("where", "Point({lon} {lat})").to_csv(path),
    "wkt.xlsx": lambda path: combine_axes("the_geom", "POINT Z ({lon} {lat} 3)").to_excel(path),
    "pairs.csv": lambda path: combine_axes("Coordinates", "{lat}, {lon}").to_csv(path),
    "lon first.csv": lambda path: combine_axes("lon_lat", "({lon},{lat})").to_csv(path),
}


@pytest.mark.parametrize("file", WRITERS)
def test_every_format_gives_the_clean_table(tmp_path, file):
    WRITERS[file](tmp_path / file)
    places = gw.load_places(tmp_path / file)
    pd.testing.assert_frame_equal(places, CLEAN, check_like=True, check_exact=True)
    assert fill_template(places, "{Code}: {name}")[3].text == "null: {odd} =1+1"


@pytest.mark.parametrize("file", ["NA.zip", "NA.txt"])
def test_a_geonames_dump_gives_its_populated_places(tmp_path, file):
    rows = [
        make_place_row(1, "Windhoek", -22.5, 17, country="NA"),
        make_place_row(2, "Hill", 1, 1, kind="T"),
    ]
    content = "".join("\t".join(map(str, row)) + "\n" for row in rows).encode()
    (tmp_path / file).write_bytes(make_zip("NA", rows) if file.endswith("zip") else content)
    places = gw.load_places(tmp_path / file)[["name", "lat", "country_code", "country"]]
    assert places.to_numpy().tolist() == [["Windhoek", -22.5, "NA", "Namibia"]]


@given(st.integers(0, 89), st.integers(0, 59), st.integers(0, 59), st.sampled_from("NS"))
def test_parse_angle_reads_degrees_minutes_and_seconds(degrees, minutes, seconds, hemisphere):
    expected = (3600 * degrees + 60 * minutes + seconds) / (3600 if hemisphere == "N" else -3600)
    assert parse_angle(f"{degrees}°{minutes}'{seconds}\" {hemisphere}", "lat") == pytest.approx(
        expected
    )
    assert parse_angle(repr(expected).replace(".", ","), "lat") == expected
    assert np.isnan(parse_angle(f"-{degrees} {hemisphere}", "lat"))


@pytest.mark.parametrize("sep", [",", ".", "\u00a0", "'"])
def test_grouped_populations_are_read_where_they_are_unambiguous(tmp_path, sep):
    rows = f"name;lat;lon;population\nA;1;1;12{sep}400\nB;2;2;\nC;3;3;1{sep}200{sep}300"
    (tmp_path / "a.csv").write_text(rows, encoding="utf-8")
    actual = gw.load_places(tmp_path / "a.csv")["population"]
    np.testing.assert_array_equal(actual, [12_400, np.nan, 1_200_300])


HEADER = "name,lat,lon\n"
INVALID_FILES = [
    ("a.csv", HEADER + "Oslo,59,9,10,7\n", "does not fit its header, in line 2"),
    ("a.csv", "name,lat,lon,,\nOslo,59,9,10,7\n", "does not fit its header"),
    ("a.csv", HEADER + '"A,1,1\nB,2,2\nC",3,3\n', "unclosed quote in line 2"),
    ("a.csv", HEADER + ",59.9,10.7\n", "no name"),
    ("a.csv", HEADER + "Tokyo,139.7,35.7\n", r"(?s)-90 to 90.*look swapped.*2 +Tokyo"),
    ("a.csv", HEADER + "Oslo,10.7,59.9\nRome,12.5,41.9\n", "swapped.*Exchange the two columns"),
    ("a.csv", "Title\n\n" + HEADER + "A,1,1\n\nOslo,,10.7\n", r"(?s)no valid position.*6 +Oslo"),
    ("a.csv", HEADER + "A,1,-20\nB,1,-30\nC,1,200\n", r"(?s)above 180.*4 +C"),
    ("a.csv", HEADER + "A,1,1\nB,0,0\nC,0,0\n", r"(?s)0, 0.*3 +B"),
    ("a.csv", HEADER + "A,1,1\nOslo,0,0\n", r"(?s)0, 0.*3 +Oslo"),
    ("a.csv", "name,x,y\nA,530000,180000\n", "look projected"),
    ("a.csv", "name,lat,lon\nDenver,39.74,104.99\nBoston,42.36,71.06\n", "longitudes.*sign"),
    ("a.csv", "name,start_lat,end_lat,lon\nA,1,2,3\n", "lat could be start_lat or end_lat"),
    ("a.csv", HEADER + "A,1,1\nB,,\n", r"(?s)no valid position.*3 +B"),
    ("a.csv", "country,lat,lon\nPeru,1,1\n", "column for name is not among"),
    ("a.json", format_geojson(CLEAN).replace('"Feature"', '"feature"', 1), "features lack"),
    ("a.csv", "city,town,lat,lon\nA,B,1,1\n", "could be city or town"),
    ("a.csv", "name,lat,lon,lat\nA,1,1,2\n", "two columns with one name"),
    ("a.csv", "id,lat,lon\nA,1,1\n", "column for name is not among"),
    ("a.csv", HEADER, "no places"),
    ("a.csv", "", "no header row"),
    ("a.csv", "Oslo,POINT(10.7 59.9)\nRome,POINT(12.5 41.9)\n", "no header row"),
    ("a.xlsx", HEADER, "Cannot read a.xlsx"),
    ("a.parquet", HEADER, "not a parquet file"),
    ("a.gpkg", HEADER, "Cannot read a.gpkg"),
    ("a.zip", HEADER, "not a zip file"),
    ("a.json", "{", "Cannot read a.json"),
    ("a.json", "[1]", "neither GeoJSON nor a list"),
]


@pytest.mark.parametrize(
    ("file", "content", "message"), INVALID_FILES, ids=[case[2][:20] for case in INVALID_FILES]
)
def test_invalid_file_raises_with_the_cause(tmp_path, file, content, message):
    (tmp_path / file).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(ValueError, match=message):
        gw.load_places(tmp_path / file)


@pytest.mark.parametrize("country", ["Germany", "Spain", "Nigeria", "Brazil"])
@pytest.mark.parametrize("has_known_names", [True, False])
def test_swapped_columns_raise_and_correct_ones_load(tmp_path, cities, country, has_known_names):
    places = cities.query("country == @country")[["name", "lat", "lon"]]
    places = places if has_known_names else places.assign(name="Shop " + places.index.astype(str))
    places.to_csv(path := tmp_path / "places.csv")
    assert len(gw.load_places(path)) == len(places)
    places.rename(columns={"lat": "lon", "lon": "lat"}).to_csv(path)
    with pytest.raises(ValueError, match="swapped"):
        gw.load_places(path)
    assert len(gw.load_places(path, check=False)) == len(places)


@pytest.mark.parametrize("file", ["clean.csv", "book.xlsx", "table.parquet", "points.geojson"])
def test_file_above_a_limit_raises(tmp_path, monkeypatch, file):
    WRITERS[file](tmp_path / file)
    monkeypatch.setattr(limits, "MAX_PLACES", 3)
    with pytest.raises(ValueError, match="limit of 3 places"):
        gw.load_places(tmp_path / file)
    monkeypatch.setattr(tables, "MAX_FILE_BYTES", 10)
    with pytest.raises(ValueError, match=r"limit of \d+ MB"):
        gw.load_places(tmp_path / file)


def test_oversized_inputs_raise_before_weights_load(llama):
    model, row_count = gw.load_model(llama), limits.MAX_PLACES + 1
    table = pd.DataFrame({"name": "A", "lat": np.zeros(row_count), "lon": 0.0})
    for call in (
        lambda: gw.read_residuals(model, table, "{name}"),
        lambda: gw.ask_land(model, table),
    ):
        with pytest.raises(ValueError, match="limit of 500,000 places"):
            call()
    with pytest.raises(ValueError, match="limit of 4,096 tokens"):
        gw.read_residuals(model, pd.DataFrame({"name": ["x" * 10**7]}), "{name}")
    assert not model.is_loaded


def test_a_split_column_gives_folds():
    assert gw.split_folds(pd.DataFrame({"split": ["2", "0", "-1"]})).tolist() == [2, 0, -1]
    for values in (["train", "dev"], ["test", None], ["0.5", "1"]):
        with pytest.raises(ValueError, match="train and test"):
            gw.split_folds(pd.DataFrame({"split": values}))


def test_the_example_straddles_the_antimeridian():
    lon = gw.load_places(EXAMPLE_PATH)["lon"]
    assert lon.min() < -170 < 170 < lon.max()


def test_unknown_list_error_names_the_packaged_lists():
    with pytest.raises(FileNotFoundError, match="cities, towns"):
        gw.load_places("citeis")
