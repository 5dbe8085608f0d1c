"""The ridge probe as a scikit-learn estimator."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from geoworld.probing.ridge import Features, TrainingSet, check_alphas


class RidgeProbe(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Ridge regression whose penalty is chosen by leave-one-out, like ``RidgeCV``.

    Parameters
    ----------
    alphas
        The penalties to select from. By default a grid that spans the features' eigenvalues.
    device
        Where to compute, always in float64. By default the GPU, if there is one.

    Attributes
    ----------
    coef_, intercept_, alpha_
        As in :class:`sklearn.linear_model.RidgeCV`.

    Examples
    --------
    >>> x = np.arange(20.0)[:, None]
    >>> RidgeProbe().fit(x, 3 * x[:, 0] + 1).predict([[30.0]]).round().tolist()
    [91.0]
    """

    def __init__(self, alphas: ArrayLike | None = None, device: str | None = None) -> None:
        self.alphas = alphas
        self.device = device

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit (samples, features) to one target or several."""
        x, targets = validate_data(
            self, X, y, dtype=np.float64, multi_output=True, y_numeric=True, ensure_min_samples=2
        )
        is_train = np.ones(len(x), dtype=bool)
        training_set = TrainingSet(Features(x, self.device), is_train, check_alphas(self.alphas))
        fit, _ = training_set.fit(targets.reshape(len(x), -1))
        columns = 0 if targets.ndim == 1 else slice(None)
        self.coef_, self.intercept_ = fit.coef.T[columns], fit.intercept[columns]
        self.alpha_ = fit.alpha
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Apply the fitted map."""
        check_is_fitted(self)
        return (
            validate_data(self, X, dtype=np.float64, reset=False) @ self.coef_.T + self.intercept_
        )
