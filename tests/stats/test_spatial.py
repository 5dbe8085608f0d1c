"""Spatial autocorrelation, and counts of regions."""

import numpy as np
import pytest

from geoworld.earth.sphere import compute_pairwise_km, to_vectors
from geoworld.stats.spatial import compute_morans_i, count_regions


@pytest.fixture(scope="module")
def places(cities):
    return cities.iloc[::12]


def test_morans_i_follows_its_formula_and_corrects_for_many_tests(places, generator):
    vectors = to_vectors(places["lat"], places["lon"])
    values = generator.normal(size=(len(places), 300))
    values[:, 0] += 2 * vectors[:, 2]
    actual = compute_morans_i(values, places)
    nearest, z = (
        np.argsort(compute_pairwise_km(vectors, vectors), axis=1)[:, 1:9],
        values[:, 0] - values[:, 0].mean(),
    )
    assert actual["I"][0] == pytest.approx(z @ z[nearest].mean(axis=1) / (z @ z), abs=1e-5)
    assert actual.index[actual["significant"]].tolist() == [0]


def test_count_regions_separates_distant_countries(places):
    is_active = np.column_stack(
        [places["country"].isin(countries) for countries in (["Japan"], ["Japan", "Nigeria"])]
    )
    assert count_regions(is_active, places).tolist() == [1, 2]
