"""Numeric targets against RidgeCV, and activations given as tensors or tables."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from synthetic import make_synthetic_layers

import geoworld as gw

ALPHAS = np.logspace(-2, 4, 7)


@pytest.fixture
def works():
    generator = np.random.default_rng(0)
    table = pd.DataFrame({"name": [f"Work {number}" for number in range(400)]})
    return table.assign(year=generator.integers(1900, 2000, 400), length=generator.normal(size=400))


def make_layers(works, strengths):
    signal = stats.zscore(works[["year", "length"]].to_numpy(dtype=float))
    return make_synthetic_layers(works, strengths, signal=signal)


@pytest.mark.parametrize("target", ["year", ["year", "length"]])
def test_numeric_target_equals_ridgecv(works, target):
    residuals, columns = make_layers(works, [0, 1]), np.atleast_1d(target).tolist()
    sweep = gw.probe_layers(residuals, works.astype(str), alphas=ALPHAS, target=target)
    x, y = residuals[:, 1].astype(float), works[columns].to_numpy(dtype=float)
    expected = cross_val_predict(RidgeCV(ALPHAS), x, y, cv=PredefinedSplit(sweep.folds))
    expected = expected.reshape(y.shape)
    np.testing.assert_allclose(sweep.predictions[1][columns], expected, atol=1e-6)
    np.testing.assert_allclose(sweep.selected["error"], np.linalg.norm(expected - y, axis=1))
    assert sweep.scores["r2_year"][1] == pytest.approx(r2_score(y[:, 0], expected[:, 0]))
    assert sweep.scores["r2_year"][0] < 0.02 < 0.9 < sweep.scores["r2_year"][1]
    assert set(sweep.selected["layer"]) == {1}
    assert 0.87 < (sweep.selected["error"] <= sweep.selected["radius"]).mean() < 0.93


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "month"}, "not among the columns"),
        ({"target": "name"}, "not a finite number in 400 rows"),
        ({"target": "date"}, "holds times"),
        ({"target": "error"}, "which the results use"),
        ({"target": []}, "one or more columns"),
        ({"target": "year", "readout": "cells"}, "is for positions"),
    ],
)
def test_invalid_target_raises(works, options, message):
    with pytest.raises(ValueError, match=message):
        gw.probe_layers(make_layers(works, [1]), works.assign(date=pd.Timestamp(0)), **options)


def test_template_with_target_field_raises(llama, works):
    residuals = gw.read_residuals(gw.load_model(llama), works[:30], "In {year}, {name}")
    with pytest.raises(ValueError, match=r"\{year\}, which gives the probe its target"):
        gw.probe_layers(residuals, works[:30], target="year")
    assert len(gw.probe_layers(residuals, works[:30], target="length").scores) == 3


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_tensor_or_single_layer_is_probed_like_array(works, dtype):
    tensor = torch.tensor(make_layers(works, [0, 1]), dtype=dtype, requires_grad=True)
    array = tensor.detach().double().numpy()
    expected = gw.probe_layers(array, works, target="year").predictions[1]
    for residuals in (tensor, tensor[:, 1], array[:, 1], pd.DataFrame(array[:, 1])):
        *_, actual = gw.probe_layers(residuals, works, target="year").predictions.values()
        np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_comparison_by_rows_equals_scipy_paired_bootstrap(works):
    first, second = (
        gw.probe_layers(make_layers(works, [k]), works, target="year") for k in (1, 0.5)
    )
    expected = stats.bootstrap(
        (first.selected["error"], second.selected["error"]),
        lambda a, b, axis: np.median(a, axis) - np.median(b, axis),
        paired=True,
        method="percentile",
        rng=1,
    ).confidence_interval
    assert gw.compare_sweeps(first, second).difference[1:] == pytest.approx(expected, rel=0.06)
