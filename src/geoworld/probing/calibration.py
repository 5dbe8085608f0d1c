"""A ridge fit with a 90% radius around each prediction, by leave-one-out conformal prediction.

That calibration holds for test rows that are exchangeable with the training rows. A held-out
continent is not, and a few such groups are too few to calibrate on instead.
"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from scipy.stats import binom
from sklearn.utils import gen_batches

from geoworld.earth.sphere import to_vectors
from geoworld.probing.readouts import CHUNK_ROWS, Readout
from geoworld.probing.ridge import RidgeMap, TrainingSet

COVERAGE = 0.9
_MAX_TARGET_BYTES = 2**25  # larger targets are encoded again for each fit
_SIGNIFICANCE = 1e-4
_CALIBRATION = "the radii are calibrated on single places left out of the training set"


@dataclass(frozen=True)
class CalibratedFit:
    """The map from one layer's activations to predictions and their radii."""

    readout: Readout  #: fitted to the training rows
    ridge: RidgeMap
    level: float  #: for `Readout.compute_radii`
    training_loss: float  #: the median leave-one-out loss

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Return (rows, columns + 1): the predictions, then the radius."""
        parts = []
        for rows in gen_batches(len(features), CHUNK_ROWS):
            outputs = self.ridge.predict(features[rows])
            radii = self.readout.compute_radii(outputs, self.level)
            parts.append(np.column_stack([self.readout.decode(outputs), radii]))
        return np.vstack(parts)


class TrainingTargets:
    """The training values `y` as a readout encodes them, which every layer's fit shares."""

    def __init__(self, readout: Readout, y: np.ndarray) -> None:
        self._y, self._readout = y, readout.fit(y)
        encoded = self._readout.encode(y)
        self._encoded = encoded if encoded.nbytes <= _MAX_TARGET_BYTES else None

    def fit(self, training_set: TrainingSet) -> CalibratedFit:
        """Fit the ridge, and calibrate its radii.

        Each training row is scored by the level at which the radius of its leave-one-out
        prediction first reaches it. A new row that is exchangeable with them ranks uniformly among
        those scores, so their 90% quantile covers it about 90% of the time.
        """
        readout, y = self._readout, self._y
        encoded = readout.encode(y) if self._encoded is None else self._encoded
        ridge, left_out = training_set.fit(encoded)
        losses, levels = np.empty((2, len(y)))
        for rows in gen_batches(len(y), CHUNK_ROWS):
            losses[rows] = readout.compute_losses(y[rows], readout.decode(left_out[rows]))
            levels[rows] = readout.compute_levels(left_out[rows], losses[rows])
        level = np.sort(levels)[math.ceil(COVERAGE * (len(y) + 1)) - 1]
        return CalibratedFit(readout, ridge, float(level), float(np.median(losses)))


def explain_missing_radius(
    places: pd.DataFrame | None, folds: np.ndarray, is_covered: np.ndarray
) -> str | None:
    """Return why `folds` get no radius, or ``None`` if they do.

    `places` holds the positions, if they are the target. `is_covered` tells, for each test row,
    whether its leave-one-out radius would hold it.
    """
    if places is not None and _are_folds_clustered(places, folds):
        return f"these folds hold out whole regions, but {_CALIBRATION}"
    p_value = binom.cdf(is_covered.sum(), len(is_covered), COVERAGE)
    # Groups that are not regions, such as villages tested after cities.
    if is_covered.mean() < COVERAGE - 0.03 and p_value < 10 * _SIGNIFICANCE:
        return (
            f"{_CALIBRATION}, and these test places differ from it: only {is_covered.mean():.0%} "
            "would be covered"
        )
    return None


def _are_folds_clustered(places: pd.DataFrame, folds: np.ndarray) -> bool:
    """Tell whether a test place's nearest neighbour shares its fold far more often than chance."""
    vectors, tested = to_vectors(places["lat"], places["lon"]), np.flatnonzero(folds >= 0)
    pairs = KDTree(vectors).query(vectors[tested], k=2)[1]
    neighbours = np.where(pairs[:, 0] == tested, pairs[:, 1], pairs[:, 0])
    same_count = int((folds[neighbours] == folds[tested]).sum())
    fold_sizes = pd.Series(folds).map(pd.Series(folds).value_counts()).to_numpy()
    expected = float(np.mean((fold_sizes[tested] - 1) / (len(folds) - 1)))
    is_large = same_count / len(tested) - expected > 0.25 * (1 - expected)
    # Halved, because mutual neighbours count the same pair twice.
    return is_large and binom.sf(same_count // 2 - 1, len(tested) // 2, expected) < _SIGNIFICANCE
