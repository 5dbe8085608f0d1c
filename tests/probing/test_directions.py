"""Synthetic directions are recovered, and shuffled labels give none."""

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import normalize

import geoworld as gw
from geoworld.probing.directions import (
    compare_directions,
    compute_mean_differences,
    randomize_directions,
    regress_activations,
    score_logistic_probe,
)
from geoworld.stats.pairs import average_pairs, compute_cosines, match_labels


@pytest.mark.parametrize("class_count", [2, 6])
def test_probe_and_mean_differences_agree_only_on_true_labels(generator, class_count):
    labels, directions = (
        generator.integers(class_count, size=900),
        generator.normal(size=(class_count, 40)),
    )
    x, is_train = (
        directions[labels] + generator.normal(size=(900, 40)) + 50,
        np.arange(900) % 2 == 0,
    )
    actual = compute_mean_differences(x, labels, np.arange(class_count))
    assert (
        np.vecdot(normalize(actual), normalize(directions - directions.mean(axis=0))).min() > 0.95
    )
    assert compare_directions(x, labels, is_train).min() > 0.8
    assert score_logistic_probe(x, labels, is_train).mean() > 0.95
    shuffled = generator.permutation(labels)
    assert abs(compare_directions(x, shuffled, is_train).mean()) < 0.3
    assert score_logistic_probe(x, shuffled, is_train).mean() < 1 / class_count + 0.07
    within_class = average_pairs(compute_cosines(x), match_labels(pd.Series(labels)))
    assert within_class.mean() > 0.2
    assert compute_cosines(x, centre=False).min() > 0.99


def test_steps_move_probe_by_one_degree_and_regression_recovers_directions(cities, generator):
    places = cities.iloc[::12]
    y_true, directions = places[["lat", "lon"]].to_numpy(), generator.normal(size=(2, 30)) / 10
    x = y_true @ directions + generator.normal(size=(len(y_true), 30))
    probe = gw.RidgeProbe().fit(x, y_true)
    np.testing.assert_allclose(
        probe.predict(x[0] + np.linalg.pinv(probe.coef_).T) - probe.predict(x[:1]),
        np.eye(2),
        atol=1e-9,
    )
    np.testing.assert_allclose(regress_activations(x, y_true), directions, atol=0.01)
    np.testing.assert_allclose(
        *(np.linalg.norm(v, axis=1) for v in (directions, randomize_directions(directions, 1)))
    )
