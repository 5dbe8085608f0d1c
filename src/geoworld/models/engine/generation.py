"""Greedy decoding, with no key-value cache: continuing from one can drop a hybrid's state."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

import torch

from geoworld.models.architectures import list_end_tokens
from geoworld.models.engine.batching import Batch
from geoworld.models.engine.forward import Tensors
from geoworld.models.engine.likelihood import Float32Head
from geoworld.models.engine.local_model import LocalModel
from geoworld.models.engine.store import Store
from geoworld.models.prompts import Prompt
from geoworld.models.tokens import decode_continuation


def generate_greedily(
    model: LocalModel, prompts: Sequence[Prompt], max_new_tokens: int, stop: list[str]
) -> list[str]:
    """Return each prompt's continuation, without the end token or `stop` string that ends it."""
    head, end_tokens = Float32Head(), list_end_tokens(model.config, model.tokenizer)

    def decode(prompt: Prompt, new_tokens: list[int]) -> tuple[str, bool]:
        """Return the continuation's text, and whether it has ended."""
        kept = list(takewhile(lambda token: token not in (-1, *end_tokens), new_tokens))
        text = decode_continuation(model.tokenizer, prompt.tokens, kept)
        ends = [text.index(string) for string in stop if string in text]
        return text[: min(ends, default=None)], bool(ends) or len(kept) < len(new_tokens)

    def extract(network: Any, batch: Batch) -> Tensors:
        input_ids, row_prompts = batch.input_ids, [prompt for prompt, _ in batch.list_prompts()]
        tokens = torch.full((len(input_ids), max_new_tokens), -1)
        top_logits = torch.zeros(tokens.shape)  # stored so that an overflow is reported
        for step in range(max_new_tokens):
            batch = replace(batch, input_ids=input_ids, attention_mask=torch.ones_like(input_ids))
            last_indices = torch.arange(input_ids.numel()).view_as(input_ids)[:, -1]
            logits = head.compute_logits(network, batch, last_indices)
            top_logits[:, step], tokens[:, step] = logits.max(dim=-1)
            input_ids = torch.cat([input_ids, tokens[:, step, None]], dim=1)
            decoded = map(decode, row_prompts, tokens[:, : step + 1].tolist())
            if all(has_ended for _, has_ended in decoded):
                break
        return {"tokens": tokens, "logits": top_logits}

    options = [max_new_tokens, stop, end_tokens]
    store = Store(model, prompts, "texts", extract, options, 6 * max_new_tokens, equal_lengths=True)
    return [text for text, _ in map(decode, prompts, store.read("tokens").astype(int).tolist())]
