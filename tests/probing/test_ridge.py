"""The ridge probe against scikit-learn."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.utils.estimator_checks import parametrize_with_checks

import geoworld as gw
from geoworld.probing import ridge
from geoworld.probing.ridge import Features, TrainingSet

ALPHAS = np.logspace(0, 6, 7)


def make_regression_data(row_count, hidden_size, seed=0):
    """Return (x, y), where x has float32 precision, a nonzero mean and a few large columns."""
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(row_count, hidden_size))
    y = 30 * x[:, :4] @ generator.normal(size=(4, 2)) + 20 * generator.normal(size=(row_count, 2))
    scale = np.where(np.arange(hidden_size) % 10 == 0, 300, 5)
    return (x * scale + 40 * scale).astype(np.float32).astype(float), y


@pytest.mark.parametrize(
    ("row_count", "hidden_size"), [(700, 60), (60, 300), (60, 60), (61, 60), (59, 60)]
)
def test_predictions_equal_ridgecv(row_count, hidden_size):
    x, y = make_regression_data(row_count + 30, hidden_size)
    actual, reference = (
        m.fit(x[30:], y[30:]) for m in (gw.RidgeProbe(ALPHAS), RidgeCV(alphas=ALPHAS))
    )
    assert actual.alpha_ == reference.alpha_
    np.testing.assert_allclose(actual.predict(x[:30]), reference.predict(x[:30]), rtol=0, atol=1e-6)


def test_fit_without_stored_basis_gives_same_predictions(monkeypatch):
    x, y = make_regression_data(1300, 30)
    is_train = np.arange(1300) % 5 > 0
    expected, expected_left_out = TrainingSet(Features(x), is_train, None).fit(y[is_train])
    monkeypatch.setattr(ridge, "_MAX_BASIS_BYTES", 0)
    monkeypatch.setattr(ridge, "_GRAM_CHUNK_ROWS", 100)
    actual, left_out = TrainingSet(Features(x), is_train, None).fit(y[is_train])
    np.testing.assert_allclose(left_out, expected_left_out, atol=1e-8)
    reference = Ridge(expected.alpha).fit(x[is_train], y[is_train])
    np.testing.assert_allclose(actual.predict(x), reference.predict(x), atol=1e-6)


@pytest.mark.parametrize("hidden_size", [8, 90])
@pytest.mark.parametrize("proportion", [0.3, 0.8])
def test_leave_one_out_equals_refitting(hidden_size, proportion):
    x, y = make_regression_data(60, hidden_size)
    is_train = np.arange(60) < 60 * proportion
    _, left_out = TrainingSet(Features(x), is_train, np.array([50.0])).fit(y[is_train])
    refitted = cross_val_predict(Ridge(50.0), x[is_train], y[is_train], cv=LeaveOneOut())
    np.testing.assert_allclose(left_out, refitted, rtol=0, atol=1e-6)


@pytest.mark.parametrize("hidden_size", [20, 200])
@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_default_alphas_follow_feature_scale(hidden_size, scale):
    x, y = make_regression_data(100, hidden_size)
    unscaled, scaled = gw.RidgeProbe().fit(x, y), gw.RidgeProbe().fit(x * scale, y)
    assert scaled.alpha_ == pytest.approx(unscaled.alpha_ * scale**2)
    np.testing.assert_allclose(scaled.predict(x * scale), unscaled.predict(x), atol=1e-6)


@pytest.mark.parametrize(("row_count", "hidden_size"), [(600, 50), (150, 200)])
@pytest.mark.parametrize("factor", [1, 3000, 100_000])
@pytest.mark.parametrize("target_count", [2, 40])
def test_massive_feature_does_not_limit_alpha(row_count, hidden_size, factor, target_count):
    generator = np.random.default_rng(0)
    latent = generator.normal(size=(row_count + 200, 5))
    x = latent @ generator.normal(size=(5, hidden_size))
    x += generator.normal(size=x.shape)
    x[:, 0] = factor * generator.normal(size=len(x))
    y = latent @ generator.normal(size=(5, target_count))
    models = (gw.RidgeProbe(), RidgeCV(alphas=np.logspace(-6, 14, 81), gcv_mode="svd"))
    actual, expected = (m.fit(x[200:], y[200:]).score(x[:200], y[:200]) for m in models)
    assert actual > expected - 0.003 > 0.9


def test_default_alphas_span_no_shrinkage_to_full_shrinkage():
    generator = np.random.default_rng(0)
    x = generator.normal(size=(300, 20)) * np.logspace(-4, 0, 20)
    assert gw.RidgeProbe().fit(x, x[:, 0]).score(x, x[:, 0]) > 0.9999
    noise = generator.normal(size=300)
    noise -= Ridge(1e-12).fit(x, noise).predict(x) * 0.9
    assert gw.RidgeProbe().fit(x, noise).predict(x).std() < 1e-3


@pytest.mark.parametrize("hidden_size", [5, 80])
def test_constant_features_predict_the_mean(hidden_size):
    x, y = np.full((40, hidden_size), 0.1), make_regression_data(40, 5)[1]
    np.testing.assert_allclose(gw.RidgeProbe().fit(x, y).predict(x[:1] + 1)[0], y.mean(axis=0))


@parametrize_with_checks([gw.RidgeProbe()])
def test_ridge_probe_passes_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("hidden_size", [60, 900])
def test_cuda_equals_the_cpu(hidden_size):
    x, y = make_regression_data(500, hidden_size)
    on_gpu, on_cpu = (gw.RidgeProbe(device=d).fit(x, y).predict(x) for d in ("cuda", "cpu"))
    np.testing.assert_allclose(on_gpu, on_cpu, rtol=0, atol=1e-6)
