"""The forward pass, and the hooks that record and intervene on its hidden states."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import torch
from torch.nn.functional import embedding_bag

from geoworld.models.architectures import find_decoder_layers, get_hidden_size
from geoworld.models.engine.batching import Batch
from geoworld.models.engine.isolation import restrict_to_thread
from geoworld.models.engine.local_model import LocalModel
from geoworld.models.interventions import Intervention, InterventionLists
from geoworld.models.prompts import Prompt

Tensors = dict[str, torch.Tensor]
#: Runs a batch through a network. Each named output has a row for each of `Batch.list_prompts`.
Extractor = Callable[[Any, Batch], Tensors]


@torch.inference_mode()
def run_batches(network: Any, batches: Iterable[Batch], extract: Extractor) -> Tensors:
    """Run each batch under its interventions, and return the outputs in prompt order on the CPU."""
    outputs: Tensors = {}
    for batch in batches:
        rows = torch.tensor(list(batch.token_indices), device=network.device)
        interventions = batch.interventions
        with ExitStack() as hooks:
            for layer in {item.layer for item in interventions.values()}:
                by_index = {i: item for i, item in interventions.items() if item.layer == layer}
                apply = partial(_apply_interventions, by_index)
                hooks.enter_context(hook_hidden_state(find_decoder_layers(network), layer, apply))
            for name, part in extract(network, batch).items():
                if name not in outputs:
                    outputs[name] = part.new_empty(len(batch.prompts), *part.shape[1:])
                outputs[name][rows.to(part.device)] = part
    return {name: tensor.cpu() for name, tensor in outputs.items()}


def make_inputs(network: Any, batch: Batch) -> dict[str, Any]:
    """Return the keyword arguments that run `batch` through a transformers model."""
    device = network.device
    inputs = {"input_ids": batch.input_ids.to(device), "use_cache": False}
    is_visible = batch.attention_mask.to(device)
    if batch.position_ids is None:
        return {**inputs, "attention_mask": is_visible.long()}
    # Additive, because eager attention would add a boolean mask as zeros and ones.
    mask = torch.zeros(is_visible.shape, dtype=network.dtype, device=device)
    mask = mask.masked_fill(~is_visible, torch.finfo(network.dtype).min)[:, None]
    return {**inputs, "attention_mask": mask, "position_ids": batch.position_ids.to(device)}


def hook_hidden_state(layers: Any, index: int, hook: Callable[[torch.Tensor], Any]) -> Any:
    """Call `hook` on hidden state `index`, which it may replace. Return the hook's handle.

    Hidden state 0 enters the first of the decoder `layers`, and hidden state k leaves the k-th.
    """

    def on_input(_: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (state := hook(args[0] if args else kwargs["hidden_states"])) is None:
            return None
        return ((state, *args[1:]), kwargs) if args else (args, kwargs | {"hidden_states": state})

    def on_output(_: Any, __: Any, output: Any) -> Any:
        is_tensor = isinstance(output, torch.Tensor)
        state = hook(output if is_tensor else output[0])
        return state if is_tensor or state is None else (state, *output[1:])

    if index == 0:
        return layers[0].register_forward_pre_hook(restrict_to_thread(on_input), with_kwargs=True)
    return layers[index - 1].register_forward_hook(restrict_to_thread(on_output))


def extract_hidden_states(network: Any, batch: Batch) -> Tensors:
    """Return every hidden state's mean over each prompt's span. The output head is not run."""
    spans = [indices[prompt.start : prompt.stop] for prompt, indices in batch.list_prompts()]
    with record_hidden_states(network, batch, spans) as hidden_states:
        network.base_model(**make_inputs(network, batch))
    return hidden_states


@contextmanager
def record_hidden_states(network: Any, batch: Batch, spans: list[list[int]]) -> Iterator[Tensors]:
    """Collect, while `batch` runs, each hidden state's mean over each span of flat indices.

    Hooks are used because ``output_hidden_states`` gives the last one after the final norm.
    """
    indices = torch.tensor([index for span in spans for index in span], device=network.device)
    offsets = torch.tensor([0, *map(len, spans[:-1])], device=network.device).cumsum(0)
    expected_shape = (*batch.input_ids.shape, get_hidden_size(network.config))
    hidden_states: Tensors = {}

    def record(state: torch.Tensor) -> None:
        if state.shape != expected_shape:
            raise ValueError(f"{type(network).__name__} has no single residual stream to read.")
        flat, rows = state.flatten(0, 1), indices.to(state.device)  # a model can span devices
        if len(rows) > len(spans):
            means = embedding_bag(rows, flat.float(), offsets.to(rows.device), mode="mean")
        else:
            means = flat[rows]
        hidden_states[str(len(hidden_states))] = means.to(indices.device, flat.dtype)

    layers = find_decoder_layers(network)
    with ExitStack() as hooks:
        for index in range(len(layers) + 1):
            hooks.enter_context(hook_hidden_state(layers, index, record))
        yield hidden_states
    if len(hidden_states) != len(layers) + 1:
        raise ValueError(f"{type(network).__name__} does not run each decoder layer once.")


class _StopForward(Exception):
    """Raised by a hook to end a forward pass."""


def run_until_module(network: Any, batch: Batch, module: torch.nn.Module) -> torch.Tensor:
    """Run `batch` as far as `module`, and return that module's input at each last token."""
    inputs = []

    def stop(_: Any, args: tuple[torch.Tensor]) -> None:
        inputs.append(args[0].flatten(0, -2)[batch.last_indices])
        raise _StopForward

    with module.register_forward_pre_hook(restrict_to_thread(stop)), suppress(_StopForward):
        network(**make_inputs(network, batch))
    return inputs[0]


def attach_interventions(
    model: LocalModel, prompts: Sequence[Prompt], interventions: InterventionLists | None
) -> Sequence[Prompt]:
    """Return `prompts` with checked copies of their `interventions`, numbered from 1."""
    if interventions is None:
        return prompts
    numbers, attached = count(1), []
    for prompt, requested in zip(prompts, interventions, strict=True):
        indices = [item.token for item in requested]
        if len(set(indices) & set(range(len(prompt.tokens)))) < len(indices):
            raise ValueError(
                f"The interventions' token indices {indices} repeat, or are outside their prompt "
                f"of {len(prompt.tokens)} tokens."
            )
        numbered = tuple((next(numbers), _copy_checked(model, item)) for item in requested)
        attached.append(prompt._replace(interventions=numbered))
    return attached


def _copy_checked(model: LocalModel, intervention: Intervention) -> Intervention:
    layer, vector = intervention.layer, np.asarray(intervention.vector).astype(np.float32)
    if not 0 <= layer <= model.layer_count:
        raise ValueError(f"`layer` must be from 0 to {model.layer_count}, got {layer}.")
    if vector.shape != (model.hidden_size,):
        raise ValueError(
            f"`vector` must have shape (hidden_size,) = ({model.hidden_size},), got {vector.shape}."
        )
    return replace(intervention, layer=int(layer), vector=vector)


def _apply_interventions(by_index: dict[int, Intervention], state: torch.Tensor) -> torch.Tensor:
    flat = state.flatten(0, 1).clone()
    rows = torch.tensor(list(by_index), device=flat.device)
    vectors = torch.from_numpy(np.stack([item.vector for item in by_index.values()]))
    is_kept = torch.tensor([[not item.overwrite] for item in by_index.values()], device=flat.device)
    flat[rows] = (flat[rows].float() * is_kept + vectors.to(flat.device)).to(flat.dtype)
    return flat.view_as(state)
