"""Chapters under the parameters that the smoke edition leaves alone."""

import html
import re
from pathlib import Path
from urllib.parse import quote

import nbformat
import numpy as np
import pandas as pd
import pytest
from mock_web import MockWikipedia, make_names_dump, make_place_row, make_zip
from tiny import save_model

from geoworld.earth.sphere import compute_distance_km
from geoworld.publish.cli import main
from geoworld.publish.notebooks import execute_chapter
from geoworld.publish.results import read_results

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"


@pytest.fixture
def run_chapter(tmp_path, llama):
    def read_claims(chapter, **parameters):
        parameters = {"edition": "smoke", "model": str(llama), **parameters}
        execute_chapter(NOTEBOOKS / f"{chapter}.py", tmp_path, parameters, tmp_path)
        cells = nbformat.read(tmp_path / f"{chapter}.ipynb", as_version=4).cells
        assert [o.text for c in cells for o in c.get("outputs", []) if "text" in o] == []
        return read_results(tmp_path / f"{chapter}.json")["claims"]

    return read_claims


def test_a_city_with_too_few_places_leaves_its_claims_undecided(run_chapter, serve, monkeypatch):
    dump = make_zip("GB", [make_place_row(2643743, "London", 51.5, -0.1)])
    monkeypatch.setenv("GEOWORLD_GEONAMES_URL", serve(lambda _: (200, {}, dump)))
    claims = run_chapter("03_city_scale", dump="download")
    assert claims["inside_city"]["verdict"] == "undecided"
    assert claims["inside_city"]["reason"] == "fewer than 30 places"
    assert claims["within_east"]["figure"]["value"] is not None


@pytest.mark.parametrize(
    ("chapter", "keys"),
    [
        ("04_error_structure", ["article_length", "name_languages", "no_article"]),
        pytest.param("05_name_ambiguity", ["africa_wikipedia"], marks=pytest.mark.slow),
    ],
)
def test_the_wikipedia_claims_are_measured_when_it_is_on(
    run_chapter, serve, monkeypatch, cities, chapter, keys
):
    linked_cities = list(cities.head(400).itertuples())
    rows = [
        (c.geonameid, "link", f"https://en.wikipedia.org/wiki/{quote(c.name)}")
        for c in linked_cities
    ]
    dump = make_names_dump(rows + [(c.geonameid, "fr", c.name) for c in linked_cities[::2]])
    monkeypatch.setenv("GEOWORLD_GEONAMES_URL", serve(lambda _: (200, {}, dump)))
    monkeypatch.setenv(
        "GEOWORLD_WIKIPEDIA_URL",
        serve(MockWikipedia({c.name: c.population for c in linked_cities})),
    )
    claims = run_chapter(chapter, wikipedia=True)
    for key in keys:
        assert claims[key]["figure"]["low"] < claims[key]["figure"]["high"]


def test_your_places_keeps_markup_and_formulas_as_text(tmp_path, llama, cities):
    markup_names = ["=1+1", "<script>alert(1)</script>", "**{doc}`x`** | $y$", "東京 {name}"]
    places = cities.drop_duplicates("name").head(44)[["name", "country", "lat", "lon"]]
    places = places.assign(
        name=[*places["name"][:40], *markup_names], Split=["train"] * 40 + ["TEST"] * 4
    ).rename(columns={"country": "Country", "lat": "Nord"})
    places.to_csv(tmp_path / "my places.csv", sep=";", decimal=",")
    command = ["build", "--out", str(tmp_path / "out"), "--model", str(llama), "--strict"]
    options = [
        "-p",
        "places",
        str(tmp_path / "my places.csv"),
        "-p",
        "template",
        "{Country}: {name}",
    ]
    main([*command, "--chapter", "14_your_places", *options, "-p", "columns", "lat=Nord"])

    html_directory = tmp_path / "out" / "_build" / "html"
    page = (html_directory / "notebooks" / "14_your_places.html").read_text(encoding="utf-8")
    cells = [html.unescape(cell) for cell in re.findall(r"<td[^>]*><p>([^<]*)</p>", page)]
    assert {*markup_names, "Centroid by country"} <= set(cells)
    assert str(tmp_path) not in page
    table = pd.read_csv(next(html_directory.glob("_downloads/*/14_your_places.csv")))
    assert table["name"].tolist() == ["'=1+1", *markup_names[1:]]
    distances_km = compute_distance_km(
        table["lat"], table["lon"], table["predicted_lat"], table["predicted_lon"]
    )
    np.testing.assert_allclose(table["predicted_error_km"], distances_km, atol=0.01)


@pytest.mark.slow
def test_superposition_on_a_mixture_of_experts_leaves_neurons_undecided(run_chapter, tmp_path):
    claims = run_chapter("12_superposition", model=str(save_model(tmp_path / "experts", "mixtral")))
    assert claims["polysemantic"]["reason"] == "this block has no single layer of neurons"
    assert claims["sae_fits"]["verdict"] != "undecided"
