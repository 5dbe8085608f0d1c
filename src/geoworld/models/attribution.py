"""The logit lens, and what each sublayer adds to a logit."""

import copy
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from accelerate.utils import align_module_device

from geoworld.models import architectures
from geoworld.models.causal import CausalModel
from geoworld.models.engine.batching import Batch
from geoworld.models.engine.decomposition import decompose_stream
from geoworld.models.engine.forward import Tensors, record_hidden_states, run_until_module
from geoworld.models.engine.isolation import restrict_to_thread
from geoworld.models.engine.likelihood import read_head
from geoworld.models.engine.store import Store
from geoworld.models.prompts import Prompt

_Function = Callable[[torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class Attribution:
    """Where the logits of some next tokens come from. The last axis is the token.

    ``embedding + attention.sum(1) + mlp.sum(1) + bias`` is ``logits``, up to rounding.
    """

    lens: np.ndarray  #: (prompts, layers + 1, tokens): each hidden state through norm and head
    embedding: np.ndarray  #: (prompts, tokens), with any per-layer embeddings
    attention: np.ndarray  #: (prompts, layers, tokens), or whatever else mixes tokens
    mlp: np.ndarray  #: (prompts, layers, tokens)
    bias: np.ndarray  #: (prompts, tokens): the biases of the stream's norms and of the head
    logits: np.ndarray  #: (prompts, tokens): the head's own output, before any scale or soft-cap


def attribute_logits(
    model: CausalModel, prompts: Sequence[Prompt], tokens: Sequence[int]
) -> Attribution:
    """Apply the logit lens and direct logit attribution at the end of each prompt."""
    tokens = [int(token) for token in tokens]
    extract, value_count = (
        partial(_extract_attribution, tokens),
        6 * model.layer_count * len(tokens),
    )
    store = Store(model, prompts, "attributions", extract, tokens, value_count)
    return Attribution(**{name: store.read(name) for name in Attribution.__dataclass_fields__})


def _extract_attribution(tokens: list[int], network: Any, batch: Batch) -> Tensors:
    indices, device = batch.last_indices, network.device
    with (
        record_hidden_states(network, batch, [[index] for index in indices]) as hidden_states,
        decompose_stream(network, batch.input_ids.shape, indices) as terms,
    ):
        final_modules, head_input = _run_until_head(network, batch)
    head_input = head_input.to(device, torch.float32)
    lens = torch.stack(list(hidden_states.values()), dim=1).float()

    # Along axis 1: the embedding, the bias, each layer's attention, each layer's MLP.
    layer_count = lens.shape[1] - 1
    parts = lens.new_zeros(len(indices), 2 + 2 * layer_count, lens.shape[2])
    first_columns = {"embedding": 0, "bias": 1, "attention": 2, "mlp": 2 + layer_count}
    for (kind, layer), term in terms.items():
        parts[:, first_columns[kind] + layer * (kind in ("attention", "mlp"))] += term
    for module in final_modules:
        function = _convert_to_float32(module, device)
        bias = function(lens.new_zeros(lens.shape[2]))
        is_norm = architectures.is_norm(module)
        parts = _freeze_norm(function, lens[:, -1])(parts) if is_norm else function(parts) - bias
        parts[:, 1] += bias
        lens = function(lens)

    scale = (head_input.norm(dim=-1) / lens[:, -1].norm(dim=-1))[:, None, None]  # as in MiniCPM3
    parts, lens = parts * scale, lens * scale
    error = (parts.sum(dim=1) - head_input).norm(dim=-1) / head_input.norm(dim=-1)
    if error.max() > max(1e-3, 32 * torch.finfo(network.dtype).eps):
        raise ValueError(
            f"{type(network).__name__} has a non-linear step between its last decoder layer and "
            "its output head, so logits cannot be attributed."
        )
    weight, head_bias = read_head(network, tokens)
    rows, offset = weight.T.to(device), 0 if head_bias is None else head_bias.to(device)
    embedding, bias, attention, mlp = (parts @ rows).split([1, 1, layer_count, layer_count], dim=1)
    return {
        "lens": lens @ rows + offset,
        "embedding": embedding[:, 0],
        "attention": attention,
        "mlp": mlp,
        "bias": bias[:, 0] + offset,
        "logits": head_input @ rows + offset,
    }


def _run_until_head(network: Any, batch: Batch) -> tuple[list[torch.nn.Module], torch.Tensor]:
    """Return the modules that run between the last decoder layer and the head, and its input."""
    layers, called = architectures.find_decoder_layers(network), list[torch.nn.Module]()
    record = restrict_to_thread(lambda module, *_: called.append(module))
    leaves = {module for module in network.modules() if not any(module.children())}
    with ExitStack() as hooks:
        for module in leaves - set(layers.modules()) | {layers[-1]}:
            hooks.enter_context(module.register_forward_hook(record))
        head_input = run_until_module(network, batch, network.get_output_embeddings())
    return called[called.index(layers[-1]) + 1 :], head_input


def _convert_to_float32(module: Any, device: torch.device) -> _Function:
    """Return a module's function in float32, free of any hook that offloads its weights."""
    converted = copy.copy(module)
    with align_module_device(module):
        for name, weight in module.named_parameters(recurse=False):  # shadowed in the copy alone
            vars(converted)[name] = weight.detach().to(device, torch.float32)
    return partial(type(module).forward, converted)


def _freeze_norm(norm: _Function, final: torch.Tensor) -> _Function:
    """Return the norm as a linear map on (prompts, parts, hidden_size), at each prompt's scale.

    Its gain, and whether it centres, are measured on test inputs, which suits LayerNorm, RMSNorm
    and Gemma's offset gain alike.
    """
    hidden_size = final.shape[-1]
    bias = norm(final.new_zeros(hidden_size))
    signs = (-1.0) ** torch.arange(hidden_size, device=final.device)
    gain = (norm(1e4 * signs) - bias) * signs
    is_centred = bool(
        (norm(torch.full_like(signs, 1024)) - bias).abs().max() < gain.abs().max() / 2
    )

    def apply_linear(x: torch.Tensor) -> torch.Tensor:
        return gain * (x - is_centred * x.mean(dim=-1, keepdim=True))

    scale = (norm(final) - bias).norm(dim=-1) / apply_linear(final).norm(dim=-1)
    return lambda parts: apply_linear(parts) * scale[:, None, None]
