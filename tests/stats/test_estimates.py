"""Estimates recover a synthetic effect, and find none in noise."""

import numpy as np
import pytest
from scipy import stats
from scipy.stats import spearmanr
from synthetic import contains_value

from geoworld.stats.estimates import (
    estimate_median,
    estimate_median_ratio,
    estimate_proportion,
    estimate_spearman,
    estimate_spearman_difference,
)


def test_median_interval_agrees_with_scipy():
    values = np.random.default_rng(0).lognormal(size=500)
    expected = stats.bootstrap((values,), np.median, method="percentile", rng=1).confidence_interval
    assert estimate_median(values)[1:] == pytest.approx(tuple(expected), rel=0.02)


def test_paired_ratio_detects_small_effect_and_none_under_null():
    generator = np.random.default_rng(0)
    errors = generator.lognormal(size=800)
    jitter = generator.lognormal(sigma=0.05, size=800)
    effect, null = (estimate_median_ratio(k * errors * jitter, errors) for k in (0.9, 1))
    assert effect.low < 0.9 < effect.high < 1
    assert null.low < 1 < null.high


def test_too_few_values_give_no_interval():
    value, low, _ = estimate_median([1.0, 2.0, np.nan, 3.0])
    assert value == 2
    assert np.isnan([low, *estimate_median([])]).all()


def test_spearman_equals_scipy_with_ties(places, noise):
    count = places["namesakes"]
    actual = estimate_spearman(count, noise * count)
    assert actual.value == pytest.approx(spearmanr(count, noise * count).statistic)
    assert actual.low > 0.2
    assert contains_value(estimate_spearman(count, noise), 0)
    assert estimate_spearman_difference(count, noise * count, count, noise).low > 0.2
    assert contains_value(estimate_spearman_difference(count, noise[::-1], count, noise), 0)


def test_constant_or_empty_input_gives_no_estimate(places, noise):
    assert np.isnan(estimate_spearman(np.zeros(len(places), dtype=bool), noise)).all()
    assert np.isnan(estimate_proportion([])).all()
    assert estimate_proportion([True] * 10).low < 0.75
