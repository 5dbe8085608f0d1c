"""Readouts: what the ridge is asked to predict, and how that becomes a value and a radius."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.cluster import KMeans
from sklearn.utils import gen_batches

from geoworld.earth.positions import parse_coordinates
from geoworld.earth.sphere import (
    MAX_DISTANCE_KM,
    compute_distance_km,
    compute_pairwise_km,
    to_lat_lon,
    to_vectors,
)

CHUNK_ROWS = 8192  #: rows at a time, because a readout's temporaries are (rows, cells)


class ColumnNames(NamedTuple):
    """The names of the columns that carry the unit of a readout's loss."""

    loss: str
    radius: str
    median_loss: str
    training_loss: str


@dataclass(frozen=True)
class Readout:
    """Degrees of latitude and longitude, as in the probing post; the base of other readouts.

    `y` is (rows, columns). The ``repr`` of a readout is part of the cache key.
    """

    names: ClassVar = ColumnNames("error_km", "radius_km", "median_km", "training_km")
    radius_per_level: ClassVar[float] = MAX_DISTANCE_KM

    def read_values(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the target columns of `table` as floats, or raise."""
        return parse_coordinates(table)

    def compute_losses(self, y_true: np.ndarray, y_predicted: np.ndarray) -> np.ndarray:
        """Return each row's loss."""
        return compute_distance_km(*y_true.T, *y_predicted.T)

    def fit(self, y: np.ndarray) -> Self:
        """Return this readout, adapted to the training values `y`."""
        return self

    def encode(self, y: np.ndarray) -> np.ndarray:
        """Return the regression's targets, (rows, targets)."""
        return y

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Turn the regression's `outputs` into values of `y`."""
        return outputs

    def compute_radii(self, outputs: np.ndarray, level: float) -> np.ndarray:
        """Return each row's radius at a calibrated `level`. By default it is equal for all."""
        return np.full(len(outputs), self.radius_per_level * level)

    def compute_levels(self, outputs: np.ndarray, radii: np.ndarray) -> np.ndarray:
        """Invert :meth:`compute_radii`."""
        return radii / self.radius_per_level


@dataclass(frozen=True)
class NumericReadout(Readout):
    """Numeric columns. The loss is the absolute error or, for several, its Euclidean norm."""

    columns: tuple[str, ...]
    names: ClassVar = ColumnNames("error", "radius", "median_error", "training_error")
    radius_per_level: ClassVar[float] = 1.0

    def read_values(self, table: pd.DataFrame) -> pd.DataFrame:
        if not self.columns or set(self.columns) & {"layer", *self.names}:
            raise ValueError(
                f"target must name one or more columns, and none of {['layer', *self.names]}, "
                f"which the results use; got {self.columns}."
            )
        values = {}
        for column in self.columns:
            if column not in table:
                raise ValueError(f"target {column!r} is not among the columns {list(table)}.")
            if table[column].dtype.kind in "mM":
                raise ValueError(f"target {column!r} holds times. Convert it to years or days.")
            values[column] = pd.to_numeric(table[column], errors="coerce").astype(float)
            if not (is_finite := np.isfinite(values[column])).all():
                raise ValueError(
                    f"target {column!r} is not a finite number in {(~is_finite).sum()} rows. "
                    f"Correct or drop these:\n{table[column][~is_finite].head().to_string()}"
                )
        return pd.DataFrame(values)

    def compute_losses(self, y_true: np.ndarray, y_predicted: np.ndarray) -> np.ndarray:
        return np.linalg.norm(y_true - y_predicted, axis=1)


@dataclass(frozen=True)
class ShuffledReadout(Readout):
    """A control: each training place is given another's coordinates."""

    seed: int = 0

    def encode(self, y: np.ndarray) -> np.ndarray:
        return np.random.default_rng(self.seed).permutation(y)


@dataclass(frozen=True)
class SphereReadout(Readout):
    """Unit vectors, which have no seam at the antimeridian."""

    def encode(self, y: np.ndarray) -> np.ndarray:
        return to_vectors(*y.T)

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        return np.column_stack(to_lat_lon(outputs))


@dataclass(frozen=True)
class CellsReadout(Readout):
    """Soft membership of cells that are laid over the training places, at whatever their scale.

    The constants were set on towns under 100,000 people, none of which the book scores.
    """

    max_cells: int = 256
    #: (cells, 3) unit vectors, once fitted.
    centres: np.ndarray = field(default_factory=lambda: np.empty((0, 3)), repr=False, compare=False)

    def fit(self, y: np.ndarray) -> Self:
        vectors = to_vectors(*y.T)
        if (distinct_count := len(np.unique(vectors.round(9), axis=0))) < 2:
            raise ValueError("The training places all lie at one position, so they have no cells.")
        count = min(self.max_cells, max(4, len(vectors) // 8), distinct_count)
        means = KMeans(count, n_init=1, random_state=0).fit(vectors).cluster_centers_
        # Rounded, because the last bits depend on the order in which threads add up.
        return replace(self, centres=to_vectors(*np.round(to_lat_lon(means), 7)))

    @cached_property
    def _pairwise_km(self) -> np.ndarray:
        return compute_pairwise_km(self.centres, self.centres)

    @cached_property
    def spacing_km(self) -> float:
        """The median distance from a cell to the next."""
        return max(float(np.median(np.sort(self._pairwise_km, axis=1)[:, 1])), 1e-3)

    def encode(self, y: np.ndarray) -> np.ndarray:
        vectors, targets = to_vectors(*y.T), np.empty((len(y), len(self.centres)))
        for rows in gen_batches(len(y), CHUNK_ROWS):
            distances = compute_pairwise_km(vectors[rows], self.centres)
            targets[rows] = softmax(-0.5 * (distances / (self.spacing_km / 2)) ** 2, axis=1)
        return targets

    def compute_probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """Turn `outputs` into a distribution over the cells, (places, cells).

        Ridge flattens its outputs and lets them go negative. Below the uniform level they are
        noise, so they are floored there; squaring undoes the flattening.
        """
        weights = np.maximum(outputs, 1 / max(len(self.centres), 64)) ** 2
        return weights / weights.sum(axis=1, keepdims=True)

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Average the cells around the highest mode. The mean of two modes would be at neither."""
        probabilities = self.compute_probabilities(outputs)
        squares = (self._pairwise_km / self.spacing_km) ** 2
        modes = (probabilities @ np.exp(-squares / 2)).argmax(axis=1)
        means = (probabilities * np.exp(-squares / 8)[modes]) @ self.centres
        return np.column_stack(to_lat_lon(means))

    def compute_radii(self, outputs: np.ndarray, level: float) -> np.ndarray:
        return _interpolate(np.full(len(outputs), level), *self._compute_knots(outputs))

    def compute_levels(self, outputs: np.ndarray, radii: np.ndarray) -> np.ndarray:
        return _interpolate(radii, *self._compute_knots(outputs)[::-1]).clip(max=1)

    def _compute_knots(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's (levels, radii). A disc's level is the probability that it holds."""
        distances = compute_pairwise_km(to_vectors(*self.decode(outputs).T), self.centres)
        order = distances.argsort(axis=1)
        masses = np.take_along_axis(self.compute_probabilities(outputs), order, axis=1)
        radii = np.hypot(np.take_along_axis(distances, order, axis=1), self.spacing_km / 2)
        # Level 1 ends just beyond the farthest cell, so regions keep to the data's extent.
        limit = radii[:, -1:] + 2 * self.spacing_km
        return (
            np.pad(masses.cumsum(axis=1) - masses / 2, ((0, 0), (1, 1)), constant_values=(0, 1)),
            np.hstack([np.zeros_like(limit), radii, limit]).clip(max=MAX_DISTANCE_KM),
        )


def _interpolate(x: np.ndarray, xp: np.ndarray, fp: np.ndarray) -> np.ndarray:
    """``np.interp`` with other knots for each row."""
    upper = (xp < x[:, None]).sum(axis=1).clip(1, xp.shape[1] - 1)
    knots = np.stack([upper - 1, upper], axis=1)
    (x0, x1), (f0, f1) = (np.take_along_axis(values, knots, axis=1).T for values in (xp, fp))
    return f0 + (f1 - f0) * (x - x0) / (x1 - x0)


READOUTS = {"latlon": Readout(), "sphere": SphereReadout(), "cells": CellsReadout()}


def find_readout(name: str | Readout) -> Readout:
    """Return the readout called `name`, or `name` itself if it is a readout."""
    if not isinstance(name, Readout) and name not in READOUTS:
        raise ValueError(f"Unknown readout {name!r}. Use {', '.join(READOUTS)}.")
    return name if isinstance(name, Readout) else READOUTS[name]
