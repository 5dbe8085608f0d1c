"""Maps fitted to a table of places, from one town to the whole globe."""

from typing import Any

import cartopy.crs as ccrs
import numpy as np
import pandas as pd
import shapely
from cartopy.mpl.geoaxes import GeoAxes
from contourpy import contour_generator
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from scipy.ndimage import gaussian_filter

from geoworld.earth.sphere import compute_centroid, compute_distance_km
from geoworld.figures import maps
from geoworld.figures.style import BLUE, VERMILION, add_legend_below

_MAX_AZIMUTHAL_RADIUS_KM = 8000  # beyond this an azimuthal map is too distorted
_MIN_COAST_RADIUS_KM = 300  # for a smaller radius, the packaged coastline is too coarse


def create_regional_maps(
    places: pd.DataFrame, rows: int = 1, height: float = 4.5
) -> tuple[Figure, list[GeoAxes]]:
    """Create a figure of equal-area maps that are centred on `places` and fit their extent."""
    lat, lon = map(float, compute_centroid(places["lat"], places["lon"]))
    radius_km = compute_distance_km(lat, lon, places["lat"], places["lon"]).max()
    is_global = radius_km > _MAX_AZIMUTHAL_RADIUS_KM
    projection = ccrs.LambertAzimuthalEqualArea(lon, lat)
    if is_global:
        projection = ccrs.EqualEarth(_choose_central_longitude(places["lon"]))
    figure, axes = maps.create_map_panels(projection, rows, 1, height)
    for ax in axes:
        if is_global:
            ax.set_global()
        else:
            maps.zoom_to_positions(ax, places, aspect=1.7, margin_km=0.1)
            _draw_scale_bar(ax)
    if radius_km > _MIN_COAST_RADIUS_KM:
        _draw_sampled_land(axes)
    return figure, axes


def _draw_sampled_land(axes: list[GeoAxes]) -> None:
    """Draw the land on maps of one view, by looking up a grid of the view's points.

    Projecting the polygons instead fails, or inverts them, where a coast passes the
    map's antipode or edge (cartopy issue 2176).
    """
    projection, land = axes[0].projection, shapely.union_all(maps.load_geometries("land"))
    (left, bottom), (right, top) = axes[0].viewLim.get_points()
    x, y = np.meshgrid(np.linspace(left, right, 850), np.linspace(bottom, top, 500))  # pixel grid
    lon, lat, _ = np.moveaxis(maps.DEGREES.transform_points(projection, x, y), -1, 0)
    shapely.prepare([land, domain := projection.domain])
    is_land = shapely.intersects_xy(land, lon, lat) & shapely.contains_xy(domain, x, y)
    smooth = gaussian_filter(is_land.astype(float), 1)  # antialiases the coastline
    outlines: Any = contour_generator(x, y, smooth, fill_type="OuterCode").filled(0.5, 2)
    path = Path.make_compound_path(*map(Path, *outlines))
    style: dict[str, Any] = {"facecolor": maps.LAND, "edgecolor": maps.COAST, "linewidth": 0.4}
    for ax in axes:
        ax.add_artist(PathPatch(path, transform=ax.transData, zorder=0, **style))


def _choose_central_longitude(lon: pd.Series) -> float:
    """Return the central longitude that puts the map's edge farthest from any place."""
    ordered = np.sort(lon)
    widths = np.diff(ordered, append=ordered[0] + 360)
    return float((ordered[widths.argmax()] + widths.max() / 2) % 360 - 180)


def _draw_scale_bar(ax: GeoAxes) -> None:
    width_km = np.ptp(ax.get_xlim()) / 1000
    length = float(f"{width_km / 6:.1g}")
    ax.plot([0.03, 0.03 + length / width_km], [0.04] * 2, color="black", transform=ax.transAxes)
    ax.text(0.03, 0.055, f"{length:,g} km", fontsize=8, transform=ax.transAxes)


def plot_numbered_misses(ax: GeoAxes, places: pd.DataFrame, predicted: pd.DataFrame) -> GeoAxes:
    """Join places to their predictions. They are numbered, as names can be in any script."""
    predicted = predicted.loc[places.index]
    maps.plot_arcs(ax, places, predicted, color=VERMILION)
    for number, (_, place) in enumerate(places.iterrows(), start=1):
        maps.mark_position(ax, place, str(number))
    ax.plot([], [], "*", color="black", label="A worst miss, where it is")
    maps.plot_points(ax, predicted, s=24, color=VERMILION, label="Where it was put")
    return ax


def plot_prediction_maps(
    places: pd.DataFrame, predictions: pd.DataFrame, worst_index: pd.Index
) -> Figure:
    """Map `places` by error, above `predictions` with the rows of `worst_index` numbered.

    Rows whose ``error_km`` is NaN are untested: they set the extent but are not drawn.
    """
    tested = predictions.dropna(subset="error_km")
    figure, (top, bottom) = create_regional_maps(places, rows=2, height=9.4)
    maps.plot_by_error(top, places.loc[tested.index], tested["error_km"])
    top.set_title("True positions")
    maps.plot_points(bottom, tested, color=BLUE, alpha=0.6, label="Predicted positions")
    plot_numbered_misses(bottom, places.loc[worst_index], predictions).set_title("Predictions")
    add_legend_below(figure, bottom)
    return figure
