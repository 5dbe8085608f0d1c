"""Checks that a checkpoint names one set of weights, and that the loaded network uses them all."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import errors, snapshot_download
from transformers.modeling_utils import load_state_dict

from geoworld.models.checkpoints import (
    ADAPTER_CONFIG,
    Checkpoint,
    find_weight_files,
    list_shards,
    read_json,
)

#: Modules that the text path does not run: other tasks' heads, and other modalities' towers.
_UNUSED_MODULE = re.compile(
    r"(^|[._])(heads?|score|classifier|cls|pooler|qa_outputs|mtp|medusa|reward|value"
    r"|vision|visual|vit|image|video|audio|speech|projector|connector|multi_modal|mm)([._]|$)"
)
#: Constants that earlier releases of transformers saved.
_OBSOLETE_BUFFER = re.compile(r"(masked_bias|\.(attn|attention)\.bias|inv_freq|causal_mask)$")


def check_unambiguous(checkpoint: Checkpoint) -> None:
    """Raise if a directory holds two different sets of weights, or an adapter of other weights."""
    if checkpoint.on_hub:
        return
    for is_adapter in (False, True):
        paths = find_weight_files(checkpoint.directory, is_adapter)
        for other in paths[1:]:
            if key := _find_different_weight(paths[0], other):
                raise ValueError(
                    f"{checkpoint.name} holds both {paths[0].name} and {other.name}, which differ "
                    f"in {key}, so it is ambiguous which weights are meant. Delete the stale one."
                )
    if checkpoint.has_adapter and (paths := find_weight_files(checkpoint.directory)):
        base_name = read_json(checkpoint.directory / ADAPTER_CONFIG).get("base_model_name_or_path")
        for other in _find_downloaded_weights(base_name or "")[:1]:
            if other != paths[0] and (key := _find_different_weight(paths[0], other)):
                raise ValueError(
                    f"{checkpoint.name} holds an adapter of {base_name}, beside weights that "
                    f"differ from that base in {key}. If they are merged with the adapter, move "
                    "the adapter out; if they are its base, correct base_model_name_or_path."
                )


def _find_downloaded_weights(name: str) -> list[Path]:
    if name and Path(name).expanduser().is_dir():
        return find_weight_files(Path(name).expanduser().resolve())
    with suppress(errors.LocalEntryNotFoundError, errors.HFValidationError):
        directory = snapshot_download(name, allow_patterns="config.json", local_files_only=True)
        return find_weight_files(Path(directory))
    return []


def _find_different_weight(first: Path, second: Path) -> str | None:
    """Return the name of a weight that two sets disagree on, beyond a change of dtype."""

    def load_weights(path: Path) -> Iterator[tuple[str, torch.Tensor]]:
        for shard in list_shards(path):  # memory-mapped
            for key, tensor in load_state_dict(str(shard)).items():
                yield re.sub(r"^(model|transformer)\.", "", key), tensor

    expected = dict(load_weights(first))
    for key, actual in load_weights(second):
        if key in expected and actual.is_floating_point() and expected[key].is_floating_point():
            dtype = max(actual.dtype, expected[key].dtype, key=lambda kind: torch.finfo(kind).eps)
            if not torch.equal(actual.to(dtype), expected[key].to(dtype)):
                return key
    return None


def check_loaded_keys(name: str, missing: Collection[str], unexpected: Collection[str]) -> None:
    """Raise if weights are `missing` from a checkpoint, or `unexpected` ones would be ignored."""
    if missing:
        raise ValueError(
            f"The checkpoint {name} lacks {len(missing)} of its weights, such as {min(missing)}; "
            "they would be random."
        )
    if ignored := [key for key in unexpected if not _is_harmless(key)]:
        raise ValueError(
            f"The checkpoint {name} has {len(ignored)} weights that the architecture in its "
            f"config.json does not load, such as {min(ignored)}, so the model would run without "
            "them. Correct config.json, or save the model with code for trust_remote_code."
        )


def _is_harmless(key: str) -> bool:
    owner = re.split(r"\.\d+\.", key)[0]  # above any list of layers
    is_output_head = "lm_head" in key.split(".")
    is_unused = bool(_UNUSED_MODULE.search(owner)) and not is_output_head
    return is_unused or bool(_OBSOLETE_BUFFER.search(key))


@torch.inference_mode()
def check_causal_and_deterministic(network: Any, name: str) -> None:
    """Raise if a token sees later ones, or if the outputs depend on torch's random state."""
    input_ids = torch.tensor([[1, 2, 3], [1, 2, 4]], device=network.device)
    accelerators = [network.device.index or 0] if network.device.type == "cuda" else []

    def compute_logits() -> torch.Tensor:
        mask = torch.ones_like(input_ids)
        return network(input_ids, attention_mask=mask, use_cache=False).logits[:, :2].float()

    def get_random_state() -> torch.Tensor:
        return torch.cat([torch.get_rng_state(), *map(torch.cuda.get_rng_state, accelerators)])

    with torch.random.fork_rng(devices=accelerators):
        random_state, logits = get_random_state(), compute_logits()
        scale = (logits[0] - logits[0].mean()).norm()
        uses_generator = not torch.equal(random_state, get_random_state())
        if uses_generator and (compute_logits() - logits).norm() > 1e-4 * scale:
            raise ValueError(
                f"{name} gives random outputs in evaluation mode. Set its dropout and noise "
                "options to 0 in config.json."
            )
    tolerance = 1e-3 if network.dtype == torch.float32 else 0.05
    if (logits[0] - logits[1]).norm() > tolerance * scale:
        raise ValueError(f"In {name} a token sees later ones. geoworld reads causal models only.")
