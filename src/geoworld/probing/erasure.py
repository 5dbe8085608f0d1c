"""Removing a concept from activations. Each eraser is fitted on training rows `x`."""

from collections.abc import Callable

import numpy as np

Eraser = Callable[[np.ndarray], np.ndarray]


def fit_leace(x: np.ndarray, concept: np.ndarray) -> Eraser:
    """Return the least affine change that leaves no covariance with `concept`.

    Belrose et al. (2023) give r(x) = x − W⁺ P W (x − μ), where W whitens x and P projects onto
    the columns of W Σxz. Expanding P turns that into two least-squares fits, which do not square
    the condition number as a covariance matrix would: predict `concept` from x, then subtract
    what that prediction explains of x.
    """
    mean = x.mean(axis=0, dtype=float)
    centred, targets = x - mean, np.reshape(concept, (len(x), -1))
    coefficients = np.linalg.lstsq(centred, targets - targets.mean(axis=0, dtype=float))[0]
    # `rcond` drops the rounding noise that collinear concepts, such as one-hot labels, leave.
    loadings = np.linalg.lstsq(centred @ coefficients, centred, rcond=1e-10)[0]
    return lambda rows: rows - (rows - mean) @ coefficients @ loadings


def measure_removed_variance(x: np.ndarray, eraser: Eraser) -> float:
    """Return the mean squared change that `eraser` makes, as a proportion of the variance."""
    return float(((eraser(x) - x) ** 2).mean() / x.var(axis=0, dtype=float).mean())


def fit_random_eraser(x: np.ndarray, proportion: float, seed: int = 0) -> Eraser:
    """Return an eraser of enough random directions to remove that `proportion` of the variance."""
    mean = x.mean(axis=0, dtype=float)
    basis = np.linalg.qr(np.random.default_rng(seed).normal(size=(x.shape[1],) * 2))[0]
    variances = ((x - mean) @ basis).var(axis=0)
    variances /= variances.sum()
    # The last direction is removed only in part, so that the match is exact.
    strength = np.sqrt(((proportion - variances.cumsum() + variances) / variances).clip(0, 1))
    return lambda rows: rows - ((rows - mean) @ basis * strength) @ basis.T
