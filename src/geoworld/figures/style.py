"""The book's figure style, with the colour-blind-safe palette of Okabe and Ito."""

from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

BLUE, ORANGE, GREEN, VERMILION = "#0072B2", "#E69F00", "#009E73", "#D55E00"
PURPLE, SKY, BLACK, GREY = "#CC79A7", "#56B4E9", "#000000", "#777777"
PALETTE = [BLUE, ORANGE, GREEN, VERMILION, PURPLE, SKY, BLACK]
CONTINENTS = {
    "Africa": ORANGE,
    "Asia": SKY,
    "Europe": VERMILION,
    "North America": BLUE,
    "Oceania": BLACK,
    "South America": GREEN,
}
MARKERS = "osD^vPX"
WIDTH = 7.5  # inches: the page's text column
_RC_PARAMS = {
    **dict.fromkeys(["font.size", "axes.labelsize", "axes.titlesize"], 10),
    **dict.fromkeys(["xtick.labelsize", "ytick.labelsize", "legend.fontsize"], 9),
    **dict.fromkeys(["axes.spines.top", "axes.spines.right", "legend.frameon"], False),
    "axes.linewidth": 0.8,
    "axes.titlelocation": "left",
    "text.parse_math": False,  # a name with dollar signs is not parsed as TeX
}


def create_panels(
    rows: int = 1, columns: int = 1, height: float = 3.2, **options: Any
) -> tuple[Figure, list[Axes]]:
    """Apply the style and create a page-wide figure; return it and its axes in row-major order."""
    sns.set_theme(style="ticks", palette=PALETTE, font="DejaVu Sans", rc=_RC_PARAMS)
    figure = plt.figure(figsize=(WIDTH, height), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False, **options).flat)


def set_plain_log_ticks(axis: Axis, subs: tuple[float, ...] = (1, 2, 5)) -> None:
    """Label a logarithmic axis in decimal notation."""
    axis.set_major_locator(LogLocator(subs=subs))
    axis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    axis.set_minor_formatter(NullFormatter())


def set_log_scale(ax: Axes, axis_name: str) -> Axes:
    """Make the x or y axis logarithmic, if the data are positive and span a ratio above 4."""
    low, high = getattr(ax.dataLim, f"interval{axis_name}")
    if high > 4 * low > 0:
        ax.set(**{f"{axis_name}scale": "log"})
        set_plain_log_ticks(getattr(ax, f"{axis_name}axis"), (1,) if high > 60 * low else (1, 2, 5))
    return ax


def add_legend_below(figure: Figure, ax: Axes, columns: int = 3, **options: Any) -> None:
    """Add the legend of `ax` below the whole figure."""
    handles, labels = ax.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, **options)


def assign_continent_colours(ax: Axes, continents: pd.Series) -> pd.Series:
    """Return the colour of each of `continents`, and add every continent to the legend of `ax`."""
    for continent, colour in CONTINENTS.items():
        ax.plot([], [], "o", color=colour, markersize=5, label=continent)
    return continents.map(CONTINENTS).fillna(GREY)
