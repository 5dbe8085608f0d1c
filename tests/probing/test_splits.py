"""Folds by name, group, block and `split` column."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold, ShuffleSplit, cross_val_predict
from synthetic import make_synthetic_layers

import geoworld as gw
from geoworld.earth.sphere import compute_pairwise_km, to_vectors
from geoworld.probing.splits import assign_name_folds, make_folds


@pytest.fixture(scope="module")
def places(cities):
    return cities.drop_duplicates("name").iloc[::10]


@pytest.mark.parametrize(
    "respell",
    [
        str.upper,
        lambda name: name[0] + "\u200b" + name[1:],
        lambda name: "\ufeff" + name + "\u00ad\u200e\ufe0f ",
        lambda name: name.replace(" ", "\u00a0").replace("ã", "a\u0303").replace("a", "ａ"),
    ],
)
def test_spellings_of_one_name_share_a_fold(cities, respell):
    places = cities.head(300)
    both = pd.concat([places, places.assign(name=places["name"].map(respell))])
    first, second = assign_name_folds(both).reshape(2, -1)
    np.testing.assert_array_equal(first, second)
    assert len(set(first)) == 5
    first, second = gw.hold_out_groups(both, "name", 5).test_fold.reshape(2, -1)
    np.testing.assert_array_equal(first, second)


def test_namesakes_share_a_fold_under_every_template(cities):
    folds = pd.Series(assign_name_folds(cities), cities["name"])
    assert folds.groupby(level=0).nunique().max() == 1
    distinct = gw.distinct_prompts(cities, "{name}").iloc[::-1]
    np.testing.assert_array_equal(
        assign_name_folds(distinct), folds.groupby(level=0).first()[distinct["name"]]
    )


@pytest.mark.parametrize(
    "create_splitter",
    [
        lambda places: gw.hold_out_groups(places, "continent"),
        lambda places: gw.hold_out_groups(places, "country", n_splits=5),
        gw.hold_out_blocks,
        lambda _: KFold(3),
    ],
)
def test_splitters_give_same_predictions_as_scikit_learn(places, create_splitter):
    residuals, alphas = make_synthetic_layers(places, [1]), [1.0, 1e2, 1e4]
    x, y = residuals[:, 0].astype(float), places[["lat", "lon"]]
    expected = cross_val_predict(RidgeCV(alphas=alphas), x, y, cv=create_splitter(places))
    actual = gw.probe_layers(residuals, places, create_splitter(places), alphas=alphas).predictions[
        0
    ]
    np.testing.assert_allclose(actual[["lat", "lon"]], expected, atol=1e-6)


def test_held_out_countries_remove_label_signal_but_not_coordinates(places):
    labels = make_synthetic_layers(
        places, [3], 150, signal=pd.get_dummies(places["country"]).to_numpy()
    )
    by_country = gw.hold_out_groups(places, "country", n_splits=5)
    assert (
        pd.Series(by_country.test_fold).groupby(places["country"].to_numpy()).nunique().max() == 1
    )

    def compute_r2(residuals, folds):
        return gw.probe_layers(residuals, places, folds).scores["r2_lon"].item()

    assert compute_r2(labels, None) > 0.6 > 0.1 > compute_r2(labels, by_country)
    assert compute_r2(make_synthetic_layers(places, [3]), by_country) > 0.9


def test_blocks_keep_neighbours_together_across_the_antimeridian(cities):
    neighbours = pd.DataFrame({"lat": -17.0, "lon": [179.99, -179.99]})
    table = pd.concat([neighbours, cities[["lat", "lon"]].iloc[::3]], ignore_index=True)
    folds = gw.hold_out_blocks(table).test_fold
    assert folds[0] == folds[1]
    interleaved = np.arange(len(table)) % 5
    vectors = to_vectors(table["lat"], table["lon"])
    block_km, interleaved_km = (
        np.median(compute_pairwise_km(vectors[f == 0], vectors[f != 0]).min(axis=1))
        for f in (folds, interleaved)
    )
    assert block_km > 3 * interleaved_km


def test_invalid_splits_raise(places):
    with pytest.raises(ValueError, match="too few for 9 folds"):
        gw.hold_out_groups(places, "continent", n_splits=9)
    with pytest.raises(ValueError, match="needs that column"):
        gw.hold_out_groups(places, "province")
    for splitter in (ShuffleSplit(9, random_state=0), gw.hold_out_blocks(places[:100])):
        with pytest.raises(ValueError, match="at most once"):
            gw.probe_layers(make_synthetic_layers(places, [1]), places, splitter)


def test_make_folds_prefers_split_column_to_names(places):
    np.testing.assert_array_equal(make_folds(places, 3, seed=1), assign_name_folds(places, 3, 1))
    is_test = np.arange(len(places)) < 20
    table = places.assign(split=np.where(is_test, "Test", "train"))
    np.testing.assert_array_equal(make_folds(table, 3), np.where(is_test, 0, -1))


def test_make_folds_raises_for_too_few_places_or_one_position(places):
    assert len(make_folds(places.head(13))) == 13
    with pytest.raises(ValueError, match="smallest training set has 9 of 12"):
        make_folds(places.head(12))
    with pytest.raises(ValueError, match="one position"):
        make_folds(places.assign(lat=1.0, lon=2.0))
