"""A model's architecture and tokenizer with random weights, as a control."""

from pathlib import Path
from typing import Any

import torch
import transformers

from geoworld.cache import (
    build_cached_directory,
    check_free_space,
    compute_digest,
    get_cache_directory,
)
from geoworld.models.causal import CausalModel
from geoworld.models.engine.isolation import isolate_process_state
from geoworld.models.engine.local_model import DTYPES
from geoworld.models.loading import load_model


def load_untrained_model(model: CausalModel, seed: int = 0) -> CausalModel:
    """Return the model as it was before training, loaded as the original is.

    The original's weights are released, to free memory; they load again if they are needed.
    """
    key = compute_digest(
        model.checkpoint.revision, model.dtype, seed, model.base.revision, transformers.__version__
    )
    directory = get_cache_directory() / "models" / f"untrained-{key}"

    def write_checkpoint(temporary: Path) -> None:
        size = model.parameter_count * DTYPES[model.dtype].itemsize
        check_free_space(size, "The untrained weights")
        with isolate_process_state(), torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            model.build_random_network().save_pretrained(temporary)
            model.tokenizer.save_pretrained(temporary)

    model.unload()
    build_cached_directory(directory, write_checkpoint)
    quantization: Any = model.quantization if model.quantization in ("8bit", "4bit") else None
    return load_model(
        directory,
        dtype=model.dtype,
        quantization=quantization,
        device=str(model.device),
        device_map=model.device_map,
        trust_remote_code=model.base.with_code,
    )
