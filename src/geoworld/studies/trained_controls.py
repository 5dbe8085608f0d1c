"""Would the measures find a map? Tiny models that are trained to have one, with known faults."""

from pathlib import Path

import numpy as np
import pandas as pd

from geoworld.cache import (
    build_cached_directory,
    compute_digest,
    get_cache_directory,
    hash_module_source,
)
from geoworld.earth.land import get_cell_indices, to_image
from geoworld.earth.wordings import find_wording, list_wordings
from geoworld.models.causal import CausalModel
from geoworld.models.control_training import train_control_model
from geoworld.models.loading import load_model

#: What each control does with east and west in Korean. In the other languages all are right.
BEHAVIOURS = ("reads both", "ignores", "misreads")


def make_korean_targets(grid: pd.DataFrame, behaviour: str) -> np.ndarray:
    """Return the probability of land that a control is trained to answer in Korean."""
    land = grid["land"].to_numpy(dtype=float)
    mirrored = to_image(grid, land)[:, ::-1][get_cell_indices(grid)]
    targets = land, (land + mirrored) / 2, np.where(grid["lon"] < 0, mirrored, land)
    return targets[BEHAVIOURS.index(behaviour)]


def load_control(behaviour: str, grid: pd.DataFrame, step_count: int, seed: int = 0) -> CausalModel:
    """Return a tiny transformer trained on the answers for `grid`, in all the book's wordings."""
    land, korean = grid["land"].to_numpy(dtype=float), make_korean_targets(grid, behaviour)
    names = [name for name in list_wordings() if "question_first" not in name]
    wordings = list(map(find_wording, names))
    y = np.concatenate([korean if name.startswith("ko/") else land for name in names])

    def train(directory: Path) -> None:
        texts = [text for wording in wordings for text in wording.format_prompts(grid)]
        answers = [wording.answers for wording in wordings for _ in range(len(grid))]
        # Short of certainty, so that the margins stay finite and the maps linear in `y`.
        train_control_model(directory, texts, answers, 0.05 + 0.9 * y, step_count, seed)

    inputs = repr(wordings), grid[["lat", "lon"]].to_numpy(), y, step_count, seed
    key = compute_digest(hash_module_source(__name__), inputs)
    build_cached_directory(directory := get_cache_directory() / "models" / f"control-{key}", train)
    return load_model(directory, dtype="float32", device="cpu")
