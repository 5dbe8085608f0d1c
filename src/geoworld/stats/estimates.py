"""Estimates with 95% intervals."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import binomtest

from geoworld.stats.resampling import MIN_UNIT_COUNT, UNKNOWN, Bootstrap, Estimate, Replicates


def bootstrap_statistic(
    statistic: Callable[..., float], *columns: ArrayLike, groups: ArrayLike | None = None
) -> Estimate:
    """Resample the same rows of every column, and take the percentile interval of `statistic`.

    Rows with a NaN are left out. With `groups`, whole clusters are resampled.

    >>> bootstrap_statistic(np.median, np.arange(101.0)).value
    50.0
    """
    arrays = [np.asarray(column) for column in columns]
    is_complete = ~np.any([pd.isna(array) for array in arrays], axis=0)
    if not is_complete.any():
        return UNKNOWN
    arrays = [array[is_complete] for array in arrays]
    labels = np.arange(len(is_complete)) if groups is None else np.asarray(groups)
    bootstrap = Bootstrap(labels[is_complete])
    values = np.array([statistic(*(a[rows] for a in arrays)) for rows in bootstrap.iterate_rows()])
    return Replicates(values, 0.025 if groups is None else bootstrap.tail_probability).estimate


def estimate_proportion(flags: ArrayLike) -> Estimate:
    """Estimate a proportion, with Wilson's interval, which is valid where all or none are true."""
    values = np.asarray(flags, dtype=bool)
    if len(values) < MIN_UNIT_COUNT:
        return Estimate(float(values.mean())) if len(values) else UNKNOWN
    low, high = binomtest(int(values.sum()), len(values)).proportion_ci(method="wilson")
    return Estimate(float(values.mean()), float(low), float(high))


def estimate_mean(values: ArrayLike, groups: ArrayLike | None = None) -> Estimate:
    """Estimate a mean."""
    return bootstrap_statistic(np.mean, values, groups=groups)


def estimate_median(values: ArrayLike, groups: ArrayLike | None = None) -> Estimate:
    """Estimate a median."""
    return bootstrap_statistic(np.median, values, groups=groups)


def estimate_median_ratio(a: ArrayLike, b: ArrayLike, groups: ArrayLike | None = None) -> Estimate:
    """Estimate median(a) / median(b), where both are measured on the same rows."""
    return bootstrap_statistic(lambda x, y: np.median(x) / np.median(y), a, b, groups=groups)


def estimate_median_difference(
    a: ArrayLike, b: ArrayLike, groups: ArrayLike | None = None
) -> Estimate:
    """Estimate median(a) − median(b), where both are measured on the same rows."""
    return bootstrap_statistic(lambda x, y: np.median(x) - np.median(y), a, b, groups=groups)


def estimate_mean_ratio(a: ArrayLike, b: ArrayLike) -> Estimate:
    """Estimate mean(a) / mean(b) on the same rows; NaN where mean(b) is not positive."""
    return bootstrap_statistic(lambda x, y: x.mean() / y.mean() if y.mean() > 0 else np.nan, a, b)


def estimate_minimum(statistics: Sequence[Replicates]) -> Estimate:
    """Estimate the least of several statistics; unknown without any."""
    minimum: Callable[..., Replicates] = np.minimum
    return functools.reduce(minimum, statistics).estimate if statistics else UNKNOWN


def compute_pearson(x: np.ndarray, y: np.ndarray) -> float:
    """Return the correlation, NaN if a side is constant, without the overhead of SciPy's."""
    if np.ptp(x) == 0 or np.ptp(y) == 0:
        return float("nan")
    x, y = x - x.mean(), y - y.mean()
    return float((x * y).sum() / np.sqrt((x * x).sum() * (y * y).sum()))


def _compute_dense_ranks(values: ArrayLike) -> np.ndarray:
    return pd.Series(np.asarray(values, dtype=float)).rank(method="dense").to_numpy()


def _correlate_ranks(*dense_ranks: np.ndarray) -> float:
    """Return Spearman's ρ. From dense ranks, a replicate is ranked by counting, with no sort."""
    midranks = []
    for ranks in dense_ranks:
        counts = np.bincount(indices := ranks.astype(int))
        midranks.append((counts.cumsum() - counts / 2)[indices])
    return compute_pearson(*midranks)


def estimate_spearman(x: ArrayLike, y: ArrayLike) -> Estimate:
    """Estimate a rank correlation."""
    return bootstrap_statistic(_correlate_ranks, *map(_compute_dense_ranks, (x, y)))


def estimate_spearman_difference(*columns: ArrayLike) -> Estimate:
    """Estimate ρ(a, b) − ρ(c, d) for four `columns` that are measured on the same rows."""
    return bootstrap_statistic(
        lambda a, b, c, d: _correlate_ranks(a, b) - _correlate_ranks(c, d),
        *map(_compute_dense_ranks, columns),
    )
