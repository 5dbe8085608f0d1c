"""LEACE's two guarantees, and its formula in Belrose et al. (2023)."""

import numpy as np
import pytest
from scipy.linalg import null_space, sqrtm
from sklearn.linear_model import LinearRegression
from synthetic import make_synthetic_layers

from geoworld.probing.erasure import fit_leace, fit_random_eraser, measure_removed_variance


def make_sample(row_count, hidden_size, concept_kind="continuous"):
    generator = np.random.default_rng(0)
    concept = generator.normal(size=(row_count, 2)) * [30, 90] + 5
    if concept_kind == "one_hot":
        concept = np.eye(3)[generator.integers(3, size=row_count)]
    noise = generator.normal(size=(row_count, hidden_size))
    signal = concept / concept.std() @ generator.normal(size=(concept.shape[1], hidden_size))
    mixing = generator.normal(size=(hidden_size, hidden_size))
    return signal + noise @ mixing + 7, concept


def compute_covariance(a, b):
    return (a - a.mean(axis=0)).T @ (b - b.mean(axis=0)) / len(a)


@pytest.mark.parametrize("concept_kind", ["continuous", "one_hot"])
@pytest.mark.parametrize("shape", [(300, 12), (20, 50)], ids=["tall", "wide"])
def test_leace_removes_all_covariance(shape, concept_kind):
    x, concept = make_sample(*shape, concept_kind)
    x[:, 0] *= 3000
    before, after = (abs(compute_covariance(a, concept)) for a in (x, fit_leace(x, concept)(x)))
    assert after.max() < 1e-9 * before.max()


@pytest.mark.parametrize("concept_kind", ["continuous", "one_hot"])
def test_leace_is_the_least_affine_change(concept_kind):
    """Every eraser's matrix is N A, where N spans the null space of Σzx; solve for the best A."""
    x, concept = make_sample(300, 12, concept_kind)
    centred, basis = x - x.mean(axis=0), null_space(compute_covariance(concept, x), rcond=1e-10)
    optimum = centred @ basis @ np.linalg.lstsq(centred @ basis, centred)[0] + x.mean(axis=0)
    actual = fit_leace(x, concept)(x)
    np.testing.assert_allclose(actual, optimum, atol=1e-8)
    assert np.square(actual - x).sum() < 0.9 * np.square(centred @ basis @ basis.T - centred).sum()


def test_leace_matches_published_formula_on_held_out_rows():
    x, concept = make_sample(300, 12)
    train, test = x[:200], x[200:]
    whitening = np.linalg.inv(sqrtm(compute_covariance(train, train)))
    whitened = whitening @ compute_covariance(train, concept[:200])
    removal = np.linalg.inv(whitening) @ whitened @ np.linalg.pinv(whitened) @ whitening
    expected = test - (test - train.mean(axis=0)) @ removal.T
    np.testing.assert_allclose(fit_leace(train, concept[:200])(test), expected, atol=1e-8)


def test_leace_removes_coordinates_and_random_eraser_does_not(cities):
    places = cities.iloc[::12]
    x, y_true = make_synthetic_layers(places, [0.3], 40)[:, 0], places[["lat", "lon"]].to_numpy()
    erase = fit_leace(x, y_true)
    control = fit_random_eraser(x, measure_removed_variance(x, erase))
    assert measure_removed_variance(x, control) == pytest.approx(
        measure_removed_variance(x, erase), rel=1e-4
    )
    assert LinearRegression().fit(erase(x), y_true).score(erase(x), y_true) < 1e-3
    assert LinearRegression().fit(control(x), y_true).score(control(x), y_true) > 0.4
