"""The data, titles and legends of the functions that return a whole figure."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import PathCollection
from matplotlib.colors import to_hex

from geoworld.figures import charts, maps, regional, style

PLACES = pd.DataFrame(
    {
        "lat": [48.0, 35.0, 30.0, 60.0],
        "lon": [2.0, 51.0, 31.0, 10.0],
        "continent": ["Europe", "Asia", "Africa", "Europe"],
    },
    index=[7, 3, 9, 5],
)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def list_scatters(ax):
    return [artist for artist in ax.collections if isinstance(artist, PathCollection)]


def list_legend_labels(figure):
    (legend,) = figure.legends
    return [text.get_text() for text in legend.get_texts()]


@pytest.mark.parametrize(
    ("titles", "columns", "height"),
    [([""], 1, 4.2), ("ab", 1, 8), ("abcd", 2, 4.6), ("abc", 2, 4.6)],
)
def test_continent_maps_draw_each_table_in_continent_colours(titles, columns, height):
    tables = {title: PLACES[["lat", "lon"]] + offset for offset, title in enumerate(titles)}
    figure = maps.plot_continent_maps(tables, PLACES["continent"], columns, s=6)
    assert figure.get_figheight() == pytest.approx(height)
    assert list_legend_labels(figure) == list(style.CONTINENTS)
    axes = [ax for ax in figure.axes if ax.get_visible()]
    colours = PLACES["continent"].map(style.CONTINENTS).str.lower()
    for ax, (title, table) in zip(axes, tables.items(), strict=True):
        (scatter,) = list_scatters(ax)
        actual = zip(*scatter.get_offsets().T, map(to_hex, scatter.get_facecolors()), strict=True)
        assert set(actual) == set(zip(table["lon"], table["lat"], colours, strict=True))
        assert (ax.get_title("left"), scatter.get_sizes().tolist()) == (title, [6])


def test_layer_profiles_draw_three_scores_with_baselines_on_the_error():
    columns = {"r2_lat": [0.1, 0.8], "r2_lon": [-0.3, 0.6], "median_km": [4000, 900]}
    scores = pd.DataFrame({"layer": [0, 1], **columns})
    figure = charts.plot_layer_profiles({"{name}": scores}, {"Centroid": 5000})
    assert [[list(line.get_ydata()) for line in ax.lines] for ax in figure.axes] == [
        [columns["r2_lat"]],
        [columns["r2_lon"]],
        [columns["median_km"], [5000, 5000]],
    ]
    assert figure.axes[0].get_ylim() == figure.axes[1].get_ylim() == pytest.approx((-0.32, 1))
    assert list_legend_labels(figure) == ["{name}", "Centroid"]


def test_prediction_maps_include_untested_rows_only_in_the_extent():
    predictions = (PLACES[["lat", "lon"]] + 1).assign(error_km=[100, np.nan, 300, 200])
    top, bottom, _ = regional.plot_prediction_maps(PLACES, predictions, pd.Index([9, 5])).axes
    (true_points,), (predicted_points, *_, worst_points) = map(list_scatters, (top, bottom))
    assert true_points.get_offsets().tolist() == [[2, 48], [31, 30], [10, 60]]
    assert true_points.get_array().tolist() == [100, 300, 200]
    assert predicted_points.get_offsets().tolist() == [[3, 49], [32, 31], [11, 61]]
    assert worst_points.get_offsets().tolist() == [[32, 31], [11, 61]]
    annotations = {text.get_text(): text.xy for text in bottom.texts if hasattr(text, "xy")}
    assert annotations == {
        "1": bottom.projection.transform_point(31, 30, maps.DEGREES),
        "2": bottom.projection.transform_point(10, 60, maps.DEGREES),
    }
    assert top.viewLim.contains(*top.projection.transform_point(51, 35, maps.DEGREES))
