"""Comparisons between groups of rows."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from geoworld.stats.estimates import bootstrap_statistic, estimate_median
from geoworld.stats.resampling import MIN_UNIT_COUNT, UNKNOWN, Estimate


def tabulate_group_medians(values: pd.Series, groups: pd.Series) -> pd.DataFrame:
    """Return each group's ``median`` estimate and its row count ``n``, the lowest first."""
    by_group = values.groupby(groups, observed=True)
    return by_group.agg(median=estimate_median, n="count").sort_values("median")


def tabulate_binned_medians(values: pd.Series, x: pd.Series, bin_count: int = 8) -> pd.DataFrame:
    """Return the median ``x`` and the ``median`` of `values`, in equal-count bins of `x`."""
    bins = np.ceil(x.rank(pct=True) * bin_count)  # ties stay together
    return tabulate_group_medians(values, bins).assign(x=x.groupby(bins).median()).sort_index()


def _divide_medians(values: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    is_defined = first.any() and second.any()
    return float(np.median(values[first]) / np.median(values[second]) if is_defined else np.nan)


def estimate_group_ratio(
    values: ArrayLike, first: pd.Series, second: pd.Series | None = None
) -> Estimate:
    """Estimate the median in the mask `first` over that in `second`, by default the other rows."""
    second = ~first if second is None else second
    if min(first.sum(), second.sum()) < MIN_UNIT_COUNT:
        return UNKNOWN
    return bootstrap_statistic(_divide_medians, values, first, second)


def estimate_ratio_change(after: ArrayLike, before: ArrayLike, mask: pd.Series) -> Estimate:
    """Estimate :func:`estimate_group_ratio` of the values `after`, over that of `before`."""
    if min(mask.sum(), (~mask).sum()) < MIN_UNIT_COUNT:
        return UNKNOWN
    return bootstrap_statistic(
        lambda a, b, m: _divide_medians(a, m, ~m) / _divide_medians(b, m, ~m), after, before, mask
    )


def estimate_ratio_to_extreme(
    values: pd.Series, groups: pd.Series, label: str, highest: bool
) -> Estimate:
    """Estimate the median of the group `label` over the `highest`, or lowest, other median.

    That group is selected in each replicate, among those with `MIN_UNIT_COUNT` rows or more.
    """
    sizes = groups.value_counts()
    labels = sizes.index[sizes >= MIN_UNIT_COUNT]
    if label not in labels or len(labels) < 2:
        return UNKNOWN

    def compute_ratio(sample: np.ndarray, mask: np.ndarray, *other_masks: np.ndarray) -> float:
        ratios = pd.Series([_divide_medians(sample, mask, other) for other in other_masks])
        return float(ratios.min() if highest else ratios.max())

    masks = (groups == other for other in (label, *labels.drop(label)))
    return bootstrap_statistic(compute_ratio, values, *masks)


def estimate_proportion_difference(flags: ArrayLike, mask: ArrayLike) -> Estimate:
    """Estimate the proportion of true `flags` inside `mask`, minus that outside it."""
    return bootstrap_statistic(
        lambda f, m: f[m].mean() - f[~m].mean() if 0 < m.sum() < len(m) else np.nan, flags, mask
    )
