"""Maps of one value for each cell of a grid."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from geoworld.earth.land import to_image
from geoworld.figures.maps import DEGREES, add_colorbar, draw_coastline
from geoworld.figures.style import GREY, WIDTH, create_panels

#: The image is in the axes' projection, so it needs no transform.
_IMAGE_LAYOUT = {"origin": "lower", "interpolation": "nearest", "extent": (-180, 180, -90, 90)}


def plot_gallery(
    maps: Mapping[str, tuple[pd.DataFrame, Any]],
    columns: int = 2,
    answer_probabilities: Mapping[str, float] | None = None,
) -> Figure:
    """Draw each (grid, values) under the true coastline, on one standardised scale.

    The projection is equirectangular, like the grid, so mirror images and diagonals stay straight.
    `answer_probabilities` gives, by title, the mean total probability of a map's two answers.
    """
    rows = math.ceil(len(maps) / columns)
    height = rows * (WIDTH / columns / 2 + 0.26) + 0.6
    figure, axes = create_panels(rows, columns, height, subplot_kw={"projection": DEGREES})
    ax: Any
    for ax, (title, (grid, values)) in zip(axes, maps.items(), strict=False):
        scores = to_image(grid, values)
        z_scores = (scores - scores.mean()) / (scores.std() or 1)
        image = ax.imshow(z_scores, cmap="BrBG_r", vmin=-2.5, vmax=2.5, **_IMAGE_LAYOUT)
        draw_coastline(ax, "black", linewidth=0.35)
        ax.set_title(title, fontsize=9)
        if (probability := (answer_probabilities or {}).get(title)) is not None:
            label = f"p(either answer) = {probability:.2g}"
            box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.85, "pad": 1.5}
            ax.text(0.01, 0.98, label, va="top", fontsize=7.5, bbox=box, transform=ax.transAxes)
    for ax in axes[len(maps) :]:
        ax.set_visible(False)
    add_colorbar(image, axes, "Toward water or land, in standard deviations of each map", 0.5)
    return figure


def plot_jump_profile(ax: Axes, jumps: Mapping[str, pd.Series], label: str) -> Axes:
    """Draw the difference between adjacent rows or columns against its coordinate."""
    ax.axvline(0, color=GREY, linewidth=0.8, linestyle=":")
    for name, steps in jumps.items():
        ax.plot(steps.index, steps, marker="o", markersize=2, linewidth=1, label=name)
    ax.set(xlabel=label, xticks=np.linspace(-1, 1, 5) * (90 if steps.index.max() < 90 else 180))
    return ax
