"""Training a tiny transformer to give set answers, as a positive control."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers
from torch.optim.lr_scheduler import OneCycleLR

from geoworld.models.engine.isolation import isolate_process_state
from geoworld.training import minimize_loss

_NUMBER = r"\d+(?:\.\d+)?"
_HIDDEN_SIZE, _BATCH_SIZE = 64, 256
#: Gradients are rounded to multiples of this. Training is chaotic: without that, the last-bit
#: differences between thread counts or instruction sets reach a tenth of the weights in 300 steps.
_GRADIENT_STEP = 2.0**-17


@isolate_process_state()
def train_control_model(
    directory: Path,
    texts: Sequence[str],
    answers: Sequence[tuple[str, ...]],
    first_probabilities: np.ndarray,
    step_count: int,
    seed: int = 0,
) -> None:
    """Train a two-layer GPT-2 on `texts` with two `answers` each, and save it with its tokenizer.

    Every number is one token, and so is every stretch of text between numbers. All the texts must
    have the same token count. `first_probabilities` is the target for each text's first answer.
    """
    endings = sorted({answer for pair in answers for answer in pair})
    pieces = [re.split(f"({_NUMBER})", text) for text in texts]
    tokens = ["[UNK]", "[END]", *endings, *sorted({piece for row in pieces for piece in row})]
    vocabulary = {token: token_id for token_id, token in enumerate(tokens)}
    prompts = torch.tensor([[vocabulary[piece] for piece in ("[END]", *row)] for row in pieces])
    answer_ids = torch.tensor([[vocabulary[answer] for answer in pair] for pair in answers])
    targets = torch.from_numpy(np.column_stack([first_probabilities, 1 - first_probabilities]))

    def compute_loss(rows: torch.Tensor) -> torch.Tensor:
        logits = network(prompts[rows], logits_to_keep=1, use_cache=False).logits[:, -1]
        return -(logits.log_softmax(-1).gather(1, answer_ids[rows]) * targets[rows]).sum(1).mean()

    generator = np.random.default_rng(seed)
    network = _create_network(tokens, prompts.shape[1] + 1, generator)
    for weight in network.parameters():  # the hook gets the sum, where a weight is tied
        weight.register_hook(lambda gradient: (gradient / _GRADIENT_STEP).round() * _GRADIENT_STEP)
    batches = torch.from_numpy(generator.integers(len(texts), size=(step_count, _BATCH_SIZE)))
    minimize_loss(
        "a control",
        network.parameters(),
        map(compute_loss, batches),
        step_count,
        lambda optimizer, count: OneCycleLR(optimizer, 3e-3, count, pct_start=0.15),
        betas=(0.9, 0.98),
        weight_decay=0.01,
        fused=True,
    )

    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "[UNK]"))
    pattern = "|".join([_NUMBER, *(re.escape(ending) + "$" for ending in endings)])
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="[END]")
    tokenizer.save_pretrained(directory)
    network.float().save_pretrained(directory)


def _create_network(
    tokens: list[str], context_length: int, generator: np.random.Generator
) -> "transformers.GPT2LMHeadModel":
    """Initialise in float64 and from NumPy's `generator`, so that every CPU trains alike."""
    shape = {"n_positions": context_length, "n_embd": _HIDDEN_SIZE, "n_layer": 2, "n_head": 4}
    options = {"vocab_size": len(tokens), "bos_token_id": 1, "eos_token_id": 1}
    no_dropout = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0)
    config = transformers.GPT2Config(activation_function="silu", **shape, **options, **no_dropout)
    with torch.random.fork_rng(devices=[]):
        network = transformers.GPT2LMHeadModel(config).double()
    with torch.no_grad():
        for weight in network.parameters():
            if weight.ndim == 2:
                weight.copy_(torch.from_numpy(generator.normal(0, 0.06, weight.shape)))
        # Near numbers start with near vectors, which saves most of the training.
        frequency = generator.normal(0, 0.12, _HIDDEN_SIZE)
        phase = generator.uniform(0, 2 * np.pi, _HIDDEN_SIZE)
        for token_id, token in enumerate(tokens):
            if re.fullmatch(_NUMBER, token):
                wave = 0.2 * np.sin(frequency * float(token) + phase)
                network.get_input_embeddings().weight[token_id] = torch.from_numpy(wave)
    return network
