"""Log-probabilities of spans of tokens, with the output head in float32."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from accelerate.utils import align_module_device

from geoworld.models.answers import AnswerScores
from geoworld.models.engine.batching import Batch
from geoworld.models.engine.forward import Tensors, make_inputs, record_hidden_states
from geoworld.models.engine.isolation import restrict_to_thread
from geoworld.models.engine.local_model import LocalModel
from geoworld.models.engine.store import Store
from geoworld.models.prompts import Prompt

HeadWeights = tuple[torch.Tensor, torch.Tensor | None]


def score_sequences(
    model: LocalModel, sequences: Sequence[Prompt], answer_count: int, layers: Sequence[int] = ()
) -> AnswerScores:
    """Score the span that ends each sequence. Each prompt has `answer_count` consecutive ones."""
    layers = sorted({int(layer) for layer in layers})
    if layers and not 0 <= layers[0] <= layers[-1] <= model.layer_count:
        raise ValueError(f"layers must be numbers from 0 to {model.layer_count}, not {layers}.")
    last_tokens, columns = np.unique([item.tokens[-1] for item in sequences], return_inverse=True)
    prompts = [Prompt(ids[:-1], start, stop - 1, rest) for ids, start, stop, rest in sequences]
    options = [last_tokens.tolist(), layers]
    value_count = len(layers) * model.hidden_size + 2 * (1 + len(last_tokens))
    store = Store(model, prompts, "answers", LikelihoodExtractor(*options), options, value_count)
    totals = store.read("span").astype(float) + store.read("next")[np.arange(len(columns)), columns]
    first_answers = slice(None, None, answer_count)
    loaders = {layer: partial(store.read, str(layer), first_answers) for layer in layers}
    return AnswerScores(totals.reshape(-1, answer_count), loaders)


class Float32Head:
    """Computes logits in float32, at the requested tokens alone."""

    _weights: HeadWeights | None = None

    def compute_logits(self, network: Any, batch: Batch, indices: torch.Tensor) -> torch.Tensor:
        """Replace the head by hooks, so that the model's scaling or soft-capping still applies."""
        head, head_inputs = network.get_output_embeddings(), []
        weight, bias = self._weights = self._weights or read_head(network)

        def select_input(_: Any, args: tuple[torch.Tensor]) -> torch.Tensor:
            head_inputs.append(args[0].flatten(0, 1)[indices.to(args[0].device)].to(weight))
            return args[0][:1, :0]

        def replace_output(*_: Any) -> torch.Tensor:
            return torch.nn.functional.linear(head_inputs[0], weight, bias)[None]

        with (
            head.register_forward_pre_hook(restrict_to_thread(select_input)),
            head.register_forward_hook(restrict_to_thread(replace_output), prepend=True),
        ):
            return network(**make_inputs(network, batch)).logits[0].to(indices.device)


class LikelihoodExtractor:
    """Extracts log-probabilities, and the hidden states of `layers` at the token before the span.

    ``"span"`` sums log p(token | the tokens before it) over each prompt's span. ``"next"`` has
    that of each of `next_tokens` after the whole prompt, so an answer's last token is never run.
    """

    def __init__(self, next_tokens: Sequence[int] = (), layers: Sequence[int] = ()) -> None:
        self._next_tokens, self._layers, self._head = next_tokens, layers, Float32Head()

    def __call__(self, network: Any, batch: Batch) -> Tensors:
        prompts = batch.list_prompts()
        targets = [
            (row, indices[position - 1], prompt.tokens[position])
            for row, (prompt, indices) in enumerate(prompts)
            for position in range(prompt.start, prompt.stop)
        ]
        span_count = len(targets)
        targets += [(0, last, token) for last in batch.last_indices for token in self._next_tokens]
        rows, flat_indices, tokens = torch.tensor(targets).T
        unique_indices, inverse = flat_indices.to(network.device).unique(return_inverse=True)
        spans = [[indices[prompt.start - 1]] for prompt, indices in prompts]
        with ExitStack() as hooks:
            if self._layers:
                hidden_states = hooks.enter_context(record_hidden_states(network, batch, spans))
            logits = self._head.compute_logits(network, batch, unique_indices)
        log_p = (logits[inverse, tokens.to(inverse.device)] - logits.logsumexp(-1)[inverse]).cpu()
        # Summed on the CPU, where the order of the additions is fixed.
        sums = torch.zeros(len(prompts)).index_add_(0, rows[:span_count], log_p[:span_count])
        outputs = {"span": sums}
        if self._next_tokens:
            outputs["next"] = log_p[span_count:].view(len(prompts), -1)
        outputs |= {str(layer): hidden_states[str(layer)] for layer in self._layers}
        return {name: tensor.to(network.device) for name, tensor in outputs.items()}


def read_head(network: Any, rows: Any = slice(None)) -> HeadWeights:
    """Return `rows` of the output head's weight and bias in float32, even if it is offloaded."""
    head = network.get_output_embeddings()
    if type(head) is not torch.nn.Linear:  # under an adapter or quantised: measure its affine map
        basis = torch.eye(head.in_features + 1, head.in_features, dtype=network.dtype)
        outputs = head.forward(basis.to(network.device))[:, rows].float()
        return (outputs[:-1] - outputs[-1]).T, outputs[-1]
    with align_module_device(head):
        return head.weight[rows].float(), None if head.bias is None else head.bias[rows].float()
