"""The land that a regional map renders, against pyproj and shapely."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyproj
import pytest
import shapely
from matplotlib.colors import to_rgb

import geoworld as gw
from geoworld.earth import gazetteer
from geoworld.figures import maps, regional

EXTREMES = {
    "date_line": {"lat": [-20, -10, 66], "lon": [175, -170, 179]},
    "north_pole": {"lat": [90, 70, 70, 70], "lon": [0, -100, 20, 140]},
    "south_pole": {"lat": [-90, -66, -66, -66], "lon": [0, -60, 60, 170]},
    "hemisphere": {"lat": [65, -65, 0, 0], "lon": [20, 20, -45, 85]},
    "world": {"lat": [0, 10, 20, -30], "lon": [60, 150, -120, -50]},
    "open_ocean": {"lat": [-40, -50], "lon": [-130, -120]},
}
COUNTRIES = ["New Zealand", "Peru", "Argentina", "Ecuador", "Bolivia", "Portugal", "Spain", "Fiji"]


def assert_land_matches_reference(places):
    plt.close("all")
    figure, (ax,) = regional.create_regional_maps(places)
    figure.set_dpi(60)
    figure.canvas.draw()
    image = np.asarray(figure.canvas.buffer_rgba())[::-1, :, :3]
    x, y, _ = ax.projection.transform_points(maps.DEGREES, *places[["lon", "lat"]].to_numpy().T).T
    assert all(ax.viewLim.contains(*point) for point in zip(x, y, strict=True))
    if not ax.patches:  # too small an area for the packaged coastline
        assert ax.viewLim.height < 1e6
        return

    fractions = np.random.default_rng(0).uniform((0.02, 0.13), 0.98, (1500, 2))  # above scale bar
    pixels = ax.transAxes.transform(fractions).astype(int)
    transformer = pyproj.Transformer.from_crs(ax.projection, maps.DEGREES, always_xy=True)
    land, samples = shapely.union_all(maps.load_geometries("land")), []
    for offset in [(0, 0), (-2, -2), (-2, 2), (2, -2), (2, 2)]:
        x, y = ax.transData.inverted().transform(pixels + 0.5 + offset).T
        is_land = shapely.contains_xy(land, *transformer.transform(x, y))
        samples.append(is_land & shapely.contains_xy(ax.projection.domain, x, y))
    is_clear_of_coast = np.ptp(np.array(samples, dtype=int), axis=0) == 0
    colours = image[pixels[:, 1], pixels[:, 0]]
    is_rendered_land = np.abs(colours - 255 * np.array(to_rgb(maps.LAND))).max(axis=1) < 3
    assert (is_rendered_land == samples[0])[is_clear_of_coast].mean() > 0.98


@pytest.mark.parametrize("name", EXTREMES)
def test_land_at_antimeridian_poles_and_global_extent(name):
    assert_land_matches_reference(pd.DataFrame(EXTREMES[name], dtype=float))


@pytest.mark.parametrize("country", COUNTRIES)
def test_land_of_countries_antipodal_to_a_coast(country):
    assert_land_matches_reference(gw.load_places("towns").query("country == @country"))


@pytest.mark.slow
def test_land_of_every_country():
    for country, towns in gazetteer.load_towns().groupby("country"):
        try:
            assert_land_matches_reference(towns)
        except AssertionError as error:
            error.add_note(country)
            raise


@pytest.mark.parametrize(
    ("lat", "lon", "max_width_km"),
    [([-17, -19, -14], [178, -179, -171], 2500), ([51.5, 51.51], [0, 0.02], 5)],
)
def test_a_regional_map_tightly_contains_the_places(lat, lon, max_width_km):
    _, (ax,) = regional.create_regional_maps(pd.DataFrame({"lat": lat, "lon": lon}))
    x, y, _ = ax.projection.transform_points(maps.DEGREES, np.array(lon), np.array(lat)).T
    assert all(ax.viewLim.contains(*point) for point in zip(x, y, strict=True))
    assert ax.viewLim.width < 1000 * max_width_km
