"""Regular grids of the globe, with ground-truth land and water labels."""

from importlib.resources import files
from typing import Any

import numpy as np
import pandas as pd

VERSION = "GSHHG, intermediate resolution"


def land_grid(step: float = 2) -> pd.DataFrame:
    """Return the centres of a grid's cells: ``lat``, ``lon`` and ``land``, south-west first.

    The labels follow GSHHG's intermediate shoreline. Lakes are water, islands in lakes are land,
    and the Antarctic ice front encloses land.

    Parameters
    ----------
    step
        In degrees: a multiple of 0.5 that divides 180.

    Examples
    --------
    >>> int(land_grid(step=2)["land"].sum())
    5503
    """
    is_number = isinstance(step, int | float | np.number)
    if not (is_number and 0.5 <= step <= 90 and step % 0.5 == 180 % step == 0):
        raise ValueError(
            f"A step of {step!r} degrees does not divide the globe. Use a multiple of 0.5 that "
            "divides 180, such as 1, 2, 5 or 10."
        )
    with (files("geoworld.earth") / "data" / "land_mask.npz").open("rb") as file:
        quarter_degree_mask = np.load(file)["land"]
    rows, columns = (np.arange(round(2 * step), span, round(4 * step)) for span in (720, 1440))
    lat, lon = np.meshgrid(rows / 4 - 90, columns / 4 - 180, indexing="ij")
    land = quarter_degree_mask[np.ix_(rows, columns)]
    return pd.DataFrame({"lat": lat.ravel(), "lon": lon.ravel(), "land": land.ravel()})


def to_image(grid: pd.DataFrame, values: Any) -> np.ndarray:
    """Reshape one value per cell to (latitudes, longitudes); row 0 is south, column 0 west."""
    rows, columns = get_cell_indices(grid)
    values = np.asarray(values, dtype=float)
    if values.shape != (len(grid),):
        raise ValueError(f"`values` must have shape (cells,) = ({len(grid)},), got {values.shape}.")
    image = np.empty((rows.max() + 1, columns.max() + 1))
    image[rows, columns] = values
    return image


def get_cell_indices(grid: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's row and column in :func:`to_image`. The grid may be in any order."""
    lats, rows = np.unique(grid["lat"], return_inverse=True)
    lons, columns = np.unique(grid["lon"], return_inverse=True)
    is_complete = len(grid) == len(lats) * len(lons) == len(np.unique(rows * len(lons) + columns))
    if not (is_complete and np.allclose(lats, -lats[::-1]) and np.allclose(lons, -lons[::-1])):
        raise ValueError("`grid` must have every cell of a symmetric grid, as land_grid returns.")
    return rows, columns
