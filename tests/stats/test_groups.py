"""Comparisons of groups recover a synthetic effect, and find none in noise."""

import numpy as np
import pytest
from synthetic import contains_value

from geoworld.stats.groups import (
    estimate_group_ratio,
    estimate_proportion_difference,
    estimate_ratio_change,
    estimate_ratio_to_extreme,
    tabulate_binned_medians,
    tabulate_group_medians,
)


def test_group_with_doubled_errors_is_detected(places, noise):
    continent = places["continent"]
    is_africa = continent == "Africa"
    errors = noise * (1 + is_africa)
    assert contains_value(estimate_group_ratio(errors, is_africa), 2)
    assert contains_value(estimate_group_ratio(noise, is_africa), 1)
    assert tabulate_group_medians(errors, continent).index[-1] == "Africa"
    assert estimate_ratio_to_extreme(errors, continent, "Africa", highest=True).low > 1
    assert estimate_ratio_to_extreme(noise, continent, "Africa", highest=True).low < 1
    assert (
        estimate_ratio_to_extreme(noise / (1 + is_africa), continent, "Africa", highest=False).high
        < 1
    )
    assert estimate_ratio_change(noise, errors, is_africa).value == pytest.approx(0.5)
    assert contains_value(estimate_ratio_change(noise[::-1], noise, is_africa), 1)
    assert estimate_proportion_difference(errors > 2000, is_africa).low > 0.3
    assert contains_value(estimate_proportion_difference(noise > 2000, is_africa), 0)


def test_binned_medians_follow_synthetic_trend(places, noise):
    bins = tabulate_binned_medians(noise * places["population"], places["population"], bin_count=4)
    assert bins["x"].is_monotonic_increasing
    assert bins["median"].is_monotonic_increasing
    assert bins["n"].sum() == len(places)


def test_empty_group_gives_no_estimate(places, noise):
    empty_mask = np.zeros(len(places), dtype=bool)
    estimates = [
        estimate_group_ratio(noise, empty_mask),
        estimate_ratio_change(noise, noise, empty_mask),
        estimate_ratio_to_extreme(noise, places["continent"], "Antarctica", highest=True),
        estimate_proportion_difference(empty_mask, empty_mask),
    ]
    assert np.isnan(estimates).all()
