import pytest
from synthetic import make_lognormal_errors


@pytest.fixture(scope="module")
def places(cities):
    return cities.iloc[::3]


@pytest.fixture
def noise(places):
    return make_lognormal_errors(places)
