"""The bootstrap for values on a grid, whose neighbouring cells are not independent."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from geoworld.stats.resampling import Bootstrap, Replicates

TILE_DEGREES = 10
#: Tiles are resampled in squares of this size, because maps are correlated over several tiles.
CLUSTER_DEGREES = 30


class GridBootstrap:
    """Replicates of statistics over a grid's cells, which are paired between its maps.

    With `mirror_axis`, ``"lon"`` or ``"lat"``, a square is resampled together with its mirror.
    """

    def __init__(self, grid: pd.DataFrame, mirror_axis: str | None = None, seed: int = 0) -> None:
        axes = {x: grid[x].abs() if x == mirror_axis else grid[x] for x in ("lat", "lon")}
        corners = (pd.DataFrame(axes) // TILE_DEGREES).to_numpy()
        _, first_cells, self.tile_ids = np.unique(
            corners @ [1000, 1], return_index=True, return_inverse=True
        )
        corners = corners[first_cells]
        self._half_bands = 2 * corners[:, 0] + (corners[:, 1] >= 0)
        bootstrap = Bootstrap(corners // (CLUSTER_DEGREES // TILE_DEGREES) @ [1000, 1], seed)
        self._tail_probability = bootstrap.tail_probability
        #: (1 + replicates, tiles): each tile's multiplicity.
        self.counts = bootstrap.compute_counts()[:, bootstrap.cluster_ids]

    def compute_sum(self, values: Any) -> Replicates:
        """Return the sum over the cells."""
        sums = np.bincount(self.tile_ids, np.asarray(values, dtype=float))
        return Replicates(self.counts @ sums, self._tail_probability)

    def compute_mean(self, values: Any, weights: Any = 1.0) -> Replicates:
        """Return a weighted mean. Boolean `weights` select cells."""
        weights = np.broadcast_to(np.asarray(weights, dtype=float), self.tile_ids.shape)
        weighted = np.where(weights > 0, values, 0) * weights
        return self.compute_sum(weighted) / self.compute_sum(weights)

    def compute_auroc(
        self, y_true: Any, scores: Any, weights: Any = 1.0, within_bands: bool = False
    ) -> Replicates:
        """Return the probability that a positive cell outscores a negative one; a tie counts half.

        `within_bands` compares only cells in the same half, east or west, of the same 10° of
        latitude. Pairs are counted once for each pair of tiles, after which a replicate is a
        quadratic form and needs no sorting.
        """
        scores, y_true = np.asarray(scores, dtype=float), np.asarray(y_true, dtype=bool)
        weights = np.broadcast_to(np.asarray(weights, dtype=float), scores.shape)
        if np.isnan(scores[weights > 0]).any():
            return Replicates(np.array([np.nan]))
        positive, negative = (np.flatnonzero(mask & (weights > 0)) for mask in (y_true, ~y_true))
        positive, tile_count = positive[np.argsort(scores[positive])], self.counts.shape[1]
        below = np.zeros((len(positive) + 1, tile_count))  # positive weight below each rank
        below[np.arange(1, len(positive) + 1), self.tile_ids[positive]] = weights[positive]
        below.cumsum(axis=0, out=below)
        ranks = [np.searchsorted(scores[positive], scores[negative], s) for s in ("left", "right")]
        tiles, weights = self.tile_ids[negative], weights[negative]
        entries = np.tile(weights, 2) / 2, (np.tile(tiles, 2), np.concatenate(ranks))
        discordant = csr_array(entries, (tile_count, len(below))) @ below
        total = np.outer(np.bincount(tiles, weights, tile_count), below[-1])
        mask = self._half_bands[:, None] == self._half_bands if within_bands else 1
        sums = [np.vecdot(self.counts @ (m * mask), self.counts) for m in (discordant, total)]
        return 1 - Replicates(sums[0], self._tail_probability) / sums[1]
