"""Do a model's answers draw a map? Its skill, its coasts and its artefacts."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from geoworld.earth.land import get_cell_indices, to_image
from geoworld.stats.grids import GridBootstrap
from geoworld.stats.resampling import Replicates


def compute_cell_areas(grid: pd.DataFrame) -> np.ndarray:
    """Return weights in proportion to the cells' areas."""
    return np.cos(np.radians(grid["lat"].to_numpy()))


def _stack_neighbours(image: np.ndarray) -> np.ndarray:
    """Return (4, rows, columns): wrapped at the antimeridian, and NaN past the poles."""
    padded = np.pad(image, ((1, 1), (0, 0)), constant_values=np.nan)
    return np.stack([padded[:-2], padded[2:], np.roll(image, 1, 1), np.roll(image, -1, 1)])


@dataclass(frozen=True, eq=False)
class LandMap:
    """A score for each cell of `grid`, above 0 for land. Maps of one grid and seed are paired."""

    grid: pd.DataFrame
    scores: np.ndarray
    seed: int = 0
    answer_probability: float = float("nan")  #: the mean probability that either answer comes next

    @cached_property
    def bootstrap(self) -> GridBootstrap:
        """The replicates of the grid's cells."""
        return GridBootstrap(self.grid, seed=self.seed)

    def compute_auroc(self, weights: Any = 1.0, within_bands: bool = False) -> Replicates:
        """Return the AUROC. Boolean `weights` select cells."""
        return self.bootstrap.compute_auroc(self.grid["land"], self.scores, weights, within_bands)

    @cached_property
    def skill(self) -> pd.Series:
        """The AUROC ``plain``, by ``area`` and ``within`` bands, and the ``accuracy``."""
        measures = {
            "plain": self.compute_auroc(),
            "area": self.compute_auroc(compute_cell_areas(self.grid)),
            "within": self.compute_auroc(within_bands=True),
            "accuracy": self.bootstrap.compute_mean((self.scores > 0) == self.grid["land"]),
        }
        return pd.Series(measures)

    @property
    def has_skill(self) -> bool:
        """Whether the whole interval of the AUROC within bands lies above chance."""
        return self.compute_auroc(within_bands=True).estimate.low > 0.5

    def compute_error_rates(self) -> tuple[Replicates, Replicates]:
        """Return the error rate on cells with a neighbour of the other kind, then on the rest."""
        land = to_image(self.grid, self.grid["land"])
        is_coast = (_stack_neighbours(land) == 1 - land).any(axis=0)[get_cell_indices(self.grid)]
        is_wrong, compute_mean = (self.scores > 0) != self.grid["land"], self.bootstrap.compute_mean
        return compute_mean(is_wrong, is_coast), compute_mean(is_wrong, ~is_coast)

    def compute_jumps(self, axis: str) -> pd.Series:
        """Return the mean jump along `axis` in standard deviations, by the degrees where it is."""
        image, centres = to_image(self.grid, self.scores), np.unique(self.grid[axis])
        jumps = np.abs(np.diff(image if axis == "lat" else image.T, axis=0)).mean(axis=1)
        return pd.Series(jumps / (image.std() or 1), (centres[:-1] + centres[1:]) / 2)

    def compute_seam_ratio(self, axis: str) -> float:
        """Return the jump at 0° of `axis` over the 90th percentile of the other jumps."""
        jumps = self.compute_jumps(axis)
        baseline = jumps.drop(0.0, errors="ignore").quantile(0.9)
        return float(jumps.get(0.0, np.nan) / baseline) if baseline > 0 else float("nan")

    def compute_diagonal_bias(self, shift: int = 0) -> Replicates:
        """Return the bias toward land where |longitude| is |latitude|, in standard deviations.

        The bias is a cell's score minus its neighbours' mean. `shift` moves the diagonals outward
        by whole cells. The unshifted ones are never among the neighbours, so their bias cannot
        appear, reversed, beside them.
        """
        grid, step = self.grid, np.diff(np.unique(self.grid["lon"]))[0]
        offsets = (grid["lon"].abs() - grid["lat"].abs()).to_numpy() / step
        neighbours = _stack_neighbours(to_image(grid, np.where(offsets == 0, np.nan, self.scores)))
        means = np.ma.masked_invalid(neighbours).mean(axis=0).filled(np.nan)[get_cell_indices(grid)]
        bias = (self.scores - means) / (np.std(self.scores) or 1)
        return self.bootstrap.compute_mean(bias, (offsets == shift) & ~np.isnan(bias))
