"""A scikit-learn estimator in place of the ridge probe."""

from typing import Any

import joblib
import numpy as np
import sklearn

from geoworld.cache import Arrays, compute_digest, hash_module_source, load_or_compute_arrays
from geoworld.probing.candidates import align_residuals, get_layer_key
from geoworld.probing.results import Sweep


def refit_sweep(
    sweep: Sweep, residuals: Any, estimator: Any, training_size: int | None = None, seed: int = 0
) -> Sweep:
    """Fit `estimator` to the positions, on the folds and the selected layers of `sweep`.

    `training_size` trains on a random subset; with one `seed`, larger ones contain the smaller.
    """
    residuals = align_residuals(residuals, sweep.places)
    y_true, layers = sweep.y_true.to_numpy(), sweep.chosen["layer"]

    def predict_folds() -> Arrays:
        positions = np.full(y_true.shape, np.nan)
        for layer, folds in layers.groupby(layers).groups.items():
            x = np.asarray(residuals[:, layer], dtype=float)
            for is_test in (sweep.folds == fold for fold in folds):
                rows = np.random.default_rng(seed).permutation(np.flatnonzero(~is_test))
                rows = rows[:training_size]
                fit = sklearn.clone(estimator).fit(x[rows], y_true[rows])
                positions[is_test] = fit.predict(x[is_test])
        return {"positions": positions}

    inputs = [get_layer_key(residuals, layer) for layer in layers], y_true, sweep.folds
    code = hash_module_source(__name__), hash_module_source("geoworld.probing.estimator")
    method = joblib.hash(estimator), sklearn.__version__, training_size, seed
    arrays = load_or_compute_arrays("fits", compute_digest(code, method, inputs), predict_folds)
    return Sweep.from_positions(sweep.places, sweep.folds, arrays["positions"])
