"""How like its mirror image is a map, and why?"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from geoworld.earth.land import get_cell_indices, to_image
from geoworld.stats.grids import GridBootstrap
from geoworld.stats.resampling import Estimate, Replicates


@dataclass(frozen=True)
class Symmetry:
    """A map's correlation with its mirror images, and their 95% block-bootstrap intervals."""

    east_west: float
    north_south: float
    east_west_interval: tuple[float, float]
    north_south_interval: tuple[float, float]


class Mirror:
    """The reflection of `grid` in the `axis` ``"lon"`` (east-west) or ``"lat"`` (north-south)."""

    def __init__(self, grid: pd.DataFrame, axis: str, seed: int = 0) -> None:
        self._grid, self._cells = grid, get_cell_indices(grid)
        self._bootstrap, self._axis = GridBootstrap(grid, axis, seed), int(axis == "lon")
        self._is_negative = to_image(grid, grid[axis]) < 0

    def _correlate(self, a: np.ndarray, b: np.ndarray) -> Replicates:
        """Correlate two images, less each row's mean (east-west) or column's (north-south)."""
        x, y = ((m - m.mean(axis=self._axis, keepdims=True))[self._cells] for m in (a, b))
        mean = self._bootstrap.compute_mean
        # What is left of a map that is constant along the mirror is rounding, not a pattern.
        x_variance, y_variance = (
            np.maximum(mean(v * v) - mean(v) ** 2 - 1e-20 * np.mean(m * m), 0)
            for v, m in ((x, a), (y, b))
        )
        return (mean(x * y) - mean(x) * mean(y)) / np.sqrt(x_variance * y_variance)

    def compute_symmetry(self, scores: Any) -> Replicates:
        """Return the correlation of `scores` with their mirror image."""
        image = to_image(self._grid, scores)
        return self._correlate(image, np.flip(image, self._axis))

    def compute_diagnostic(self, scores: Any, english: Any) -> Replicates:
        """Return the post's diagnostic: above 0 for ignoring the side, below for misreading it.

        It is the correlation of `scores` with the mean of the two sides of `english`, drawn on
        both, minus their correlation with the east of `english`, drawn on both.
        """
        image, reference = to_image(self._grid, scores), to_image(self._grid, english)
        flipped = np.flip(reference, self._axis)
        misread = np.where(self._is_negative, flipped, reference)
        return self._correlate(image, (reference + flipped) / 2) - self._correlate(image, misread)

    def compute_side_weight(self, scores: Any, english: Any) -> Replicates:
        """Return how far the west of `scores` is the west of `english`, and not its east.

        The west (or south) is regressed on both, the east mirrored onto it. The west's proportion
        of the two coefficients is 1 for a model that reads the hemisphere, ½ for one that ignores
        it, and 0 for one that misreads it. It is NaN where the two explain nothing.
        """
        image, reference = to_image(self._grid, scores), to_image(self._grid, english)

        def centre_west(m: np.ndarray) -> np.ndarray:
            means = np.mean(m, axis=self._axis, keepdims=True, where=self._is_negative)
            return np.where(self._is_negative, m - means, 0)[self._cells]

        y, a, b = map(centre_west, (image, reference, np.flip(reference, self._axis)))
        total = self._bootstrap.compute_sum
        # Cramer's rule; the determinant cancels in the proportion.
        same_side = total(a * y) * total(b * b) - total(b * y) * total(a * b)
        other_side = total(b * y) * total(a * a) - total(a * y) * total(a * b)
        return same_side / (same_side + other_side)


def classify_side_weight(weight: Estimate) -> str:
    """Name the behaviour whose value is within 0.25 of the whole interval of `weight`."""
    values = {"reads both": 1, "ignores": 0.5, "misreads": 0}
    names = (k for k, v in values.items() if v - 0.25 < weight.low and weight.high < v + 0.25)
    return next(names, "undecided")


def mirror_symmetry(grid: pd.DataFrame, scores: Any) -> Symmetry:
    """Measure a map's symmetry as the land-water post does; 1 is a perfect mirror.

    East-west, each latitude row's mean is taken away first; north-south, each column's.

    Examples
    --------
    >>> from geoworld import land_grid
    >>> grid = land_grid(step=2)
    >>> symmetry = mirror_symmetry(grid, grid["land"])
    >>> round(symmetry.east_west, 3), round(symmetry.north_south, 3)
    (0.011, -0.307)
    """
    east, north = (Mirror(grid, axis).compute_symmetry(scores).estimate for axis in ("lon", "lat"))
    return Symmetry(east.value, north.value, east[1:], north[1:])
