"""Predictions that use no language model, each as a sweep on the probe's folds."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from geoworld.earth.sphere import to_lat_lon, to_vectors
from geoworld.probing.results import Sweep

NGRAM_COUNT = 2048


def fit_centroid_baseline(places: pd.DataFrame, folds: np.ndarray, by: str | None = None) -> Sweep:
    """Predict the spherical centroid of the training places.

    With `by`, a column such as ``"country"``, it is that of the training places with the same
    value, where there are any.
    """
    vectors = pd.DataFrame(to_vectors(places["lat"], places["lon"])).assign(count=1)

    def sum_training_rows(groups: np.ndarray) -> np.ndarray:
        held_out = vectors.groupby([groups, folds]).transform("sum")
        return (vectors.groupby(groups).transform("sum") - held_out).to_numpy(copy=True)

    sums = sum_training_rows(np.zeros(len(places)))
    if by is not None:
        group_sums = sum_training_rows(places[by].to_numpy())
        sums = np.where(group_sums[:, 3:] > 0, group_sums, sums)
    sums[(folds < 0) | (sums[:, 3] == 0)] = np.nan
    return Sweep.from_positions(places, folds, np.column_stack(to_lat_lon(sums[:, :3])))


def fit_mean_baseline(places: pd.DataFrame, folds: np.ndarray) -> Sweep:
    """Predict the training places' mean latitude and longitude, toward which ridge shrinks."""
    positions = np.full((len(places), 2), np.nan)
    for fold in np.unique(folds[folds >= 0]):
        positions[folds == fold] = places.loc[folds != fold, ["lat", "lon"]].mean()
    return Sweep.from_positions(places, folds, positions)


def compute_ngram_features(
    places: pd.DataFrame, columns: Sequence[str] = ("name",), one_hot: str | None = None
) -> np.ndarray:
    """Return features for :func:`probe_layers` from the spelling of `columns`, (places, features).

    They are the TF-IDF weights of the commonest runs of one to four letters, which use no
    coordinates, then an indicator for each value of the column `one_hot`.
    """
    texts = [" ".join(row) for row in places[list(columns)].astype(str).to_numpy()]
    options = {"analyzer": "char_wb", "ngram_range": (1, 4)}
    counter = TfidfVectorizer(**options, use_idf=False, norm=None)
    totals = counter.fit_transform(texts).sum(axis=0).A1
    # A stable sort: scikit-learn's max_features breaks ties differently on different CPUs.
    vocabulary = counter.get_feature_names_out()[np.argsort(-totals, kind="stable")[:NGRAM_COUNT]]
    parts = [TfidfVectorizer(**options, vocabulary=vocabulary).fit_transform(texts)]
    if one_hot:
        parts.append(sparse.csr_matrix(pd.get_dummies(places[one_hot]).to_numpy()))
    return sparse.hstack(parts, format="csr", dtype=np.float32).toarray()
