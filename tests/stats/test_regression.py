"""The clustered log regression against statsmodels and synthetic effects."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from synthetic import contains_value

from geoworld.stats.estimates import bootstrap_statistic
from geoworld.stats.regression import LogRegression, make_decile_dummies, make_dummies


def make_predictors(places):
    return {
        "namesakes": np.log2(places[["namesakes"]]),
        "population": np.log2(places[["population"]]),
        "continent": make_dummies(places["continent"], "Europe"),
    }


def test_regression_recovers_multipliers_and_equals_statsmodels(places, noise):
    error = (
        noise
        * 1.5 ** np.log2(places["namesakes"])
        * np.where(places["continent"] == "Africa", 1.3, 1)
    )
    names = list(make_predictors(places))
    model = LogRegression(error, make_predictors(places), places["country"])
    actual = model.estimate_multipliers(names, clustered=True)
    for term, expected in {"namesakes": 1.5, "Africa": 1.3, "population": 1, "Asia": 1}.items():
        assert contains_value(actual[term], expected)
    assert actual["Africa"].low > 1
    assert model.bootstrap_multiplier("Africa", names).value == pytest.approx(
        actual["Africa"].value
    )

    formula = "np.log(error) ~ np.log2(population) + continent"
    reduced, full = (
        smf.ols(f, places.assign(error=error)).fit()
        for f in (formula, formula + " + np.log2(namesakes)")
    )
    partial = model.bootstrap_partial_r2("namesakes", names).estimate
    assert partial.value == pytest.approx(full.rsquared - reduced.rsquared)
    assert model.bootstrap_partial_r2("population", names).estimate.value < 0.003 < partial.low


def test_clustering_limits_false_positives_from_country_noise(places, noise):
    generator, countries = np.random.default_rng(0), places["country"].unique()
    false_positive_counts = {False: 0, True: 0}
    for _ in range(20):
        country_effect = places["country"].map(
            pd.Series(generator.lognormal(0, 0.5, len(countries)), countries)
        )
        model = LogRegression(noise * country_effect, make_predictors(places), places["country"])
        for clustered in false_positive_counts:
            false_positive_counts[clustered] += not contains_value(
                model.estimate_multipliers(["continent"], clustered)["Africa"], 1
            )
    assert false_positive_counts[True] <= 4 < 9 <= false_positive_counts[False]


def test_deciles_fit_nonlinear_effect_that_linear_term_misses(places, noise):
    distance = places["lon"]
    predictors = {
        "line": distance.to_frame(),
        "deciles": make_decile_dummies(distance),
        **make_predictors(places),
    }
    model = LogRegression(noise * np.exp((distance / 90) ** 2), predictors, places["country"])
    line, deciles = (
        model.bootstrap_partial_r2("continent", ["continent", b]) for b in ("line", "deciles")
    )
    assert (deciles - line).estimate.high < -0.1


def test_too_few_rows_or_constant_predictor_give_no_estimate(places, noise):
    unique, few = places[places["namesakes"] == 1], places.head(6)
    model = LogRegression(noise[unique.index], make_predictors(unique), unique["country"])
    assert "namesakes" not in model.estimate_multipliers(
        ["namesakes", "population"], clustered=True
    )
    assert np.isnan(
        model.bootstrap_partial_r2("namesakes", ["namesakes", "population"]).estimate
    ).all()
    model = LogRegression(noise[few.index], make_predictors(few), few["country"])
    assert np.isnan(
        model.estimate_multipliers(list(make_predictors(few)), clustered=False)["population"]
    ).all()
    assert np.isnan(model.bootstrap_multiplier("Africa", list(make_predictors(few))).values).all()


def test_multiplier_interval_equals_refitting_on_resampled_clusters(places, noise):
    x, clusters = np.log2(places["population"]), pd.factorize(places["country"])[0]
    model = LogRegression(noise, {"population": x.to_frame()}, places["country"])
    expected = bootstrap_statistic(
        lambda x, y: np.exp(np.polyfit(x, np.log(y), 1)[0]), x, noise, groups=clusters
    )
    actual = model.bootstrap_multiplier("population", ["population"]).estimate
    assert actual == pytest.approx(expected)
