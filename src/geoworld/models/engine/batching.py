"""The two layouts of a forward pass: packed prefix trees, and unpacked length-sorted rows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from geoworld.models.interventions import Intervention
from geoworld.models.prompts import Prompt

#: On a CPU, starting another pass costs about as much as computing this many tokens.
_PASS_COST = 48


@dataclass(frozen=True)
class Batch:
    """One forward pass over some of `prompts`. A flat index counts along the flattened rows."""

    prompts: Sequence[Prompt]
    token_indices: dict[int, list[int]]  #: by index into `prompts`, its tokens' flat indices
    input_ids: torch.Tensor  #: (rows, length)
    #: Unpacked: (rows, length), false on padding. Packed: (rows, queries, keys).
    attention_mask: torch.Tensor
    position_ids: torch.Tensor | None = None  #: packed only: each token's depth in its tree

    def list_prompts(self) -> list[tuple[Prompt, list[int]]]:
        """Return each prompt in the batch, with its tokens' flat indices."""
        return [(self.prompts[index], indices) for index, indices in self.token_indices.items()]

    @property
    def last_indices(self) -> list[int]:
        """The flat index of each prompt's last token."""
        return [indices[-1] for indices in self.token_indices.values()]

    @property
    def interventions(self) -> dict[int, Intervention]:
        """By flat index, the intervention on that token."""
        return {
            indices[intervention.token]: intervention
            for prompt, indices in self.list_prompts()
            for _, intervention in prompt.interventions
        }


@dataclass
class _Pack:
    tokens: list[int] = field(default_factory=list)
    parents: list[int] = field(default_factory=list)  #: −1 for a root
    paths: dict[int, list[int]] = field(default_factory=dict)  #: by prompt index


def count_common_prefix(first: Sequence[int], second: Sequence[int]) -> int:
    """Count the leading token ids that two sequences have in common."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))


def count_shared_tokens(first: Prompt, second: Prompt) -> int:
    """Count the leading tokens that have the same id and the same intervention in both prompts."""
    shared_count = count_common_prefix(first.tokens, second.tokens)
    for _, intervention in {*first.interventions} ^ {*second.interventions}:
        shared_count = min(shared_count, intervention.token)
    return shared_count


def make_packed_batches(
    prompts: Sequence[Prompt], pack_tokens: int, batch_tokens: int
) -> Iterator[Batch]:
    """Merge sorted `prompts` into prefix trees of at most `pack_tokens`, several to a batch."""
    packs, path = [_Pack()], list[int]()
    for index, prompt in enumerate(prompts):
        shared_count = count_shared_tokens(prompts[index - 1], prompt) if index else 0
        if len(packs[-1].tokens) + len(prompt.tokens) - shared_count > pack_tokens:
            packs.append(_Pack())
            shared_count = 0
        pack, path = packs[-1], path[:shared_count]
        for token in prompt.tokens[shared_count:]:
            pack.parents.append(path[-1] if path else -1)
            path.append(len(pack.tokens))
            pack.tokens.append(token)
        pack.paths[index] = path
    batch_count = math.ceil(len(packs) / max(1, batch_tokens // pack_tokens))
    for group in np.array_split(np.arange(len(packs)), batch_count):
        yield _stack_packs(prompts, [packs[index] for index in group])


def _stack_packs(prompts: Sequence[Prompt], packs: list[_Pack]) -> Batch:
    length = max(len(pack.tokens) for pack in packs)
    ids = np.zeros((len(packs), length), dtype=np.int64)
    # Padding attends to itself, because a row that is wholly masked can give NaN.
    mask = np.tile(np.eye(length, dtype=bool), (len(packs), 1, 1))
    token_indices = {}
    for row, pack in enumerate(packs):
        ids[row, : len(pack.tokens)] = pack.tokens
        for column, parent in enumerate(pack.parents):
            if parent >= 0:
                mask[row, column] |= mask[row, parent]
        for index, path in pack.paths.items():
            token_indices[index] = [row * length + column for column in path]
    return Batch(prompts, token_indices, *map(torch.from_numpy, (ids, mask, mask.sum(-1) - 1)))


def make_unpacked_batches(
    prompts: Sequence[Prompt], batch_tokens: int, threshold: int | None = None, can_pad: bool = True
) -> Iterator[Batch]:
    """Batch prompts of similar length, padded on the right, where no real token sees padding.

    No batch mixes prompts of at most `threshold` tokens with longer ones.
    """
    lengths = [len(prompt.tokens) for prompt in prompts]
    group: list[int] = []
    for index in sorted(range(len(prompts)), key=lengths.__getitem__):
        if group:
            longest, length = lengths[group[-1]], lengths[index]
            if (
                (len(group) + 1) * length > batch_tokens
                or len(group) * (length - longest) > (_PASS_COST if can_pad else 0)
                or (threshold is not None and longest <= threshold < length)
            ):
                yield _stack_rows(prompts, group)
                group = []
        group.append(index)
    yield _stack_rows(prompts, group)


def _stack_rows(prompts: Sequence[Prompt], group: list[int]) -> Batch:
    length = len(prompts[group[-1]].tokens)
    ids = np.zeros((len(group), length), dtype=np.int64)
    mask, token_indices = np.zeros(ids.shape, dtype=bool), {}
    for row, index in enumerate(group):
        tokens = prompts[index].tokens
        ids[row, : len(tokens)], mask[row, : len(tokens)] = tokens, True
        token_indices[index] = list(range(row * length, row * length + len(tokens)))
    return Batch(prompts, token_indices, torch.from_numpy(ids), torch.from_numpy(mask))
