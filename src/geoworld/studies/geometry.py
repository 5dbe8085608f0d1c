"""What shape do the cities' activations have?"""

import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.preprocessing import normalize

from geoworld.cache import Arrays, cache_arrays


def tabulate_encoding_gains(
    x: np.ndarray, shapes: Mapping[str, np.ndarray], folds: np.ndarray
) -> pd.DataFrame:
    """Predict `x` from each of `shapes`' coordinates, out of fold, and return each row's gain.

    The gain is the squared error saved over the training mean, in units of that baseline's mean
    squared error. Its mean is the held-out R².
    """

    def compute_errors(coordinates: np.ndarray) -> np.ndarray:
        predicted = cross_val_predict(LinearRegression(), coordinates, x, cv=PredefinedSplit(folds))
        return np.asarray(((x - predicted) ** 2).sum(axis=1))

    x = x.astype(float)
    baseline = compute_errors(np.zeros((len(x), 1)))
    gains = {name: baseline - compute_errors(values) for name, values in shapes.items()}
    return pd.DataFrame(gains) / baseline.mean()


def score_analogies(
    sources: np.ndarray, pool: np.ndarray, targets: np.ndarray, examples: np.ndarray
) -> np.ndarray:
    """Tell, for each row of `sources`, whether adding the others' mean offset gives its target.

    `targets` and `examples` are row indices of `pool`; the offset runs from each source to its
    example. The prediction is the nearest row of `pool` by centred cosine.
    """
    offsets, centre = pool[examples] - sources, pool.mean(axis=0)
    shifted = sources + (offsets.sum(axis=0) - offsets) / (len(sources) - 1)
    return np.asarray(((shifted - centre) @ normalize(pool - centre).T).argmax(axis=1) == targets)


@cache_arrays
def embed_umap(x: np.ndarray, seed: int = 0) -> Arrays:
    """Return a two-dimensional UMAP of the centred rows, by cosine, as ``xy``."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ImportWarning)  # of the optional TensorFlow
        from umap import UMAP  # compiles for some seconds on import

    options = {"random_state": seed, "n_jobs": 1, "n_epochs": 200, "compatibility_layout": True}
    return {"xy": UMAP(metric="cosine", **options).fit_transform(x - x.mean(axis=0))}
