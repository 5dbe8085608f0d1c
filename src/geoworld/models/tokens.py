"""From text to token ids, under the one rule for special tokens.

A prompt begins with exactly one start token, and nothing is appended to it. Residuals, answers,
likelihoods and interventions all take their ids from :func:`tokenize`.
"""

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

# transformers applies each call's options by changing the shared Rust tokenizer.
_TOKENIZER_LOCK = threading.Lock()


class Tokens(NamedTuple):
    """One text's token ids, and the characters that each covers: (0, 0) for a special token."""

    ids: tuple[int, ...]
    offsets: list[tuple[int, int]]


def get_start_ids(tokenizer: Any) -> list[int]:
    """Return what the tokenizer itself puts first, or else its ``bos_token`` or ``eos_token``.

    Without a start token a one-token name would sit on the attention sink. GLM's is a pair.
    """
    with _TOKENIZER_LOCK:
        encoded = tokenizer("a", return_special_tokens_mask=True, verbose=False)
    prefix = encoded.input_ids[: [*encoded.special_tokens_mask, 0].index(0)]
    return list(dict.fromkeys(prefix)) or _get_declared_start_ids(tokenizer)


def _get_declared_start_ids(tokenizer: Any) -> list[int]:
    declared = (tokenizer.bos_token_id, tokenizer.eos_token_id)
    return [token_id for token_id in declared if token_id is not None][:1]


def get_unusual_start_tokens(tokenizer: Any) -> list[int] | None:
    """Return the start ids, if they are not the tokenizer's ``bos_token`` or ``eos_token``."""
    start_ids = get_start_ids(tokenizer)
    return None if start_ids == _get_declared_start_ids(tokenizer) else start_ids


def list_special_tokens(tokenizer: Any) -> dict[int, str]:
    """Return the text of each control token, by id."""
    with _TOKENIZER_LOCK:
        added = tokenizer.added_tokens_decoder
    return {token_id: token.content for token_id, token in added.items() if token.special}


def tokenize(tokenizer: Any, texts: Sequence[str], is_chat: bool = False) -> list[Tokens]:
    """Tokenise each text behind one start token. Text that spells a control token stays text.

    With `is_chat`, the texts come from a chat template: its control tokens count as such, and
    one that opens the text is the start token.
    """
    start_ids = get_start_ids(tokenizer)
    control_ids = list_special_tokens(tokenizer) if is_chat else {}
    with _TOKENIZER_LOCK:
        encoded = tokenizer(
            list(texts),
            add_special_tokens=False,
            split_special_tokens=not is_chat,
            return_offsets_mapping=True,
            return_attention_mask=False,
            verbose=False,
        )
    sequences = []
    for ids, offsets in zip(encoded.input_ids, encoded.offset_mapping, strict=True):
        prefix = [] if ids and ids[0] in control_ids else start_ids
        sequences.append(Tokens((*prefix, *ids), [(0, 0)] * len(prefix) + offsets))
    return sequences


def decode_continuation(tokenizer: Any, prompt: Sequence[int], new_tokens: Sequence[int]) -> str:
    """Return the text that `new_tokens` add. Decoded alone, they could lose a leading space."""
    with _TOKENIZER_LOCK:
        before, after = tokenizer.backend_tokenizer.decode_batch([prompt, [*prompt, *new_tokens]])
    return str(after[len(before) :])
