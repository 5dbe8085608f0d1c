"""The forms that activations take: stored residuals, arrays, and named sets of either."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from geoworld.cache import compute_digest


class Candidates:
    """Named feature sets that :func:`probe_layers` takes in place of residuals.

    Each is a list of (residuals, layer) that are concatenated and count as one layer, so
    ``Sweep.selected`` selects among them inside each training set.
    """

    def __init__(self, candidates: Mapping[str, Sequence[tuple[Any, int]]]) -> None:
        self.names, self._parts = list(candidates), list(candidates.values())
        sources = [source for parts in self._parts for source, _ in parts]
        feature_count = max(sum(source.shape[2] for source, _ in parts) for parts in self._parts)
        self.shape = (len(sources[0]), len(self.names), feature_count)
        self.model_device = getattr(sources[0], "model_device", None)
        self.prompt_ids = min(
            (getattr(source, "prompt_ids", np.arange(len(source))) for source in sources),
            key=lambda ids: len(set(ids)),  # of the source with the most repeats
        )

    def align(self, places: pd.DataFrame) -> "Candidates":
        """Return the candidates with each source's rows matched to `places`."""
        aligned = ([(align_residuals(x, places), k) for x, k in parts] for parts in self._parts)
        return Candidates(dict(zip(self.names, aligned, strict=True)))

    def get_layer_key(self, index: int) -> str:
        """Return a key for one candidate's values. One with a single part shares that layer's."""
        keys = [get_layer_key(source, layer) for source, layer in self._parts[index]]
        return keys[0] if len(keys) == 1 else compute_digest(keys)

    def __getitem__(self, key: tuple[Any, int]) -> np.ndarray:
        parts = [source[key[0], layer] for source, layer in self._parts[key[1]]]
        if len(parts) == 1:
            return np.asarray(parts[0])
        # Later layers have much larger norms, and would dominate the others under one penalty.
        return np.hstack([part / np.linalg.norm(part, axis=1, keepdims=True) for part in parts])


def align_residuals(residuals: Any, places: pd.DataFrame) -> Any:
    """Match residuals that know their prompts to `places`; make anything else a 3-D array."""
    if hasattr(residuals, "get_layer_key"):
        return residuals.align(places)
    if isinstance(residuals, torch.Tensor):
        tensor = residuals.detach().cpu()
        residuals = (tensor if tensor.dtype == torch.float64 else tensor.float()).numpy()
    array = np.asarray(residuals)
    if array.dtype not in (np.float16, np.float32, np.float64):  # such as ml_dtypes' bfloat16
        array = array.astype(float)
    return array[:, None] if array.ndim == 2 else array


def get_layer_key(residuals: Any, layer: int) -> str:
    """Return a cache key for one layer, without reading it where it is stored."""
    if hasattr(residuals, "get_layer_key"):
        return str(residuals.get_layer_key(layer))
    return compute_digest(residuals[:, layer])
