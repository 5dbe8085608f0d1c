"""Folds: one whole number a place, where −1 means training only."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.spatial import KDTree
from sklearn.model_selection import BaseCrossValidator, PredefinedSplit

from geoworld.earth.names import make_name_key
from geoworld.earth.positions import parse_coordinates
from geoworld.earth.sphere import make_fibonacci_lattice, to_vectors

MIN_TRAINING_PLACES = 10
type Folds = ArrayLike | BaseCrossValidator | None


def assign_name_folds(places: pd.DataFrame, fold_count: int = 5, seed: int = 0) -> np.ndarray:
    """Assign each unique ``name`` to one of `fold_count` folds, shuffled with `seed`.

    Namesakes share a fold, as do names that differ only in case or invisible characters. Tables
    with the same names get the same folds in any order, so templates can be compared by place.
    """
    names: Any = np.arange(len(places))
    if "name" in places:
        names = _merge_spellings(places["name"].astype(str))
    codes, unique_names = pd.factorize(names, sort=True)
    return np.random.default_rng(seed).permutation(len(unique_names))[codes] % fold_count


def _merge_spellings(values: pd.Series) -> pd.Series:
    """Replace each text by the first, in sorted order, of those with its `make_name_key`."""
    if not pd.api.types.is_string_dtype(values):
        return values
    spellings = sorted(values.dropna().unique(), reverse=True)
    first_spelling = {make_name_key(text): text for text in spellings}
    return values.map({text: first_spelling[make_name_key(text)] for text in spellings})


def split_folds(places: pd.DataFrame) -> np.ndarray:
    """Return the folds that a table's ``split`` column gives.

    It holds ``train`` and ``test`` in any case, or else fold numbers.

    >>> split_folds(pd.DataFrame({"split": ["Train", "test", "train"]})).tolist()
    [-1, 0, -1]
    """
    if "split" not in places:
        raise ValueError(f"The places have no column 'split', only {list(places.columns)}.")
    labels = places["split"].astype(str).str.strip().str.lower()
    named_ids = labels.map({"train": -1, "training": -1, "test": 0, "testing": 0})
    ids = named_ids if named_ids.notna().any() else pd.to_numeric(labels, errors="coerce")
    if (is_invalid := ~((ids >= -1) & (ids % 1 == 0))).any():
        rows = places[is_invalid].filter(["name", "split"]).head(5).to_string(index=False)
        raise ValueError(
            "The column split must hold train and test, or else fold numbers, for every place. "
            f"Correct these:\n{rows}"
        )
    return np.asarray(ids, dtype=np.int64)


def keep_first_fold(folds: np.ndarray) -> np.ndarray:
    """Keep fold 0 for testing and train on the rest: 80/20, given five folds."""
    return np.where(folds == 0, 0, -1)


def hold_out_groups(places: pd.DataFrame, by: str, n_splits: int | None = None) -> PredefinedSplit:
    """Return a scikit-learn splitter that keeps each country, continent or other group whole.

    With ``n_splits`` the groups are assigned to folds of even size; without, each is a fold.

    >>> hold_out_groups(pd.DataFrame({"country": list("ABAC")}), "country").test_fold.tolist()
    [0, 1, 0, 2]
    """
    if by not in places or places[by].isna().any():
        raise ValueError(f"Holding out by {by!r} needs that column, with a value for every place.")
    folds, groups = pd.factorize(_merge_spellings(places[by]), sort=True)
    if len(groups) < (n_splits or 2):
        raise ValueError(
            f"The places fill {len(groups)} {by} groups, too few for {n_splits or 2} folds."
        )
    if n_splits is not None:
        # Largest first, each into the lightest fold. GroupKFold does the same, but breaks ties
        # differently on different CPUs.
        sizes, loads = np.bincount(folds), np.zeros(n_splits)
        group_folds = np.empty(len(sizes), dtype=int)
        for group in np.argsort(-sizes, kind="stable"):
            group_folds[group] = loads.argmin()
            loads[group_folds[group]] += sizes[group]
        folds = group_folds[folds]
    return PredefinedSplit(folds)


def hold_out_blocks(
    places: pd.DataFrame, n_blocks: int = 200, n_splits: int = 5
) -> PredefinedSplit:
    """Return a splitter that keeps whole each of ``n_blocks`` blocks of about equal area.

    A block is the part of the sphere nearest to one point of an even lattice, so none is cut by
    the antimeridian or shrinks toward a pole. 200 blocks are about 1,600 km across.
    """
    vectors = to_vectors(*parse_coordinates(places).to_numpy().T)
    block = KDTree(make_fibonacci_lattice(n_blocks)).query(vectors)[1]
    return hold_out_groups(pd.DataFrame({"block": block}), "block", n_splits)


def _read_splitter(splitter: Any, places: pd.DataFrame) -> np.ndarray:
    ids = np.full(len(places), -1)
    for fold, (train, test) in enumerate(splitter.split(places)):
        if len(train) + len(test) != len(places) or (ids[test] >= 0).any():
            raise ValueError(
                "The splitter must be for these places, test each at most once, and train on "
                "all the rest."
            )
        ids[test] = fold
    return ids


def check_folds(folds: Folds, places: pd.DataFrame) -> np.ndarray:
    """Return valid folds, by default five :func:`assign_name_folds`, or raise."""
    if hasattr(folds, "get_n_splits"):
        folds = _read_splitter(folds, places)
    ids = assign_name_folds(places) if folds is None else np.asarray(folds)
    if ids.shape != (len(places),):
        raise ValueError(
            f"folds needs one number for each of the {len(places)} places, not shape {ids.shape}."
        )
    if ids.dtype.kind not in "iuf" or not np.all((ids >= -1) & (ids % 1 == 0)):
        raise ValueError(
            "folds must be whole numbers: 0, 1, … for test folds, -1 for training only."
        )
    ids = ids.astype(np.int64)
    training_size = len(ids) - np.unique(ids[ids >= 0], return_counts=True)[1].max(initial=0)
    if training_size < MIN_TRAINING_PLACES:
        raise ValueError(
            f"Too few places: the smallest training set has {training_size} of {len(ids)}, and "
            f"a probe needs {MIN_TRAINING_PLACES}. Add places, or hold fewer out at a time."
        )
    if ids.max() < 0:
        raise ValueError("Every fold is -1, which leaves no place to test on.")
    return ids


def make_folds(places: pd.DataFrame, fold_count: int = 5, seed: int = 0) -> np.ndarray:
    """Return the folds of the ``split`` column, or else by name; raise if no probe can use them."""
    folds = (
        split_folds(places) if "split" in places else assign_name_folds(places, fold_count, seed)
    )
    folds = check_folds(folds, places)
    if len(places.filter(["lat", "lon"]).drop_duplicates()) == 1:
        raise ValueError("All the places have one position, so there is nothing to predict.")
    return folds
