"""The atlas and the built book, in headless Chromium."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from geoworld.earth import compute_distance_km
from geoworld.figures.atlas import render_atlas

ROOT = Path(__file__).parents[2]
MARKUP = "<img src=x onerror=alert(1)></script>"
MODEL = "Bokeh.documents[0].get_model_by_name"


def test_the_committed_atlas_is_small():
    assert (ROOT / "book" / "results" / "15_scoreboard.html").stat().st_size < 5e6


@pytest.fixture
def page():
    """A page with the network blocked. ``failures`` lists its errors, dialogs and requests."""
    executable = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
    with sync_playwright() as playwright:
        if not Path(executable or playwright.chromium.executable_path).exists():
            pytest.skip("needs Chromium: install it, or run `playwright install chromium`")
        page = playwright.chromium.launch(executable_path=executable).new_page()
        page.failures = failures = []
        page.route("http*://**", lambda route: (failures.append(route.request.url), route.abort()))
        page.on("requestfailed", lambda request: failures.append(request.url))
        page.on("pageerror", lambda error: failures.append(error))
        page.on("dialog", lambda dialog: (failures.append(dialog.message), dialog.dismiss()))
        yield page


@pytest.mark.slow
def test_controls_select_among_synthetic_predictions(tmp_path, cities, page):
    places = cities.drop_duplicates("name").head(40).reset_index(drop=True)
    places.loc[0, ["name", "lat", "lon"]] = MARKUP, -50.0, -120.0
    shifts = {("a {name}", "cells"): 1, ("a {name}", "latlon"): 2, ("b {name}", "cells"): 3}
    shifts[("b {name}", "latlon")] = 4
    predictions = {
        key: {layer: places[["lat", "lon"]] + np.array([shift, 8 - layer]) for layer in (0, 4, 8)}
        for key, shift in shifts.items()
    }
    (tmp_path / "atlas.html").write_text(render_atlas(places, predictions, "T"), encoding="utf-8")
    page.goto((tmp_path / "atlas.html").as_uri())

    def assert_displayed(key, layer):
        predicted = predictions[key][layer]
        expected = compute_distance_km(
            places["lat"], places["lon"], predicted["lat"], predicted["lon"]
        )
        difference = f"{MODEL}('cities').data.error[0] - {expected[0]}"
        page.wait_for_function(f"window.Bokeh?.documents[0] && Math.abs({difference}) < 0.5")
        actual = page.evaluate(f"Array.from({MODEL}('cities').data.error)")
        np.testing.assert_allclose(actual, expected, atol=1)
        expect(page.get_by_text(f"Median error: {np.median(actual):,.0f} km")).to_be_visible()

    assert_displayed(("a {name}", "cells"), 8)
    page.get_by_role("slider").press("ArrowLeft")
    assert_displayed(("a {name}", "cells"), 4)
    page.locator("select").nth(0).select_option("b {name}")
    assert_displayed(("b {name}", "cells"), 4)
    page.locator("select").nth(1).select_option("latlon")
    assert_displayed(("b {name}", "latlon"), 4)

    search = page.locator("input[type=text]")
    for query, expected in {"tokyo": "Tokyo, Japan (star) is at 35.7° N", MARKUP: MARKUP}.items():
        search.clear()
        search.press_sequentially(query)
        search.press("Enter")
        search.blur()
        expect(page.get_by_text(expected).last).to_be_visible()
    x, y = page.evaluate(
        f"""() => {{
            const view = Bokeh.index.find_one({MODEL}('map')), box = view.el.getBoundingClientRect()
            const {{x_scale, y_scale}} = view.frame
            return [box.x + x_scale.compute(-116), box.y + y_scale.compute(-46)]
        }}"""
    )
    page.mouse.move(x, y, steps=3)
    for text in ("−50.0°, −120.0°", "−46.0°, −116.0°"):
        expect(page.get_by_text(text).or_(page.get_by_text(text.replace("−", "-")))).to_be_visible()
    assert page.failures == []


@pytest.mark.slow
def test_book_pages_load_offline_and_fit_a_narrow_viewport(tmp_path, page):
    command = [Path(sys.executable).with_name("jupyter-book"), "build", ROOT, "--quiet"]
    subprocess.run([*command, "--path-output", tmp_path], check=True)
    html = tmp_path / "_build" / "html"
    pages = [*html.glob("notebooks/*.html"), *html.glob("book/**/*.html")]
    assert len(pages) > 20
    page.set_viewport_size({"width": 390, "height": 800})
    for path in pages:
        page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 391, path.name
        assert page.locator(".stderr, .traceback, .output.text_plain").count() == 0, path.name
    page.goto((html / "notebooks" / "02_world_scale.html").as_uri())
    for theme in ("light", "dark"):
        page.evaluate(f"document.documentElement.dataset.theme = '{theme}'")
        colour = "e => [getComputedStyle(e).color, getComputedStyle(e).backgroundColor]"
        text, background = page.locator(".claim").first.evaluate(colour)
        assert abs(int(text[4:].split(",")[0]) - int(background[4:].split(",")[0])) > 120, theme
    page.goto((html / "book" / "atlas.html").as_uri())
    expect(page.frame_locator(".atlas").get_by_text("Median error")).to_be_visible()
    assert page.failures == []
