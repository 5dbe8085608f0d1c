"""Statistics over pairs of rows: cosines, and representational similarity."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.spatial.distance import squareform
from scipy.stats import rankdata
from sklearn.preprocessing import normalize

from geoworld.stats.estimates import compute_pearson

_PERMUTATION_COUNT = 199


def compute_cosines(x: np.ndarray, centre: bool = True) -> np.ndarray:
    """Return the cosine of each pair of rows; with `centre`, after subtracting their mean."""
    x = x.astype(float)
    unit = normalize(x - x.mean(axis=0) if centre else x)
    return unit @ unit.T


def match_labels(labels: pd.Series) -> np.ndarray:
    """Return the square mask of the pairs with equal `labels`."""
    codes = pd.factorize(labels)[0]
    return codes[:, None] == codes


def average_pairs(matrix: np.ndarray, mask: np.ndarray | bool = True) -> np.ndarray:
    """Return each row's mean over the entries off the diagonal that `mask` selects."""
    is_selected = mask & ~np.eye(len(matrix), dtype=bool)
    return np.ma.array(matrix, mask=~is_selected).mean(axis=1).filled(np.nan)


def rank_pairs(matrix: np.ndarray) -> np.ndarray:
    """Return the ranks of a square matrix's pairs. Rounding keeps equal pairs tied."""
    return rankdata(squareform(matrix.astype(float), checks=False).round(9)).astype(np.float32)


def rank_dissimilarities(x: np.ndarray) -> np.ndarray:
    """Return :func:`rank_pairs` of one minus the centred cosine."""
    return rank_pairs(1 - compute_cosines(x))


def _residualize(pairs: np.ndarray, confounds: Sequence[np.ndarray]) -> np.ndarray:
    design = np.column_stack([np.ones(len(pairs)), *confounds])
    return pairs - design @ np.linalg.lstsq(design.T @ design, design.T @ pairs)[0]


def correlate_pairs(a: np.ndarray, b: np.ndarray, confounds: Sequence[np.ndarray] = ()) -> float:
    """Return the correlation of two sets of ranked pairs, with `confounds` partialled out."""
    return compute_pearson(_residualize(a, confounds), _residualize(b, confounds))


def compute_mantel_p(
    a: np.ndarray, b: np.ndarray, confounds: Sequence[np.ndarray] = (), seed: int = 0
) -> float:
    """Return Mantel's one-sided p-value. Rows are permuted, since pairs are not independent."""
    a, b = _residualize(a, confounds), _residualize(b, confounds)
    square, generator = squareform(a), np.random.default_rng(seed)
    orders = (generator.permutation(len(square)) for _ in range(_PERMUTATION_COUNT))
    null = [squareform(square[order][:, order], checks=False) @ b for order in orders]
    return float((1 + np.sum(np.array(null) >= a @ b)) / (1 + _PERMUTATION_COUNT))
