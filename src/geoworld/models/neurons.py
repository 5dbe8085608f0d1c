"""The activations of one decoder layer's MLP neurons."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from geoworld.models.architectures import find_down_projection
from geoworld.models.causal import CausalModel
from geoworld.models.engine.batching import Batch
from geoworld.models.engine.forward import Tensors, run_until_module
from geoworld.models.engine.store import Store
from geoworld.models.prompts import tokenize_prompts


def has_neurons(model: CausalModel, layer: int) -> bool:
    """Tell whether a decoder layer has one layer of MLP neurons. A mixture of experts has not."""
    with suppress(ValueError):
        return find_down_projection(model.meta_network, layer) is not None
    return False


def read_neurons(model: CausalModel, places: pd.DataFrame, template: str, layer: int) -> np.ndarray:
    """Return the (places, neurons) of one layer's MLP, counted from 1, at the name's last token."""
    if not 1 <= layer <= model.layer_count:
        raise ValueError(f"layer must be from 1 to {model.layer_count}, not {layer}.")

    def extract(network: Any, batch: Batch) -> Tensors:
        return {"neurons": run_until_module(network, batch, find_down_projection(network, layer))}

    prompts = tokenize_prompts(model, places, template, truncate=True)
    return Store(model, prompts, "neurons", extract, layer, 4 * model.hidden_size).read("neurons")
