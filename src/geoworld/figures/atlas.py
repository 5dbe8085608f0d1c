"""The interactive atlas: one HTML page that needs no server and no network."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from bokeh import models
from bokeh.document import Document
from bokeh.embed import file_html
from bokeh.layouts import column, row
from bokeh.plotting import figure
from bokeh.resources import Resources

from geoworld.earth.sphere import clip_to_globe
from geoworld.figures.maps import load_geometries
from geoworld.figures.style import CONTINENTS, GREY

#: By (template, readout), then by layer: ``lat`` and ``lon`` for each place.
Predictions = Mapping[tuple[str, str], Mapping[int, pd.DataFrame]]
_MISSING = -32768  # the int16 that encodes NaN
_TEMPLATE = (
    '{% block preamble %}<meta name="viewport" content="width=device-width, initial-scale=1">'
    "<style>body {background: white}</style>{% endblock %}"
)


def render_atlas(places: pd.DataFrame, predictions: Predictions, title: str) -> str:
    """Return the page. It opens on the last layer, of the first template and readout."""
    places = places.reset_index(drop=True)
    zeros = np.zeros(len(places), dtype=np.int16)
    cities = models.ColumnDataSource(
        {
            "label": (places["name"] + ", " + places["country"]).tolist(),
            "continent": places["continent"].tolist(),
            **{f"true_{axis}": places[axis].to_numpy(np.float32) for axis in ("lat", "lon")},
            **dict.fromkeys(["lat", "lon", "error"], zeros),
        },
        name="cities",
    )
    packed = {" ".join(key): _pack_predictions(by_layer) for key, by_layer in predictions.items()}
    selection = models.ColumnDataSource({key: [] for key in ("true_lat", "true_lon", "lat", "lon")})
    templates, readouts = (list(dict.fromkeys(names)) for names in zip(*predictions, strict=True))
    layers = [str(layer) for layer in next(iter(predictions.values()))]
    flex_layout: dict[str, Any] = {"styles": {"flex": "1 1 150px"}, "sizing_mode": "stretch_width"}
    controls = {
        "layer": models.CategoricalSlider(title="Layer", categories=layers, value=layers[-1]),
        "search": models.AutocompleteInput(
            title="Find a city",
            completions=cities.data["label"],
            case_sensitive=False,
            max_completions=8,
            restrict=False,
        ),
        "template": models.Select(title="Template", options=templates, value=templates[0]),
        "readout": models.Select(title="Readout", options=readouts, value=readouts[0]),
    }
    texts = {name: models.Div(render_as_text=True, name=name) for name in ("status", "result")}
    sources = {"cities": cities, "packed": models.ColumnDataSource(packed), "selection": selection}
    code = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")
    redraw = models.CustomJS(args=sources | controls | texts, code=code, module=True)
    for name, control in controls.items():
        control.update(name=name, min_width=140, **flex_layout)
        control.js_on_change("value", redraw)

    row_layout = {"styles": {"flex-wrap": "wrap"}, "sizing_mode": "stretch_width"}
    page = Document()
    page.add_root(
        column(
            row(*controls.values(), **row_layout),
            _create_map(cities, selection),
            row(*_create_legend(places), **row_layout),
            *texts.values(),
            sizing_mode="stretch_both",
        )
    )
    page.js_on_event("document_ready", redraw)
    return str(file_html(page, Resources("inline", log_level="warn"), title, template=_TEMPLATE))


def _pack_predictions(by_layer: Mapping[int, pd.DataFrame]) -> np.ndarray:
    degrees = np.array([clip_to_globe(table["lat"], table["lon"]) for table in by_layer.values()])
    return np.nan_to_num(np.round(100 * degrees), nan=_MISSING).astype(np.int16).ravel()


def _create_map(cities: Any, selection: Any) -> Any:
    plot = figure(
        name="map",
        tools="pan,wheel_zoom,zoom_in,zoom_out,reset",
        toolbar_location="above",
        match_aspect=True,
        sizing_mode="stretch_both",
        x_axis_label="Longitude (°)",
        y_axis_label="Latitude (°)",
    )
    plot.toolbar.logo, plot.grid.visible = None, False
    plot.xaxis.bounds, plot.yaxis.bounds = (-180, 180), (-90, 90)
    coasts = [np.array(line.coords, dtype=np.float32) for line in load_geometries("coastline")]
    xs, ys = ([coast[:, axis] for coast in coasts] for axis in (0, 1))
    outline = plot.multi_line(xs, ys, color="#bbb")
    for extent in (plot.x_range, plot.y_range):  # so that the view's range ignores the predictions
        extent.update(renderers=[outline], range_padding=0.01)
    colours = models.CategoricalColorMapper(
        factors=list(CONTINENTS), palette=list(CONTINENTS.values()), nan_color=GREY
    )
    fill = {"field": "continent", "transform": colours}
    points = plot.scatter("lon", "lat", source=cities, size=4, color=fill, line_width=0, alpha=0.75)
    plot.segment("true_lon", "true_lat", "lon", "lat", source=selection, color="black")
    plot.scatter("true_lon", "true_lat", source=selection, marker="star", size=15, color="black")
    plot.scatter("lon", "lat", source=selection, size=11, line_color="black", fill_color="white")
    tooltips = [
        ("City", "@label"),
        ("True lat, lon", "@true_lat{0.0}°, @true_lon{0.0}°"),
        ("Predicted", "@lat{0.0}°, @lon{0.0}°"),
        ("Error", "@error{0,0} km"),
    ]
    plot.add_tools(models.HoverTool(renderers=[points], tooltips=tooltips, limit=2, visible=False))
    return plot


def _create_legend(places: pd.DataFrame) -> list[Any]:
    return [
        models.Div(text=f'<span style="color: {colour}">●</span> {continent}', margin=(0, 5))
        for continent, colour in CONTINENTS.items()
        if continent in set(places["continent"])
    ]
