"""A cross-validated probe at every layer."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import lru_cache, partial
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from geoworld.cache import Arrays, compute_digest, hash_module_source, load_arrays, save_arrays
from geoworld.devices import select_float64_device
from geoworld.probing.calibration import TrainingTargets
from geoworld.probing.candidates import align_residuals, get_layer_key
from geoworld.probing.parallel import count_workers, run_jobs
from geoworld.probing.readouts import NumericReadout, Readout, find_readout
from geoworld.probing.results import Sweep
from geoworld.probing.ridge import Features, TrainingSet, check_alphas
from geoworld.probing.splits import Folds, check_folds
from geoworld.progress import show_progress

#: By readout: a fold's outputs on its test rows, its alpha and its training loss.
_FoldResults = dict[Any, tuple[np.ndarray, float, float]]


def probe_layers(
    residuals: Any,
    places: pd.DataFrame,
    folds: Folds = None,
    readout: str | Readout = "latlon",
    alphas: ArrayLike | None = None,
    *,
    target: str | Sequence[str] | None = None,
    layers: Sequence[int] | None = None,
    device: str | None = None,
) -> Sweep:
    """Fit a ridge probe for each layer and fold, or find the fits in the cache.

    Parameters
    ----------
    residuals
        From :func:`read_residuals`, or a NumPy array or torch tensor in any dtype, of shape
        (places, layers, hidden size) or, for one layer, (places, hidden size).
    places
        With ``lat`` and ``lon``. An array's rows must be in the same order; residuals from
        :func:`read_residuals` are matched to the places by their prompts.
    folds
        A fold number for each place; −1 is training only. Or a scikit-learn splitter whose
        test sets do not overlap. By default five folds by name.
    readout
        ``"latlon"`` predicts degrees, ``"sphere"`` unit vectors, and ``"cells"`` soft
        membership of cells laid over the training places.
    alphas
        The penalties to select from, by leave-one-out inside each training set. By default a
        grid that spans each layer's eigenvalues.
    target
        A numeric column, or several, to predict in place of the position.
    layers
        Probe only these hidden states.
    device
        Where to compute, always in float64. By default the model's or, for an array, any GPU.
    """
    if target is not None:
        if readout != "latlon":
            raise ValueError(
                f"readout={readout!r} is for positions, so it cannot go with a target."
            )
        readout = NumericReadout(
            (target,) if isinstance(target, str) else (*dict.fromkeys(target),)
        )
    return probe_readouts(residuals, places, folds, [readout], alphas, layers, device)[readout]


def probe_readouts(
    residuals: Any,
    places: pd.DataFrame,
    folds: Folds,
    readouts: Sequence[str | Readout],
    alphas: ArrayLike | None = None,
    layers: Sequence[int] | None = None,
    device: str | None = None,
) -> dict[Any, Sweep]:
    """Like :func:`probe_layers` for several `readouts`, which share each eigendecomposition."""
    by_name = {name: find_readout(name) for name in readouts}
    y_true = by_name[readouts[0]].read_values(places)
    fold_ids, alpha_grid = check_folds(folds, places), check_alphas(alphas)
    device = device or getattr(residuals, "model_device", None)
    residuals, layers = check_residuals(residuals, places, layers)
    if leaking := set(y_true) & set(getattr(residuals, "template_columns", ())):
        raise ValueError(
            f"The template has the field {{{min(leaking)}}}, which gives the probe its target. "
            "Read the residuals without it."
        )
    settings = compute_digest(hash_module_source(__name__), y_true.to_numpy(), fold_ids, alpha_grid)
    keys = {
        (layer, name): compute_digest(settings, layer_key, repr(readout))
        for layer in layers
        for layer_key in [get_layer_key(residuals, layer)]
        for name, readout in by_name.items()
    }
    fits = {pair: arrays for pair, key in keys.items() if (arrays := load_arrays("fits", key))}
    missing = {k: names for k in layers if (names := [n for n in by_name if (k, n) not in fits])}
    test_folds = np.unique(fold_ids[fold_ids >= 0])

    @lru_cache(maxsize=64)  # bounded, for leave-one-group-out with many groups
    def get_targets(name: Any, fold: int) -> TrainingTargets:
        return TrainingTargets(by_name[name], y_true.to_numpy()[fold_ids != fold])

    def iterate_jobs() -> Iterator[Callable[[], _FoldResults]]:
        for layer, names in missing.items():
            values = _read_finite_layer(residuals, layer)
            features = Features(values, device)
            for fold in test_folds:
                targets = {name: get_targets(name, fold) for name in names}
                yield partial(_fit_fold, features, values, fold_ids == fold, targets, alpha_grid)

    job_count, job_bytes = len(missing) * len(test_folds), 16 * len(places) * residuals.shape[2]
    worker_count = count_workers(job_count, job_bytes, select_float64_device(device))
    with (
        show_progress("Probing", len(missing), "layer") as bar,
        closing(run_jobs(iterate_jobs(), worker_count)) as results,
    ):
        for layer, names in missing.items():
            by_fold = list(islice(results, len(test_folds)))
            for name in names:
                fits[layer, name] = _join_folds(fold_ids, [result[name] for result in by_fold])
                save_arrays("fits", keys[layer, name], fits[layer, name])
            bar.update()
        list(results)  # joblib warns of a generator that is closed before its end
    sweeps = {}
    for name, readout in by_name.items():
        outputs = {layer: fits[layer, name].pop("outputs") for layer in layers}
        tables = [pd.DataFrame({"layer": k, "fold": test_folds, **fits[k, name]}) for k in layers]
        table = pd.concat(tables, ignore_index=True)
        table = table.rename(columns={"loss": readout.names.training_loss})
        sweeps[name] = Sweep(places.copy(), readout, fold_ids, outputs, table)
    return sweeps


def check_residuals(
    residuals: Any, places: pd.DataFrame, layers: Sequence[int] | None
) -> tuple[Any, list[int]]:
    """Return `residuals` in the order of `places`, and the layers to probe, or raise."""
    residuals = align_residuals(residuals, places)
    if len(shape := residuals.shape) != 3 or shape[0] != len(places) or 0 in shape:
        raise ValueError(
            f"The residuals have shape {shape}, not ({len(places)} places, layers, hidden size)."
        )
    is_repeat = pd.Series(getattr(residuals, "prompt_ids", [])).duplicated().to_numpy()
    if is_repeat.any():
        names = places.get("name", places.index)
        raise ValueError(
            f"{is_repeat.sum()} places, such as {names[is_repeat].tolist()[0]!r}, were read from "
            "the same tokens as another place, so they would carry conflicting labels or leak "
            "across a split. Read the residuals of "
            "distinct_prompts(places, template, position=position, model=model)."
        )
    layers = sorted({int(layer) for layer in (range(shape[1]) if layers is None else layers)})
    if not layers or layers[0] < 0 or layers[-1] >= shape[1]:
        raise ValueError(f"layers must be numbers from 0 to {shape[1] - 1}, not {layers}.")
    return residuals, layers


def _read_finite_layer(residuals: Any, layer: int) -> np.ndarray:
    values: np.ndarray = residuals[:, layer]
    if not (is_finite := np.isfinite(values.sum(axis=1, dtype=float))).all():
        raise ValueError(
            f"Layer {layer} has non-finite activations in {(~is_finite).sum()} rows, first in row "
            f"{is_finite.argmin()}. If they were computed in float16, use bfloat16 or float32."
        )
    return values


def _fit_fold(
    features: Features,
    values: np.ndarray,
    is_test: np.ndarray,
    targets: Mapping[Any, TrainingTargets],
    alphas: np.ndarray | None,
) -> _FoldResults:
    training_set = TrainingSet(features, ~is_test, alphas)
    fits = {name: target.fit(training_set) for name, target in targets.items()}
    return {
        k: (f.predict(values[is_test]), f.ridge.alpha, f.training_loss) for k, f in fits.items()
    }


def _join_folds(fold_ids: np.ndarray, results: Sequence[tuple[np.ndarray, float, float]]) -> Arrays:
    fold_outputs, alphas, losses = zip(*results, strict=True)
    stacked = np.vstack(fold_outputs)
    outputs = np.full((len(fold_ids), stacked.shape[1]), np.nan)
    outputs[np.argsort(fold_ids, kind="stable")[-len(stacked) :]] = stacked  # fold −1 sorts first
    return {"outputs": outputs, "alpha": np.array(alphas), "loss": np.array(losses)}
