"""Synthetic shapes, analogies and clusters are recovered."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist
from synthetic import make_synthetic_layers

import geoworld as gw
from geoworld.earth.sphere import to_vectors
from geoworld.studies.geometry import embed_umap, score_analogies, tabulate_encoding_gains


@pytest.fixture(scope="module")
def places(cities):
    return cities.iloc[::12]


def make_shapes(places):
    lat, lon = np.radians(places[["lat", "lon"]].to_numpy().T)
    return {
        "Flat map": np.column_stack([lat, lon]),
        "Bent map": np.column_stack([lat, lon, lon**2]),
        "Cylinder": np.column_stack([lat, np.cos(lon), np.sin(lon)]),
        "Sphere": to_vectors(places["lat"], places["lon"]),
    }


@pytest.mark.parametrize("shape", ["Bent map", "Cylinder", "Sphere"])
def test_encoded_shape_has_highest_gain_on_held_out_countries(places, shape):
    shapes, folds = make_shapes(places), gw.hold_out_groups(places, "country", 5).test_fold
    x = make_synthetic_layers(places, [3], signal=shapes[shape])[:, 0]
    assert tabulate_encoding_gains(x, shapes, folds).mean().idxmax() == shape


def test_country_labels_fit_sphere_unless_countries_are_held_out(places, generator):
    codes, shapes = pd.factorize(places["country"])[0], make_shapes(places)
    x = generator.normal(size=(codes.max() + 1, 64))[codes]
    by_country = gw.hold_out_groups(places, "country", 5).test_fold
    assert tabulate_encoding_gains(x, shapes, np.arange(len(x)) % 5)["Sphere"].mean() > 0.1
    assert tabulate_encoding_gains(x, shapes, by_country)["Sphere"].mean() < 0.01


@pytest.mark.parametrize("capital_direction", [1, 0])
def test_analogies_find_capitals_only_with_capital_direction(generator, capital_direction):
    countries, rows = generator.normal(size=(60, 80)), np.arange(60) * 5
    pool = (
        np.repeat(countries, 5, axis=0)
        + 0.3 * generator.normal(size=(300, 80))
        + generator.normal(size=80)
    )
    pool[rows] += capital_direction * 0.5 * generator.normal(size=80)
    accuracy, control = (score_analogies(countries, pool, rows, e).mean() for e in (rows, rows + 1))
    assert accuracy > 0.9 > 0.1 > control if capital_direction else accuracy < 0.4


@pytest.mark.slow
def test_umap_separates_synthetic_clusters(generator):
    labels = np.arange(200) % 2
    xy = embed_umap(generator.normal(size=(200, 20)) + 3 * labels[:, None])["xy"]
    assert max(pdist(xy[labels == k]).mean() for k in (0, 1)) < pdist(xy).mean() / 2
