"""Choosing the layout: packing only where it saves work and passes an equivalence check."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, starmap
from typing import Any

import numpy as np
import torch
import transformers
from torch.overrides import TorchFunctionMode

from geoworld.cache import compute_digest, load_or_compute_arrays
from geoworld.devices import is_out_of_memory
from geoworld.models.architectures import get_rope_threshold
from geoworld.models.engine import batching
from geoworld.models.engine.forward import extract_hidden_states, run_batches
from geoworld.models.engine.local_model import LocalModel
from geoworld.models.engine.versions import hash_models_source
from geoworld.models.prompts import Prompt

#: Relative. In float32, rounding stays near 1e-6, and a leak or a wrong position exceeds 1e-2.
TOLERANCE = 1e-4
_MAX_PACKED_LENGTH = 512  # attention in a pack is quadratic in its size
_CHECK_COST = 2000  # of the equivalence check, in computed tokens
_HALF_DTYPES = (torch.bfloat16, torch.float16)


@dataclass(frozen=True)
class Plan:
    """The layout of one request's prompts."""

    batch_tokens: int
    pack_tokens: int | None = None  #: ``None`` for unpacked, length-sorted batches
    threshold: int | None = None  #: a prompt length that unpacked batches must not straddle
    can_pad: bool = False

    def make_batches(self, prompts: Sequence[Prompt]) -> Iterator[batching.Batch]:
        """Lay out some of the request's prompts."""
        size = self.batch_tokens
        if self.pack_tokens is None:
            return batching.make_unpacked_batches(prompts, size, self.threshold, self.can_pad)
        return batching.make_packed_batches(prompts, self.pack_tokens, size)

    def halve_batch(self) -> "Plan":
        """Return the plan with half the `batch_tokens`, unpacked once that is less than a pack."""
        half = self.batch_tokens // 2
        pack_fits = self.pack_tokens is not None and self.pack_tokens <= half
        return replace(self, batch_tokens=half, pack_tokens=self.pack_tokens if pack_fits else None)


def choose_plan(model: LocalModel, prompts: Sequence[Prompt], batch_tokens: int = 0) -> Plan:
    """Choose the layout for a request's sorted `prompts`."""
    longest = max(len(prompt.tokens) for prompt in prompts)
    # One check serves every request up to the next power of two, and every smaller pack.
    depth = max(32, 1 << (longest - 1).bit_length())
    depth = min(depth, model.context_length or depth)
    checked_size = max(128, 4 * depth)
    shared_count = sum(starmap(batching.count_shared_tokens, pairwise(prompts)))
    can_pack = (
        model.quantization is None  # quantised outputs depend on the rest of the batch
        and longest <= _MAX_PACKED_LENGTH
        and shared_count > _CHECK_COST
        and not (model.is_offloaded and model.dtype != "float32")  # the check would upcast weights
        and measure_packing_error(model, depth, checked_size) < TOLERANCE
    )
    # Each pack repeats the shared prefix, and attention grows with the pack; this balances them.
    prefix_length = shared_count / len(prompts)
    size = max(64, 2 * longest, prefix_length + (prefix_length * model.hidden_size) ** 0.5)
    size = min(checked_size, 16 * math.ceil(size / 16))  # whole vector registers
    # A caller's hook may index the last token of each row, which padding would move.
    can_pad, threshold = "custom_code" not in model.identity, get_rope_threshold(model.config)
    return Plan(batch_tokens or model.batch_tokens, size if can_pack else None, threshold, can_pad)


def measure_packing_error(model: LocalModel, depth: int, size: int) -> float:
    """Return the cached relative error of a full pack against unpacked runs, or infinity.

    The pack has `size` tokens: a prompt of `depth` tokens, then short ones up to the last index.
    A smaller pack would hide sliding windows and biases that depend on the token index.
    """
    identity, libraries = model.identity, (torch.__version__, transformers.__version__)
    key = compute_digest(identity, depth, size, libraries, model.device.type, hash_models_source())

    def compute() -> dict[str, np.ndarray]:
        return {"error": np.array(_compare_layouts(model, depth, size))}

    try:
        is_cacheable = "custom_code" not in identity  # whose behaviour no key describes
        arrays = load_or_compute_arrays("proofs", key, compute) if is_cacheable else compute()
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        return math.inf
    return float(arrays["error"])


def _compare_layouts(model: LocalModel, depth: int, size: int) -> float:
    id_count, random = min(len(model.tokenizer), model.vocabulary_size), np.random.default_rng(0)
    sequences = [(0, 0, *random.integers(id_count, size=depth - 2).tolist())]
    nodes = {sequences[0][:stop] for stop in range(1, depth + 1)}
    while len(nodes) < size:
        ids = (0, *random.integers(1, id_count, size=min(3, size - len(nodes))).tolist())
        nodes.update(ids[:stop] for stop in range(1, len(ids) + 1))
        sequences.append(ids)
    prompts = [Prompt(ids, len(ids) - 1, len(ids)) for ids in sorted(sequences)]
    network, last, errors = model.load_network(), len(prompts) - 1, []
    with _Float32Mode():
        try:
            batches = batching.make_packed_batches(prompts, size, size)
            packed = run_batches(network, batches, extract_hidden_states)
        except (RuntimeError, ValueError, TypeError, IndexError, AssertionError) as error:
            if is_out_of_memory(error):  # no property of the architecture, so not to be cached
                raise
            return math.inf  # the architecture rejects the mask or the position ids
        for rows in ([0], [1, last // 2, last]):
            batches = batching.make_unpacked_batches([prompts[row] for row in rows], size)
            for name, expected in run_batches(network, batches, extract_hidden_states).items():
                difference = (packed[name][rows] - expected).norm(dim=-1)
                errors.append((difference / expected.norm(dim=-1).clamp(min=1e-30)).max())
    return float(torch.stack(errors).max())


class _Float32Mode(TorchFunctionMode):
    """Upcasts each operation's half-precision inputs, with no second copy of the model.

    In bfloat16 no tolerance separates rounding from a leak.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def upcast(value: Any) -> Any:
            is_half = isinstance(value, torch.Tensor) and value.dtype in _HALF_DTYPES
            return value.float() if is_half else value

        if func.__name__ == "__get__" and func.__self__.__name__ in ("device", "shape"):
            return func(*args)
        return func(*map(upcast, args), **{k: upcast(v) for k, v in (kwargs or {}).items()})
