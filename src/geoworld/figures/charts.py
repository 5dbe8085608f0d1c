"""Charts. A function that takes an axes returns it; the others create a figure."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from geoworld.earth.sphere import compute_centroid, compute_offsets_km
from geoworld.figures import style
from geoworld.figures.style import BLUE, GREY, MARKERS, PALETTE, set_log_scale

_LABELS = {
    "r2_lat": "R² of latitude",
    "r2_lon": "R² of longitude",
    "median_km": "Median error (km)",
}
_DASHES = ["--", ":", "-."]
_LEFT_LABEL: dict[str, Any] = {"textcoords": "offset points", "ha": "right"}


def plot_layer_profile(
    ax: Axes,
    scores: Mapping[str, pd.DataFrame],
    column: str = "median_km",
    baselines: Mapping[str, float] | None = None,
) -> Axes:
    """Draw one score against the layer, a line for each table, with baselines in grey."""
    for (label, table), marker in zip(scores.items(), MARKERS, strict=False):
        ax.plot(table["layer"], table[column], marker=marker, markersize=2.5, lw=1.2, label=label)
    _draw_baselines(ax, baselines or {})
    ax.set(xlabel="Layer", ylabel=_LABELS.get(column, column))
    ax.xaxis.set_major_locator(MaxNLocator(nbins=5, integer=True, steps=[1, 2, 4, 5, 8, 10]))
    return set_log_scale(ax, "y") if column == "median_km" else ax


def plot_layer_profiles(
    scores: Mapping[str, pd.DataFrame], baselines: Mapping[str, float]
) -> Figure:
    """Draw both R² scores and the median error against the layer; `baselines` are errors in km."""
    figure, (lat_ax, lon_ax, error_ax) = style.create_panels(columns=3, height=3.4)
    plot_layer_profile(lat_ax, scores, "r2_lat")
    plot_layer_profile(lon_ax, scores, "r2_lon").sharey(lat_ax)
    lat_ax.set_ylim(min(0, lat_ax.dataLim.y0, lon_ax.dataLim.y0) - 0.02, 1)
    plot_layer_profile(error_ax, scores, "median_km", baselines)
    style.add_legend_below(figure, error_ax, columns=2)
    return figure


def plot_intervals(
    ax: Axes,
    series: Mapping[str, Mapping[str, tuple[float, float, float]]],
    label: str,
    reference: float | None = None,
    log: bool = True,
) -> Axes:
    """Draw a forest plot: a row for each key, and in it a point and interval for each series."""
    rows = list(dict.fromkeys(row for estimates in series.values() for row in estimates))
    has_shared_rows = sum(map(len, series.values())) > len(rows)
    step = min(0.25, 0.75 / len(series)) if has_shared_rows else 0
    for index, (name, estimates) in enumerate(series.items()):
        offset = step * (index - (len(series) - 1) / 2)
        y = [rows.index(row) + offset for row in estimates]
        value, low, high = np.reshape(list(estimates.values()), (-1, 3)).T
        ax.hlines(y, low, high, color=PALETTE[index], linewidth=1.4)
        ax.plot(value, y, MARKERS[index], color=PALETTE[index], markersize=4, label=name)
    if reference is not None:
        ax.axvline(reference, color=GREY, linewidth=0.8, zorder=0)
    ax.set_yticks(range(len(rows)), rows)
    ax.set(xlabel=label, ylim=(len(rows) - 0.5, -0.5))
    for row in range(0, len(rows), 2):
        ax.axhspan(row - 0.5, row + 0.5, color="#f3f3f3", linewidth=0, zorder=-1)
    ax.tick_params(axis="y", length=0)
    return set_log_scale(ax, "x") if log else ax


def plot_trend(ax: Axes, bins: pd.DataFrame, label: str, log: bool = False) -> Axes:
    """Draw binned median errors, with their intervals, against the binned value."""
    value, low, high = np.reshape(bins["median"].tolist(), (-1, 3)).T
    ax.vlines(bins["x"], low, high, color=BLUE, linewidth=1.2)
    ax.plot(bins["x"], value, "o-", color=BLUE, markersize=3.5, linewidth=0.8)
    ax.set(xlabel=label)
    return set_log_scale(ax, "x") if log else ax


def plot_local_positions(ax: Axes, positions: pd.DataFrame, places: pd.DataFrame) -> Axes:
    """Draw positions in km from the places' centroid, coloured by each place's true quadrant."""
    origin = compute_centroid(places["lat"], places["lon"])
    true_north, true_east = compute_offsets_km(places["lat"], places["lon"], *origin)
    north, east = compute_offsets_km(positions["lat"], positions["lon"], *origin)
    quadrant = 2 * (true_north < 0) + (true_east >= 0)
    for index, name in enumerate(["North-west", "North-east", "South-west", "South-east"]):
        x, y = east[quadrant == index], north[quadrant == index]
        ax.scatter(x, y, 12, PALETTE[index], marker=MARKERS[index], lw=0, label=name)
    ax.set(xlabel="East of the centroid (km)", aspect="equal")
    return ax


def plot_country_errors(ax: Axes, countries: pd.DataFrame) -> Axes:
    """Draw each country's two median errors against its area, named if the probe's is lower."""
    area, probe, lookup = (countries[key] for key in ("area_km2", "probe_km", "lookup_km"))
    ax.vlines(area, probe, lookup, color="#cccccc", linewidth=0.8, zorder=0)
    ax.plot(area, probe, "o", markersize=4, label="Probe")
    ax.plot(area, lookup, "s", markersize=4, label="Centroid of the country's other cities")
    for name in countries.index[probe < lookup]:
        ax.annotate(name, (area[name], probe[name]), (-5, 0), va="center", size=8, **_LEFT_LABEL)
    ax.set(xlabel="Area of the country (km²)", ylabel=_LABELS["median_km"])
    return set_log_scale(set_log_scale(ax, "x"), "y")


def plot_strips(ax: Axes, table: pd.DataFrame, label: str) -> Axes:
    """Draw each column of proportions as a row of dots, with a bar at its median."""
    jitter = np.random.default_rng(0).uniform(-0.22, 0.22, len(table))
    for row, column in enumerate(table):
        ax.scatter(table[column], row + jitter, 12, PALETTE[row], linewidths=0, alpha=0.8)
        ax.vlines(table[column].median(), row - 0.35, row + 0.35, color="black", linewidth=1.5)
    ax.set_yticks(range(table.shape[1]), table.columns)
    ax.set(xlabel=label, ylim=(table.shape[1] - 0.5, -0.5))
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return ax


def plot_proportions(ax: Axes, x: pd.Series, y: pd.Series, x_label: str, y_label: str = "") -> Axes:
    """Scatter one proportion against another, with the line on which they are equal."""
    ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, linestyle="--")
    ax.scatter(x, y, 14, BLUE, linewidths=0, clip_on=False)
    ax.set(xlabel=x_label, ylabel=y_label, xlim=(0, 1), ylim=(0, 1))
    return ax


def plot_learning_curve(
    ax: Axes,
    errors: Mapping[int, tuple[float, float, float]],
    label: str,
    levels: Mapping[str, float],
) -> Axes:
    """Draw median errors against a count, with reference levels in grey."""
    bins = pd.DataFrame({"x": list(errors), "median": list(errors.values())})
    plot_trend(ax, bins, label, log=True)
    return _draw_baselines(ax, levels)


def plot_scaling(
    ax: Axes, sizes: pd.Series, errors: pd.DataFrame, published: Mapping[str, tuple[float, float]]
) -> Axes:
    """Draw each column of estimates against the models' sizes, with `published` errors as stars."""
    millions = np.array([size[0] for size in sizes]) / 1e6
    if np.isnan(millions).all():
        ax.text(0.5, 0.5, "These runs have no size: chapter 2 records it.", ha="center")
        ax.set_axis_off()
        return ax
    for (label, column), colour, marker in zip(errors.items(), PALETTE, MARKERS, strict=False):
        value, low, high = np.array(column.tolist()).T
        ax.vlines(millions, low, high, color=colour, linewidth=1.2)
        ax.plot(millions, value, marker, color=colour, markersize=4.5, label=label)
    for label, (size, error) in published.items():
        ax.plot(size / 1e6, error, "*", color="black", markersize=11, fillstyle="none", label=label)
    median_size = np.nanmedian(millions)  # so that a single model has a non-empty x range
    ax.update_datalim([(median_size / 1.2, 1), (median_size * 1.2, 1)], updatey=False)
    names = pd.Series(errors.index, millions).groupby(level=0).agg(lambda n: ", ".join(n.unique()))
    name_style = {"xycoords": ax.get_xaxis_transform(), "rotation": 90, "size": 7, **_LEFT_LABEL}
    for size, name in names.items():
        ax.axvline(size, color="#dddddd", linewidth=0.8, zorder=0)
        ax.annotate(name, (size, 0.02), (-3, 0), **name_style)
    ax.set(xlabel="Parameters (millions)", ylabel=_LABELS["median_km"], xscale="log", yscale="log")
    ax.margins(x=0.08)
    ax.set_ylim(bottom=ax.get_ylim()[0] / 2.5)  # margin for the model names
    for axis in (ax.xaxis, ax.yaxis):
        style.set_plain_log_ticks(axis)
    return ax


def _draw_baselines(ax: Axes, levels: Mapping[str, float]) -> Axes:
    for (label, level), dashes in zip(levels.items(), _DASHES, strict=False):
        ax.axhline(level, color=GREY, linestyle=dashes, linewidth=1, label=label)
    return ax
