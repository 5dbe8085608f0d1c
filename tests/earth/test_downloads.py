"""GeoNames' dumps and Wikipedia, against local servers."""

import json
import time

import numpy as np
import pytest
from mock_web import MockWikipedia, make_names_dump, make_place_row, make_zip

import geoworld as gw
from geoworld.earth.districts import find_city, load_districts
from geoworld.earth.geonames import fetch_dump, read_alternate_names
from geoworld.earth.sphere import compute_distance_km
from geoworld.earth.wikipedia import fetch_article_lengths
from geoworld.probing.baselines import fit_centroid_baseline
from geoworld.probing.splits import assign_name_folds
from geoworld.publish.cli import main

GB = make_zip(
    "GB",
    [
        make_place_row(1, '"Quoted" Green', 51.55, -0.2),
        make_place_row(2643743, "London", 51.50853, -0.12574, population=9_000_000),
        make_place_row(2, "NA", 51.45, 0.0),
        make_place_row(3, "A Pond", 51.5, -0.1, kind="H"),
        make_place_row(4, "Over The Border", 51.65, -0.39, admin2="F8"),
    ],
)


@pytest.fixture
def sleep_durations(monkeypatch):
    seconds = []
    monkeypatch.setattr(time, "sleep", seconds.append)
    return seconds


@pytest.fixture
def wikipedia(serve, monkeypatch):
    def start_mock(*arguments, **options):
        mock = MockWikipedia(*arguments, **options)
        monkeypatch.setenv("GEOWORLD_WIKIPEDIA_URL", serve(mock))
        return mock

    return start_mock


def test_real_dump_reproduces_published_london_figures(find_external_file):
    districts = load_districts("London", find_external_file("geonames_GB_extract.zip"))
    places = gw.distinct_prompts(districts.places, "{name}")
    assert len(places) == 1087
    baseline = fit_centroid_baseline(places, assign_name_folds(places))
    assert round(baseline.losses.median(), 1) == 12.1


def test_dump_is_downloaded_once_and_filtered_to_the_city(serve, monkeypatch):
    request_paths = []
    monkeypatch.setenv(
        "GEOWORLD_GEONAMES_URL", serve(lambda r: request_paths.append(r.path) or (200, {}, GB))
    )
    names = load_districts("London", "download").places["name"].tolist()
    assert names == ["London", '"Quoted" Green', "NA"]
    assert "Over The Border" in load_districts("London", "download", 30).places["name"].tolist()
    assert request_paths == ["/GB.zip"]


@pytest.mark.parametrize(
    ("response", "message"),
    [
        ((404, {}, b""), "Cannot download.*404"),
        ((200, {"Content-Length": len(GB)}, GB[:100]), "Cannot download"),
        ((200, {}, b"<html>Sign in</html>"), "did not return a zip"),
    ],
    ids=["not found", "truncated", "html page"],
)
def test_failed_download_is_not_cached(serve, monkeypatch, response, message):
    responses = [response, (200, {}, GB)]
    monkeypatch.setenv("GEOWORLD_GEONAMES_URL", serve(lambda _: responses.pop(0)))
    with pytest.raises(OSError, match=message):
        load_districts("London", "download")
    assert len(load_districts("London", "download").places) == 3


def test_download_is_retried_after_server_error(serve, monkeypatch, sleep_durations):
    responses = [(503, {"Retry-After": 9}, b""), (200, {}, GB)]
    monkeypatch.setenv("GEOWORLD_GEONAMES_URL", serve(lambda _: responses.pop(0)))
    assert fetch_dump("GB").read_bytes() == GB
    assert sleep_durations == [9]


def test_invalid_dump_raises(tmp_path):
    (tmp_path / "GB.zip").write_bytes(GB)
    (tmp_path / "places.csv").write_text("name,lat,lon\nSoho,51.5,-0.1\n")
    with pytest.raises(ValueError, match="no place in France"):
        load_districts("Paris", tmp_path / "GB.zip")
    with pytest.raises(ValueError, match="not a country dump as GeoNames publishes it"):
        load_districts("London", tmp_path / "places.csv")
    with pytest.raises(FileNotFoundError, match="no file"):
        load_districts("London", tmp_path / "FR.zip")


def test_find_city_accepts_name_with_optional_country():
    assert find_city("london")["country_code"] == "GB"
    assert find_city("London, Canada").equals(find_city(" london,ca"))
    assert find_city("London, CA")["country_code"] == "CA"
    with pytest.raises(ValueError, match="Close names: London"):
        find_city("Londn")
    paris = load_districts("Paris", radius_km=10).places
    assert "Montreuil" in paris["name"].tolist()
    assert compute_distance_km(48.85341, 2.3488, paris["lat"], paris["lon"]).max() <= 10


def test_alternate_names_give_titles_and_languages(tmp_path):
    rows = [
        (7, "link", "https://ru.wikipedia.org/wiki/Elsewhere"),
        (7, "link", "https://en.wikipedia.org/wiki/S%C3%A3o_Paulo#History"),
        *[(7, code, '"Name') for code in ["zh", "zh-CN", "zh-Hant", "pt", "nan", "na", ""]],
        *[(7, code, "x") for code in ["post", "iata", "wkdt", "abbr", "fr_1793"]],
        (8, "en", "No Link"),
        (99, "en", "Not Requested"),
    ]
    (tmp_path / "names.zip").write_bytes(make_names_dump(rows))
    table = read_alternate_names(tmp_path / "names.zip", np.array([8, 7, 9]))
    assert table["title"].tolist() == ["", "São_Paulo", ""]
    assert table["name_languages"].tolist() == [1, 4, 0]


def test_lengths_follow_redirects_in_batches_and_are_cached(wikipedia):
    lengths = {f"Town {n}": 100 + n for n in range(120)} | {"Mumbai": 7, "A&b=c + d": 8}
    mock = wikipedia(lengths, redirects={"Bombay City": "Mumbai"})
    titles = ["Bombay_City", "Nowhere", "", "A&b=c_+_d", "Town_1|Town_2", *lengths]
    expected = [7, np.nan, np.nan, 8, np.nan, *lengths.values()]
    for _ in range(2):
        np.testing.assert_array_equal(fetch_article_lengths(titles), expected)
    assert len(mock.requests) == 3
    query, agent = mock.requests[0]
    assert query["maxlag"] == "5"
    assert agent.startswith("geoworld-bot/")
    assert "(me@example.org)" in agent


@pytest.mark.parametrize("contact", ["", "our lab", "me@example.org\r\nX-Other: 1"])
def test_no_request_is_sent_without_a_contact(wikipedia, monkeypatch, contact, tmp_path, capfd):
    monkeypatch.setenv("GEOWORLD_CONTACT", contact)
    mock = wikipedia({"Oslo": 5})
    with pytest.raises(ValueError, match="Set GEOWORLD_CONTACT"):
        fetch_article_lengths(["Oslo"])
    with pytest.raises(SystemExit, match="Set GEOWORLD_CONTACT"):
        main(["build", "--out", str(tmp_path / "book"), "--edition", "paper"])
    assert mock.requests == []
    assert "Running" not in capfd.readouterr().err


def test_backoff_respects_retry_after(wikipedia, sleep_durations):
    lag = json.dumps({"error": {"code": "maxlag", "info": "lagged"}}).encode()
    failures = [
        (429, {"Retry-After": 17}, b""),
        (200, {"Retry-After": 1}, lag),
        (200, {"Retry-After": 40}, lag),
    ]
    wikipedia({"Oslo": 5}, failures=failures)
    assert fetch_article_lengths(["Oslo"]).tolist() == [5]
    assert sleep_durations == [17, 5, 40]


def test_http_403_raises_and_the_next_run_resumes(wikipedia, sleep_durations):
    lengths = {f"Town {n}": n for n in range(100)}
    mock = wikipedia(lengths, failures=[None, (403, {}, b"")])
    with pytest.raises(OSError, match="GEOWORLD_CONTACT"):
        fetch_article_lengths(list(lengths))
    assert fetch_article_lengths(list(lengths)).tolist() == list(range(100))
    assert len(mock.requests) == 3
