"""Do the activations hold a land map? A probe trained on one hemisphere, scored on the other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

from geoworld.cache import Arrays, cache_arrays
from geoworld.probing.selection import select_best
from geoworld.progress import show_progress
from geoworld.stats.resampling import Replicates
from geoworld.studies.map_quality import LandMap

#: C = 1 / alpha, on standardised features: from near a mean difference to the widest margin.
INVERSE_PENALTIES = (1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0)


@dataclass(frozen=True)
class HiddenMap:
    """Scores for every cell, each from a probe that was not trained on it."""

    probe: LandMap  #: trained on the other hemisphere
    leaky: LandMap  #: trained on a random half of the cell's hemisphere
    #: By ``trained_on``: the ``layer`` and ``C`` with the best cross-validated ``auroc`` there.
    chosen: pd.DataFrame


def _split_hemispheres(grid: pd.DataFrame) -> dict[str, np.ndarray]:
    return {"east": (grid["lon"] >= 0).to_numpy(), "west": (grid["lon"] < 0).to_numpy()}


def _predict_logits(
    x: np.ndarray, y: np.ndarray, is_train: np.ndarray, is_test: np.ndarray, cs: Sequence[float]
) -> np.ndarray:
    """Return (len(cs), test rows). Each fit starts from the last."""
    if len(np.unique(y[is_train])) < 2:
        return np.zeros((len(cs), is_test.sum()))
    scaler = StandardScaler().fit(x[is_train])
    x_train, x_test = scaler.transform(x[is_train]), scaler.transform(x[is_test])
    probe = LogisticRegression(warm_start=True, max_iter=2000, tol=1e-6)
    fits = (probe.set_params(alpha=1 / c).fit(x_train, y[is_train]) for c in cs)
    return np.array([fit.decision_function(x_test) for fit in fits])


@cache_arrays
def _cross_validate(x: np.ndarray, y: np.ndarray, folds: np.ndarray) -> Arrays:
    """Return each penalty's ``auroc``, averaged over the folds that have both classes."""
    x, aurocs = x.astype(float), []
    for is_test in (folds == fold for fold in np.unique(folds) if np.ptp(y[folds == fold])):
        logits = _predict_logits(x, y, ~is_test, is_test, INVERSE_PENALTIES).round(6)
        aurocs.append([roc_auc_score(y[is_test], row) for row in logits])
    return {"auroc": np.mean(aurocs or [[0.5] * len(INVERSE_PENALTIES)], axis=0)}


def study_hidden_map(
    read_layer: Callable[[int], np.ndarray], layers: Sequence[int], grid: pd.DataFrame, seed: int
) -> HiddenMap:
    """Probe for land across hemispheres, both ways, where `read_layer` gives (cells, features).

    The layer and the penalty are selected over six 30° folds of longitude in the training half.
    """
    y, folds = grid["land"].to_numpy(dtype=int), (grid["lon"] // 30).to_numpy()
    hemispheres, rows = _split_hemispheres(grid), []
    with show_progress("Probing for land", len(layers), "layer") as bar:
        for layer, x in zip(layers, map(read_layer, layers), strict=True):
            for name, mask in hemispheres.items():
                aurocs = _cross_validate(x[mask], y[mask], folds[mask])["auroc"]
                rows += [(name, layer, *row) for row in zip(INVERSE_PENALTIES, aurocs, strict=True)]
            bar.update()
    candidates = pd.DataFrame(rows, columns=["trained_on", "layer", "C", "auroc"])
    chosen = select_best(candidates, -candidates["auroc"], by="trained_on")

    scores, leaky = np.empty((2, len(grid)))
    is_even = np.random.default_rng(seed).permutation(len(grid)) % 2 == 0
    for name, layer, c, _ in chosen.itertuples():
        x, mask = read_layer(layer).astype(float), hemispheres[name]
        scores[~mask] = _predict_logits(x, y, mask, ~mask, [c])[0]
        for half in (is_even, ~is_even):
            leaky[mask & half] = _predict_logits(x, y, mask & ~half, mask & half, [c])[0]
    return HiddenMap(LandMap(grid, scores, seed), LandMap(grid, leaky, seed), chosen)


def fit_latitude_baseline(grid: pd.DataFrame, seed: int = 0) -> LandMap:
    """Score each cell by the proportion of land in its 10° of latitude in the other hemisphere."""
    bands, scores = grid["lat"] // 10, np.empty(len(grid))
    for mask in _split_hemispheres(grid).values():
        scores[~mask] = bands[~mask].map(grid["land"][mask].groupby(bands[mask]).mean())
    return LandMap(grid, scores, seed)


def compute_hemisphere_auroc(land_map: LandMap) -> Replicates:
    """Return the mean of the east's AUROC and the west's, as each has its own probe."""
    east, west = map(land_map.compute_auroc, _split_hemispheres(land_map.grid).values())
    return (east + west) / 2


def synthesize_activations(grid: pd.DataFrame, has_land: bool, seed: int = 0) -> np.ndarray:
    """Return three layers that encode the coordinates and, with `has_land`, land in the middle."""
    generator, angles = np.random.default_rng(seed), np.radians(grid[["lat", "lon"]].to_numpy())
    waves = np.hstack([f(k * angles) for f in (np.sin, np.cos) for k in (1, 2, 4)])
    layers = [
        waves @ generator.normal(size=(waves.shape[1], 48)) + generator.normal(size=(len(grid), 48))
        for _ in range(3)
    ]
    layers[1] += has_land * np.outer(grid["land"], generator.normal(0, 0.7, size=48))
    return np.array(layers)
