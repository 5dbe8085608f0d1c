"""The one bootstrap: rows, or clusters of rows, drawn with replacement."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike
from scipy.stats import norm, t

REPLICATE_COUNT = 1000
#: With fewer rows or clusters, a percentile interval is too narrow to decide anything by.
MIN_UNIT_COUNT = 8


class Estimate(NamedTuple):
    """A value and its 95% interval. NaN marks what the data cannot give."""

    value: float
    low: float = float("nan")
    high: float = float("nan")


UNKNOWN = Estimate(float("nan"))


@dataclass(frozen=True, eq=False)
class Replicates(NDArrayOperatorsMixin):
    """A statistic's value in the sample, then in each bootstrap replicate.

    Arithmetic is by replicate, so a difference of two from one `Bootstrap` is paired. A quotient
    is NaN where its denominator is not positive.

    >>> (Replicates(np.array([6.0, 4.0, 4.0])) / 2 - 1).estimate
    Estimate(value=2.0, low=1.0, high=1.0)
    """

    values: np.ndarray
    tail_probability: float = 0.025  #: cut from each end of the replicates, for the interval

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        operands = [x.values if isinstance(x, Replicates) else x for x in inputs]
        if ufunc is np.divide:
            operands[1] = np.where(operands[1] > 0, operands[1], np.nan)
        tail = min(x.tail_probability for x in inputs if isinstance(x, Replicates))
        return Replicates(getattr(ufunc, method)(*operands, **options), tail)

    @property
    def value(self) -> float:
        """The statistic in the sample."""
        return float(self.values[0])

    @property
    def estimate(self) -> Estimate:
        """The value with its percentile interval."""
        if np.isnan(self.value) or np.isnan(self.values[1:]).all():
            return Estimate(self.value)
        tails = [self.tail_probability, 1 - self.tail_probability]
        return Estimate(self.value, *np.nanquantile(self.values[1:], tails).tolist())


class Bootstrap:
    """The replicates for rows with the cluster labels `groups`; a cluster is drawn whole.

    Equal `groups` and `seed` give equal replicates, so statistics of the same rows are paired.
    """

    def __init__(self, groups: ArrayLike, seed: int = 0) -> None:
        self.cluster_ids, labels = pd.factorize(np.asarray(groups), sort=True)
        if (self.cluster_ids < 0).any():
            raise ValueError(f"groups has no value in {(self.cluster_ids < 0).sum()} rows.")
        self.cluster_count, self._seed = len(labels), seed
        # With few or unequal clusters, 2.5% tails are too narrow. This is the expanded percentile
        # interval (Hesterberg, 2014, arXiv:1411.5279), with Kish's effective number of clusters.
        sizes = np.bincount(self.cluster_ids).astype(float)
        count = max(2, sizes.sum() ** 2 / (sizes**2).sum())
        quantile = np.sqrt(count / (count - 1)) * t.ppf(0.025, count - 1)
        self.tail_probability = float(norm.cdf(quantile))

    def _iterate_counts(self) -> Iterator[np.ndarray]:
        generator, count = np.random.default_rng(self._seed), self.cluster_count
        yield np.ones(count, dtype=int)
        for _ in range(REPLICATE_COUNT if count >= MIN_UNIT_COUNT else 0):
            yield np.bincount(generator.integers(count, size=count), minlength=count)

    def iterate_rows(self) -> Iterator[np.ndarray]:
        """Yield the row indices of the sample, then of each replicate if there are enough."""
        rows = np.arange(len(self.cluster_ids))
        return (rows.repeat(counts[self.cluster_ids]) for counts in self._iterate_counts())

    def compute_counts(self) -> np.ndarray:
        """Return each cluster's multiplicity in each of `iterate_rows`, for sums by cluster."""
        return np.array(list(self._iterate_counts()), dtype=float)
