"""Maps, drawn on the packaged coastlines."""

import functools
import math
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cartopy.crs as ccrs
import numpy as np
import pandas as pd
from cartopy.geodesic import Geodesic
from cartopy.io.shapereader import Reader
from cartopy.mpl.geoaxes import GeoAxes
from matplotlib.colorbar import Colorbar
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from geoworld.earth.sphere import EARTH_RADIUS_KM, clip_to_globe, to_lat_lon, to_vectors
from geoworld.figures.style import (
    BLUE,
    GREY,
    PALETTE,
    VERMILION,
    add_legend_below,
    assign_continent_colours,
    create_panels,
    set_plain_log_ticks,
)

DEGREES = ccrs.PlateCarree()
LAND, COAST = "#efefef", "#aaaaaa"
_SPHERE = Geodesic(radius=1000 * EARTH_RADIUS_KM, flattening=0)


@functools.cache
def load_geometries(name: str) -> list[Any]:
    """Return the packaged ``land`` or ``coastline``."""
    return list(Reader(Path(__file__).parent / "data" / f"ne_110m_{name}.shp").geometries())


def world_maps(
    rows: int = 1, columns: int = 1, height: float = 4, centre: float = 0
) -> tuple[Figure, list[GeoAxes]]:
    """Create a figure of equal-area world maps, centred on the longitude `centre`."""
    figure, axes = create_map_panels(ccrs.EqualEarth(centre), rows, columns, height)
    for ax in axes:
        ax.set_global()
        ax.add_geometries(load_geometries("land"), DEGREES, facecolor=LAND, lw=0, zorder=0)
        draw_coastline(ax)
    return figure, axes


def create_map_panels(
    projection: ccrs.Projection, rows: int, columns: int, height: float
) -> tuple[Figure, list[GeoAxes]]:
    """Create a figure of empty maps with grey frames."""
    figure, axes = create_panels(rows, columns, height, subplot_kw={"projection": projection})
    for ax in axes:
        ax.spines["geo"].set(edgecolor=GREY, linewidth=0.5)
    return figure, axes


def draw_coastline(ax: GeoAxes, colour: str = COAST, linewidth: float = 0.4) -> None:
    """Draw the packaged coastline."""
    coastline = load_geometries("coastline")
    ax.add_geometries(coastline, DEGREES, facecolor="none", edgecolor=colour, lw=linewidth)


def add_colorbar(artist: Any, axes: Any, label: str, shrink: float) -> Colorbar:
    """Add the colour bar of `artist` below `axes`, at `shrink` times their width."""
    layout = {"location": "bottom", "aspect": 35, "pad": 0.02, "extend": "both"}
    return artist.figure.colorbar(artist, ax=axes, label=label, shrink=shrink, **layout)


def plot_points(ax: GeoAxes, positions: pd.DataFrame, **style: Any) -> Any:
    """Scatter a table's ``lat`` and ``lon``, clipped to the globe."""
    lat, lon = clip_to_globe(positions["lat"], positions["lon"])
    size = min(14.0, max(3.0, 8000 / max(len(positions), 1)))
    style = {"s": size, "linewidths": 0, "zorder": 3, **style}
    return ax.scatter(lon, lat, transform=DEGREES, **style)


def plot_by_continent(
    ax: GeoAxes, positions: pd.DataFrame, continents: pd.Series, **style: Any
) -> GeoAxes:
    """Scatter positions, coloured by each place's true continent."""
    # In random order, so that no continent systematically hides another.
    shuffled = positions.assign(colour=assign_continent_colours(ax, continents))
    shuffled = shuffled.sample(frac=1, random_state=0)
    plot_points(ax, shuffled, c=shuffled["colour"].tolist(), alpha=0.85, **style)
    return ax


def plot_continent_maps(
    positions_by_title: Mapping[str, pd.DataFrame],
    continents: pd.Series,
    columns: int = 1,
    **style: Any,
) -> Figure:
    """Draw a world map of each table of positions, coloured by `continents`, with one legend."""
    rows = math.ceil(len(positions_by_title) / columns)
    figure, axes = world_maps(rows, columns, height=0.4 + rows * (3.4 / columns + 0.4))
    for ax, (title, positions) in zip(axes, positions_by_title.items(), strict=False):
        plot_by_continent(ax, positions, continents, **style).set_title(title)
    for ax in axes[len(positions_by_title) :]:
        ax.set_visible(False)
    add_legend_below(figure, axes[0], columns=6, columnspacing=1, handletextpad=0)
    return figure


def plot_by_error(ax: GeoAxes, places: pd.DataFrame, error_km: pd.Series) -> GeoAxes:
    """Scatter places at their true positions, coloured by their error."""
    norm = LogNorm(*error_km.clip(lower=1e-3).quantile([0.02, 0.98]))
    scatter = plot_points(ax, places, c=error_km, cmap="viridis_r", norm=norm)
    set_plain_log_ticks(add_colorbar(scatter, ax, "Error (km)", shrink=0.6).ax.xaxis)
    return ax


def plot_arcs(ax: GeoAxes, starts: pd.DataFrame, ends: pd.DataFrame, **style: Any) -> None:
    """Join each row of `starts` to the corresponding row of `ends` by a great circle."""
    start_vectors, end_vectors = (to_vectors(x["lat"], x["lon"]) for x in (starts, ends))
    for start, end in zip(*np.broadcast_arrays(start_vectors, end_vectors), strict=True):
        lat, lon = to_lat_lon(np.linspace(start, end, 60))
        ax.plot(lon, lat, transform=ccrs.Geodetic(), **{"color": GREY, "linewidth": 0.9, **style})


def mark_position(ax: GeoAxes, place: pd.Series, text: str, below: bool = False) -> GeoAxes:
    """Mark a true position with a star and a label."""
    plot_points(ax, place.to_frame().T, marker="*", s=70, color="black", zorder=5)
    ax.annotate(
        text,
        ax.projection.transform_point(place["lon"], place["lat"], DEGREES),
        (0, -7 if below else 6),
        textcoords="offset points",
        ha="center",
        va="top" if below else "bottom",
        fontsize=8,
        zorder=6,
        path_effects=[withStroke(linewidth=2.5, foreground="white")],
    )
    return ax


def zoom_to_positions(
    ax: GeoAxes, positions: pd.DataFrame, aspect: float = 2, margin_km: float = 1000
) -> GeoAxes:
    """Limit the view to the extent of `positions`, with a width of `aspect` times its height."""
    lat, lon = clip_to_globe(positions["lat"], positions["lon"])
    xy = ax.projection.transform_points(DEGREES, lon, lat)[:, :2]
    (x, y), (width, height) = (xy.max(axis=0) + xy.min(axis=0)) / 2, np.ptp(xy, axis=0)
    x_radius = max(width, height * aspect) * 0.6 + 1000 * margin_km
    y_radius = x_radius / aspect
    ax.set(xlim=(x - x_radius, x + x_radius), ylim=(y - y_radius, y + y_radius))
    return ax


def plot_misses(
    ax: GeoAxes, places: pd.DataFrame, predicted: Mapping[str, pd.DataFrame]
) -> GeoAxes:
    """Join named places to each of several predictions for them."""
    predicted = {label: table.loc[places.index] for label, table in predicted.items()}
    for (label, table), colour in zip(predicted.items(), PALETTE, strict=False):
        plot_points(ax, table, s=30, color=colour, label=label, zorder=4)
        plot_arcs(ax, places, table, color=colour)
    for _, place in places.iterrows():
        mark_position(ax, place, place["name"], below=place["lat"] < places["lat"].median())
    return zoom_to_positions(ax, pd.concat([places, *predicted.values()]))


def plot_mixture(ax: GeoAxes, referents: pd.DataFrame, predicted: pd.Series) -> GeoAxes:
    """Show a name's referents with their weights, and the prediction from the name alone."""
    for _, referent in referents.iterrows():
        mark_position(ax, referent, f"{referent['country']}\n{referent['weight']:.2f}")
    plot_arcs(ax, referents.iloc[:1], referents.iloc[1:], linestyle="--")
    point = predicted.to_frame().T
    plot_points(ax, point, s=40, color=VERMILION, label="Predicted without the country", zorder=4)
    return zoom_to_positions(ax, pd.concat([referents, point]), aspect=1.5)


def probability(ax: GeoAxes, cells: pd.DataFrame, prediction: pd.Series | None = None) -> GeoAxes:
    """Draw one name's probability map, and optionally its point prediction with its region.

    `cells` is from ``Probe.probability_map``, and `prediction` a row of ``Probe.locate``.
    """
    style: dict[str, Any] = {"color": BLUE, "alpha": 0.55}
    plot_points(ax, cells, s=900 * cells["probability"], **style)
    ax.plot([], [], "o", markersize=45**0.5, markeredgewidth=0, label="A cell with 5%", **style)
    if prediction is not None:
        lat, lon, radius_km = prediction[["lat", "lon", "radius_km"]]
        circle = _SPHERE.circle(lon, lat, 1000 * radius_km, endpoint=True)
        ax.plot(*circle.T, color=VERMILION, lw=1, transform=ccrs.Geodetic(), label="Its 90% region")
        style = {"marker": "+", "s": 50, "linewidths": 1.3, "color": VERMILION, "zorder": 6}
        plot_points(ax, prediction.to_frame().T, label="The point from the cells", **style)
    return ax


def plot_activity(ax: GeoAxes, places: pd.DataFrame, active: np.ndarray, title: str) -> GeoAxes:
    """Show the places on which a unit is most active, over all the others."""
    plot_points(ax, places[~active], s=1, color="#bbbbbb", label="Other cities")
    plot_points(ax, places[active], s=7, color=VERMILION, label="Its most active cities")
    ax.set_title(textwrap.shorten(title, 56, placeholder=" …"), fontsize=8)
    return ax


def plot_displacements(
    ax: GeoAxes, before: pd.DataFrame, after: Mapping[str, pd.DataFrame]
) -> GeoAxes:
    """Join each position `before` to the position `after` each of several interventions."""
    plot_points(ax, before, s=12, color="black", label="Unedited", zorder=5)
    for (label, table), colour, marker in zip(after.items(), PALETTE, "sD^v", strict=False):
        plot_points(ax, table, s=14, color=colour, marker=marker, label=label, zorder=4)
        plot_arcs(ax, before, table, color=colour, linewidth=0.6)
    return ax
