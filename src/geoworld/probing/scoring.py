"""Scores of out-of-fold predictions, with their intervals."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from geoworld.earth.sphere import to_vectors
from geoworld.probing.results import Sweep, compute_r2
from geoworld.stats import estimates
from geoworld.stats.resampling import Estimate

_CHUNK_ROWS = 1024


@dataclass(frozen=True, eq=False)
class Comparison:
    """Two sweeps' median losses on the rows that both tested, with 95% intervals."""

    difference: Estimate  #: the first's minus the second's: below 0 where the first is better
    ratio: Estimate  #: the first's over the second's
    row_count: int
    cluster_count: int
    #: Indexed like the first sweep: ``first_loss``, ``second_loss`` and ``group``.
    rows: pd.DataFrame = field(repr=False)


def compare_sweeps(
    first: Sweep, second: Sweep, *, groups: str | ArrayLike | None = None
) -> Comparison:
    """Compare two sweeps' selected predictions, paired by row and resampled by cluster.

    Parameters
    ----------
    first, second
        From :func:`probe_layers`, for the same target. Rows are paired by name and true values, so
        the tables may differ in order and in rows.
    groups
        The clusters: a column of the first sweep's table, or a label for each of its rows. By
        default up to 12 spatial clusters or, for a table without positions, each name.
    """
    if list(first.y_true) != list(second.y_true) or first.readout.names != second.readout.names:
        raise ValueError(f"The sweeps predict different targets: {first} and {second}.")
    labels = first.groups if groups is None else groups
    if isinstance(labels, str):
        if labels not in first.places:
            raise ValueError(f"groups={labels!r} is not among the columns {list(first.places)}.")
        labels = first.places[labels]
    if np.shape(labels) != first.folds.shape:
        raise ValueError(f"groups must have shape {first.folds.shape}, got {np.shape(labels)}.")
    second_losses = second.align_rows(second.losses, first).to_numpy()
    rows = first.losses.to_frame("first_loss").assign(
        second_loss=second_losses, group=np.asarray(labels)
    )
    if (rows := rows.dropna(subset=["first_loss", "second_loss"])).empty:
        raise ValueError("The sweeps tested no row in common, by name and true values.")
    columns = [rows[column] for column in rows]
    difference = estimates.estimate_median_difference(*columns)
    ratio = estimates.estimate_median_ratio(*columns)
    return Comparison(difference, ratio, len(rows), rows["group"].nunique(), rows)


def tabulate_scores(sweeps: Mapping[str, Sweep], r2: bool = True) -> pd.DataFrame:
    """Return a row of estimates for each sweep: ``r2_lat`` and ``r2_lon``, and ``median_km``."""
    rows = {}
    for key, sweep in sweeps.items():
        predicted = sweep.selected_with_unchecked_radii
        rows[key] = {
            f"r2_{column}": estimates.bootstrap_statistic(compute_r2, y, predicted[column])
            for column, y in sweep.y_true.items()
            if r2
        } | {sweep.readout.names.median_loss: estimates.estimate_median(sweep.losses)}
    return pd.DataFrame.from_dict(rows, orient="index")


def estimate_coverage(predictions: pd.DataFrame) -> Estimate:
    """Estimate the proportion of the tested places that lie within their ``radius_km``."""
    tested = predictions.dropna(subset="error_km")
    return estimates.estimate_proportion(tested["error_km"] <= tested["radius_km"])


def compute_proximity_errors(sweep: Sweep) -> np.ndarray:
    """Return, by place, the proportion of its fold's other predictions that are nearer to it.

    This is the measure of Gurnee & Tegmark (2023). Ties count half, so chance is 0.5 even for a
    constant prediction. It asks for the right order, which a region that is shifted whole can have.
    """
    tables, folds = (sweep.y_true, sweep.selected_with_unchecked_radii), sweep.folds
    y_true, y_predicted = (to_vectors(table["lat"], table["lon"]) for table in tables)
    errors = np.full(len(folds), np.nan)
    for fold in np.unique(folds[folds >= 0]):
        rows = np.flatnonzero(folds == fold)
        for chunk in np.array_split(rows, -(-len(rows) // _CHUNK_ROWS)) if len(rows) > 1 else []:
            cosines = y_true[chunk] @ y_predicted[rows].T
            cosines -= np.vecdot(y_true[chunk], y_predicted[chunk])[:, None]
            tie_counts = (np.abs(cosines) <= 1e-12).sum(axis=1) - 1
            errors[chunk] = ((cosines > 1e-12).sum(axis=1) + tie_counts / 2) / (len(rows) - 1)
    return errors
