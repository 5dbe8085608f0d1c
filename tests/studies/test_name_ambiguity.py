"""The mixture test, its null referents and the displacement."""

import numpy as np
import pandas as pd
import pytest
from pyproj import Geod
from scipy.optimize import minimize

import geoworld as gw
from geoworld.earth.namesakes import find_ambiguous_referents, sample_null_referents
from geoworld.earth.sphere import project_along_track, to_vectors
from geoworld.probing.splits import make_folds
from geoworld.stats.estimates import estimate_median
from geoworld.studies.name_ambiguity import (
    count_effective_namesakes,
    fit_mixture,
    fit_mixtures,
    study_mixtures,
)
from geoworld.studies.world_scale import TEMPLATES, WorldScale


@pytest.fixture(scope="module")
def towns():
    return gw.load_places("towns")


@pytest.fixture(scope="module")
def referents(cities):
    return find_ambiguous_referents(cities)


@pytest.fixture(scope="module")
def candidates(referents, towns):
    return sample_null_referents(referents, towns, sample_count=3)


def test_effective_namesakes_weights_referents_by_population():
    towns = pd.DataFrame({"name": list("abbcc"), "population": [5, 70, 70, 10**6, 1]})
    assert count_effective_namesakes(towns).tolist() == pytest.approx([1, 2, 1], abs=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_mixture_weights_equal_general_solver(seed):
    generator = np.random.default_rng(seed)
    target, vectors = generator.normal(size=5), generator.normal(size=(4, 5))
    reference = minimize(
        lambda w: np.sum((w @ vectors - target) ** 2),
        np.full(4, 0.25),
        bounds=[(0, 1)] * 4,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
        tol=1e-12,
    )
    np.testing.assert_allclose(fit_mixture(target * 1e4, vectors * 1e4)[0], reference.x, atol=1e-4)


def test_null_referents_follow_their_definitions(referents, candidates, towns):
    assert referents["name"].nunique() == 40
    assert {"London", "Valencia"} <= set(referents["name"])
    existing = set(zip(towns["name"], towns["country"], strict=True))
    by_kind = dict(iter(candidates.groupby("kind")))
    wrong, matched = by_kind["wrong country"], by_kind["matched"]
    assert (wrong["name"] == wrong["target"]).all()
    assert not existing & set(zip(wrong["name"], wrong["country"], strict=True))
    assert (matched["name"] != matched["target"]).all()
    assert set(matched.query("target == 'London'")["country"]) == {"Canada"}


@pytest.mark.parametrize("second_weight", [0.35, 0])
def test_only_wrong_country_null_distinguishes_mixture_from_spelling(candidates, second_weight):
    """Each activation is its spelling, plus its country, plus noise from the context."""
    generator = np.random.default_rng(0)

    def encode_column(column):
        codes, distinct = pd.factorize(candidates[column])
        return generator.normal(size=(len(distinct), 200))[codes]

    spelling, country = 2 * encode_column("name"), encode_column("country")
    vectors = spelling + country + 0.5 * generator.normal(size=country.shape)
    targets = {}
    for name, rows in candidates[candidates["kind"] == "true"].groupby("target"):
        first, second = rows.index[:2]
        mixture = 0.65 * country[first] + second_weight * country[second]
        targets[name] = spelling[first] + mixture + 0.3 * generator.normal(size=200)
    gains, weights = fit_mixtures(pd.DataFrame(targets).T, candidates, vectors)

    # The gain exceeds that of the post's null with or without a mixture.
    assert estimate_median(gains["true"] - gains["matched"]).low > 0
    difference = estimate_median(gains["true"] - gains["wrong country"])
    assert difference.low > 0.1 if second_weight else difference.low < 0 < difference.high
    if second_weight:
        london = weights[candidates.query("kind == 'true' and target == 'London'").index]
        assert london.tolist() == pytest.approx([0.65, 0.35], abs=0.08)


@pytest.mark.parametrize("fraction", [-0.1, 0, 0.21, 1.2])
def test_displacement_follows_the_great_circle_over_the_antimeridian(fraction):
    sphere = Geod(a=6371e3, b=6371e3)
    azimuth, _, length = sphere.inv(140, 36, -122, 38)
    lon, lat, back_azimuth = sphere.fwd(140, 36, azimuth, fraction * length)
    lon, lat, _ = sphere.fwd(lon, lat, back_azimuth + 90, 800e3)  # perpendicular to the track
    vectors = (to_vectors(*position) for position in [(36, 140), (38, -122), (lat, lon)])
    assert project_along_track(*vectors).item() == pytest.approx(fraction, abs=1e-6)


def test_probe_is_not_trained_on_ambiguous_names(llama, cities, referents):
    model, template = gw.load_model(llama), TEMPLATES["city"]
    places = gw.distinct_prompts(cities.head(300), template, position="name", model=model)
    moved = places.assign(lat=places["lat"].mask(places["name"].isin(referents["name"]), -80))
    assert (moved["lat"] != places["lat"]).any()
    worlds = (
        WorldScale(t, make_folds(t), gw.read_residuals(model, t, template)) for t in (places, moved)
    )
    original, modified = (study_mixtures(model, w, referents, places.head(10)) for w in worlds)
    pd.testing.assert_frame_equal(original.predictions, modified.predictions)
    np.testing.assert_allclose(original.referents.groupby("name")["weight"].sum(), 1)
