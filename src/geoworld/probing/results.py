"""A sweep's out-of-fold results."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from geoworld.earth.names import make_name_key
from geoworld.earth.positions import parse_coordinates
from geoworld.probing.calibration import explain_missing_radius
from geoworld.probing.readouts import NumericReadout, Readout
from geoworld.probing.selection import select_best
from geoworld.progress import print_note
from geoworld.stats.spatial import assign_spatial_clusters


def compute_r2(y_true: np.ndarray, y_predicted: np.ndarray) -> float:
    """Return the proportion of variance explained; NaN where `y_true` does not vary."""
    if len(y_true) == 0 or np.ptp(y_true) == 0:
        return float("nan")
    return float(1 - np.mean((y_true - y_predicted) ** 2) / np.var(y_true))


@dataclass(frozen=True, eq=False)
class Sweep:
    """Out-of-fold results. Tables keep the places' index; training-only places hold NaN.

    For a numeric target, the columns ``lat`` and ``lon`` are the target's, and ``error_km``,
    ``radius_km``, ``median_km`` and ``training_km`` are ``error``, ``radius``, ``median_error`` and
    ``training_error``.
    """

    places: pd.DataFrame = field(repr=False)  #: the rows that were probed, with all their columns
    readout: Readout
    folds: np.ndarray = field(repr=False)
    #: By layer, (rows, columns + 1): the predictions, then their leave-one-out radii.
    outputs: dict[int, np.ndarray] = field(repr=False)
    #: By ``layer`` and ``fold``: the ``alpha`` selected, and ``training_km``, the median
    #: leave-one-out error inside the training set.
    fits: pd.DataFrame = field(repr=False)

    @classmethod
    def from_positions(cls, places: pd.DataFrame, folds: np.ndarray, positions: np.ndarray) -> Self:
        """Make a sweep of one layer, with no radii, from a baseline's (rows, 2) `positions`."""
        outputs = np.column_stack([positions, np.full(len(places), np.nan)])
        fits = pd.DataFrame({"layer": 0, "fold": np.unique(folds[folds >= 0]), "training_km": 0.0})
        return cls(places, Readout(), folds, {0: outputs}, fits)

    @cached_property
    def y_true(self) -> pd.DataFrame:
        """The target's true values."""
        return self.readout.read_values(self.places)

    def _tabulate_outputs(self, outputs: np.ndarray) -> pd.DataFrame:
        table = pd.DataFrame(outputs[:, :-1], self.y_true.index, self.y_true.columns)
        losses = self.readout.compute_losses(self.y_true.to_numpy(), outputs[:, :-1])
        return table.assign(**{self.readout.names.loss: losses})

    @cached_property
    def predictions(self) -> dict[int, pd.DataFrame]:
        """By layer: ``lat``, ``lon`` and ``error_km``."""
        return {layer: self._tabulate_outputs(values) for layer, values in self.outputs.items()}

    @cached_property
    def scores(self) -> pd.DataFrame:
        """``layer``, ``r2_lat``, ``r2_lon`` and ``median_km``, pooled over the tested places."""
        names, is_tested, rows = self.readout.names, self.folds >= 0, []
        for layer, predicted in self.predictions.items():
            r2 = {
                f"r2_{column}": compute_r2(
                    *(t.to_numpy()[is_tested] for t in (y, predicted[column]))
                )
                for column, y in self.y_true.items()
            }
            rows.append({"layer": layer, **r2, names.median_loss: predicted[names.loss].median()})
        return pd.DataFrame(rows)

    @cached_property
    def chosen(self) -> pd.DataFrame:
        """Each fold's row of ``fits`` with the least ``training_km``, indexed by fold."""
        return select_best(self.fits, self.fits[self.readout.names.training_loss], by="fold")

    @cached_property
    def selected_with_unchecked_radii(self) -> pd.DataFrame:
        """`selected` with the leave-one-out radii under any split, to measure how they fail."""
        outputs = np.full((len(self.folds), self.y_true.shape[1] + 1), np.nan)
        for fold, layer in self.chosen["layer"].items():
            outputs[self.folds == fold] = self.outputs[layer][self.folds == fold]
        choices = self.chosen.filter(["layer", "readout"]).astype({"layer": "Int64"})
        return self._tabulate_outputs(outputs).assign(
            **{self.readout.names.radius: outputs[:, -1]},
            **choices.reindex(self.folds).set_axis(self.places.index),
        )

    @cached_property
    def missing_radius_reason(self) -> str | None:
        """Why `selected` has no ``radius_km`` under these folds, or ``None``."""
        names = self.readout.names
        tested = self.selected_with_unchecked_radii.dropna(subset=[names.radius])
        is_covered = (tested[names.loss] <= tested[names.radius]).to_numpy()
        positions = None if isinstance(self.readout, NumericReadout) else self.y_true
        return explain_missing_radius(positions, self.folds, is_covered) if len(tested) else None

    @cached_property
    def selected(self) -> pd.DataFrame:
        """Predictions, with ``radius_km``, from the ``layer`` selected inside each training set.

        ``radius_km`` is NaN if the split allows none, and `missing_radius_reason` says why.
        """
        table, radius = self.selected_with_unchecked_radii, self.readout.names.radius
        if not self.missing_radius_reason:
            return table
        print_note(f"{radius} is NaN: {self.missing_radius_reason}.")
        return table.assign(**{radius: np.nan})

    @property
    def losses(self) -> pd.Series:
        """Each row's loss at the layer selected inside its training set."""
        return self.selected_with_unchecked_radii[self.readout.names.loss]

    @cached_property
    def row_ids(self) -> pd.MultiIndex:
        """What identifies each row in any order: its ``name`` or index, and its true values."""
        labels = self.places.get("name", self.places.index)
        ids = self.y_true.reset_index(drop=True)
        ids.insert(0, "row_label", np.asarray(labels), allow_duplicates=True)
        occurrence = ids.groupby(list(ids), dropna=False).cumcount()
        return pd.MultiIndex.from_frame(ids.assign(occurrence=occurrence))

    @cached_property
    def groups(self) -> np.ndarray:
        """Each row's cluster: spatial if the table has positions, else by name, else by row."""
        if {"lat", "lon"} <= set(self.places):
            return assign_spatial_clusters(parse_coordinates(self.places))
        if "name" in self.places:
            return pd.factorize(self.places["name"].astype(str).map(make_name_key), sort=True)[0]
        return np.arange(len(self.places))

    def align_rows(self, values: pd.DataFrame | pd.Series, other: "Sweep") -> pd.DataFrame:
        """Reorder `values`, which have this sweep's rows, to those of `other`; NaN if absent."""
        return values.set_axis(self.row_ids).reindex(other.row_ids).set_axis(other.places.index)


def select_readout(sweeps: Mapping[str, Sweep]) -> Sweep:
    """Join `sweeps` of the same folds into one, which selects the ``readout`` as well as the layer.

    Each fold takes its predictions at every layer from the readout that it selects.
    """
    fits = pd.concat([s.fits.assign(readout=name) for name, s in sweeps.items()], ignore_index=True)
    first = next(iter(sweeps.values()))
    readouts = select_best(fits, fits[first.readout.names.training_loss], by="fold")["readout"]
    outputs = {layer: values.copy() for layer, values in first.outputs.items()}
    for fold, name in readouts.items():
        for layer, values in outputs.items():
            values[first.folds == fold] = sweeps[name].outputs[layer][first.folds == fold]
    return replace(first, outputs=outputs, fits=fits[fits["readout"] == fits["fold"].map(readouts)])
