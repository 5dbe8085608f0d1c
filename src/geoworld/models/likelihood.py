"""How improbable a model finds each place's name."""

import numpy as np
import pandas as pd

from geoworld.models.causal import CausalModel
from geoworld.models.engine.likelihood import LikelihoodExtractor
from geoworld.models.engine.store import Store
from geoworld.models.prompts import tokenize_prompts


def compute_name_surprisal(model: CausalModel, places: pd.DataFrame, template: str) -> np.ndarray:
    """Return −log₂ p(name | the prompt before it), in bits, for each place."""
    prompts = tokenize_prompts(model, places, template, "name_mean", truncate=True)
    store = Store(model, prompts, "log-probabilities", LikelihoodExtractor())
    return -store.read("span").astype(float) / np.log(2)
