"""Cluster resampling, and arithmetic on replicates."""

import numpy as np
import pytest
from scipy import stats

from geoworld.stats.estimates import bootstrap_statistic
from geoworld.stats.resampling import Bootstrap, Replicates


def test_resampling_groups_widens_the_interval_of_clustered_data():
    values, groups = np.repeat(np.random.default_rng(0).normal(size=20), 25), np.arange(500) // 25
    ungrouped, grouped = (bootstrap_statistic(np.mean, values, groups=g) for g in (None, groups))
    assert (grouped.high - grouped.low) / (ungrouped.high - ungrouped.low) == pytest.approx(
        5, rel=0.15
    )


@pytest.mark.parametrize("cluster_count", [3, 20])
def test_cluster_counts_give_the_same_interval_as_resampled_rows(cluster_count):
    values, groups = np.random.default_rng(0).normal(size=200), np.arange(200) % cluster_count
    counts = (bootstrap := Bootstrap(groups)).compute_counts()
    means = counts @ np.bincount(groups, values) / (counts @ np.bincount(groups))
    expected = bootstrap_statistic(np.mean, values, groups=groups)
    np.testing.assert_allclose(Replicates(means, bootstrap.tail_probability).estimate, expected)
    assert np.isnan(expected.low) == (cluster_count < 8)


def test_interval_of_few_clusters_is_as_wide_as_students_t():
    cluster_means = stats.norm.ppf(np.linspace(0.04, 0.96, 12))
    actual = bootstrap_statistic(np.mean, cluster_means.repeat(5), groups=np.arange(60) // 5)
    expected = stats.ttest_1samp(cluster_means, 0).confidence_interval()
    assert actual.high - actual.low == pytest.approx(expected.high - expected.low, rel=0.08)


def test_replicates_arithmetic_is_paired():
    values = np.random.default_rng(0).normal(size=1001)
    assert (Replicates(values + 2) - Replicates(values)).estimate == pytest.approx((2, 2, 2))
    np.testing.assert_array_equal((1 - 3 * Replicates(values)).values, 1 - 3 * values)


def test_replicates_quotient_is_nan_for_non_positive_denominator():
    quotient = 6 / Replicates(np.array([2.0, 0.0, -1.0, 3.0]))
    np.testing.assert_array_equal(quotient.values, [3, np.nan, np.nan, 2])
    assert quotient.estimate == (3, 2, 2)
    assert np.isnan((1 / Replicates(np.array([0.0, 1.0, 2.0]))).estimate).all()


def test_replicates_arithmetic_keeps_least_tail_probability():
    replicates = Replicates(np.array([50.0, *range(101)]), tail_probability=0.01)
    assert (2 * replicates).estimate == pytest.approx((100, 2, 198))
    assert (Replicates(np.zeros(102)) + replicates).estimate == pytest.approx((50, 1, 99))
