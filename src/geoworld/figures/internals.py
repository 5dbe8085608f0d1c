"""Charts of a model's internal representations: heatmaps, embeddings and curves."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from geoworld.figures.style import MARKERS, PALETTE, assign_continent_colours


def plot_heatmap(ax: Axes, table: pd.DataFrame, label: str, **style: Any) -> Axes:
    """Draw a table with its first row at the bottom, and a colour bar."""
    style = {"cmap": "viridis", **style}
    image = ax.imshow(table, origin="lower", aspect="auto", interpolation="nearest", **style)
    for axis, labels in ((ax.xaxis, table.columns), (ax.yaxis, table.index)):
        stride = 1 if len(labels) <= 12 else math.ceil(len(labels) / 9)
        axis.set_ticks(range(0, len(labels), stride), list(map(str, labels[::stride])))
        axis.set_label_text(labels.name or "")
    ax.figure.colorbar(image, ax=ax, label=label)
    return ax


def plot_embedding(ax: Axes, xy: np.ndarray, continents: pd.Series, labels: Sequence[str]) -> Axes:
    """Scatter a two-dimensional embedding, in arbitrary units, coloured by continent."""
    ax.scatter(xy[:, 0], xy[:, 1], 4, assign_continent_colours(ax, continents).tolist(), lw=0)
    ax.set(xlabel=labels[0], ylabel=labels[1], xticks=[], yticks=[])
    return ax


def plot_curves(
    ax: Axes, series: Mapping[str, Mapping[Any, Any]], x_label: str, y_label: str = ""
) -> Axes:
    """Draw each series' values, or (value, low, high) estimates, against its keys.

    A series whose name starts with ``Random`` or ``Control`` is dashed.
    """
    for (name, points), colour, marker in zip(series.items(), PALETTE, MARKERS, strict=False):
        x, y = list(points), np.reshape(list(points.values()), (len(points), -1))
        dashes = "--" if name.startswith(("Random", "Control")) else "-"
        ax.plot(x, y[:, 0], dashes, color=colour, marker=marker, markersize=3, lw=1.2, label=name)
        if y.shape[1] == 3:
            ax.fill_between(x, y[:, 1], y[:, 2], color=colour, alpha=0.15, linewidth=0)
    ax.set(xlabel=x_label, ylabel=y_label)
    return ax


def plot_histograms(ax: Axes, samples: Mapping[str, np.ndarray], label: str, unit: str) -> Axes:
    """Outline the distribution of each sample, on common bins."""
    edges = np.histogram_bin_edges(np.concatenate(list(samples.values())), 40).tolist()
    for name, values in samples.items():
        weights = np.full(len(values), 1 / len(values))
        ax.hist(values, edges, weights=weights, histtype="step", lw=1.3, label=name)
    ax.set(xlabel=label, ylabel=f"Share of {unit}")
    return ax
