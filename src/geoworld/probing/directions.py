"""Directions in activation space, from class means, logistic probes and regressions."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

from geoworld.cache import Arrays, cache_arrays


def compute_mean_differences(x: np.ndarray, labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return (classes, hidden size): each class's mean minus the mean of all the other rows."""
    is_member = (classes[:, None] == labels).astype(float)
    return (normalize(is_member, "l1") - normalize(1 - is_member, "l1")) @ x


@cache_arrays
def _fit_logistic(x: np.ndarray, labels: np.ndarray) -> Arrays:
    # One scale for all the features, so that the weights are directions in the stream itself.
    mean, scale = x.mean(axis=0, dtype=float), float(x.std(axis=0, dtype=float).mean()) or 1.0
    # NumPy's and SciPy's thread pools compete inside L-BFGS; one thread is three times as fast.
    with threadpool_limits(1):
        fit = LogisticRegression(alpha=100, tol=1e-6, max_iter=3000).fit((x - mean) / scale, labels)
    coef, intercept = fit.coef_ / scale, fit.intercept_ - fit.coef_ @ mean / scale
    if len(fit.classes_) == 2:
        coef, intercept = np.vstack([-coef, coef]), np.hstack([-intercept, intercept])
    return {"classes": fit.classes_, "coef": coef, "intercept": intercept}


def score_logistic_probe(x: np.ndarray, labels: np.ndarray, is_train: np.ndarray) -> np.ndarray:
    """Fit a logistic probe on the rows `is_train`, and tell which other rows it gets right."""
    fit = _fit_logistic(x[is_train], labels[is_train])
    predicted = fit["classes"][(x[~is_train] @ fit["coef"].T + fit["intercept"]).argmax(axis=1)]
    return np.asarray(predicted == labels[~is_train])


def compare_directions(x: np.ndarray, labels: np.ndarray, is_train: np.ndarray) -> np.ndarray:
    """Return the cosine of each class's probe on `is_train` with its mean difference elsewhere.

    On the same rows the two would agree even for noise.
    """
    fit = _fit_logistic(x[is_train], labels[is_train])
    is_shared = np.isin(fit["classes"], labels[~is_train])
    means = compute_mean_differences(x[~is_train], labels[~is_train], fit["classes"][is_shared])
    return np.vecdot(normalize(fit["coef"][is_shared]), normalize(means))


def regress_activations(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return (columns, hidden size): the mean change of `x` for one unit of each column of `y`."""
    return np.linalg.lstsq(y - y.mean(axis=0), x - x.mean(axis=0))[0]


def randomize_directions(vectors: np.ndarray, seed: int = 0) -> np.ndarray:
    """Return random vectors with the norms of `vectors`."""
    noise = np.random.default_rng(seed).normal(size=vectors.shape)
    norms, noise_norms = (np.linalg.norm(x, axis=-1, keepdims=True) for x in (vectors, noise))
    return noise * norms / noise_norms
