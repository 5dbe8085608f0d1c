"""Faster forms of two operations, for short prompts in bfloat16 on a CPU.

They replace torch's functions, so they suit any architecture and change only the rounding.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.nn.functional import linear, scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

from geoworld.devices import is_native_dtype
from geoworld.models.engine.local_model import LocalModel
from geoworld.models.engine.torch_private import prepack_linear

_MAX_LENGTH = 512  # past this, the fused kernel's small memory matters more than its overhead
_PREPACK_BYTES = 2 * 2**30  # the limit on the second copy of the weights
_PREPACK_COST = 4000  # the token count at which making that copy pays off


def select_kernels(model: LocalModel, token_count: int) -> AbstractContextManager[Any]:
    """Return a reusable context in which to run a request of about `token_count` tokens."""
    is_native = model.dtype == "bfloat16" and is_native_dtype(torch.bfloat16, model.device)
    if model.is_offloaded or model.quantization or model.device.type != "cpu" or not is_native:
        return nullcontext()
    should_prepack = token_count > _PREPACK_COST and torch.backends.mkldnn.is_available()
    return _CpuKernels(_PREPACK_BYTES if should_prepack else 0)


class _CpuKernels(TorchFunctionMode):
    def __init__(self, free_bytes: int) -> None:
        super().__init__()
        self._free_bytes = free_bytes
        self._prepacked: dict[torch.Tensor, Any] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is linear:
            func = self._compute_linear
        elif func is scaled_dot_product_attention and args and args[0].ndim == 4:
            func = compute_short_attention if args[0].shape[2] <= _MAX_LENGTH else func
        return func(*args, **kwargs or {})

    def _compute_linear(self, input: Any, weight: Any, bias: Any = None) -> Any:
        if type(weight) is torch.nn.Parameter and input.dtype == weight.dtype == torch.bfloat16:
            if weight not in self._prepacked and weight.nbytes <= self._free_bytes:
                self._free_bytes -= weight.nbytes
                self._prepacked[weight] = prepack_linear(weight)
            if weight in self._prepacked and input.numel():
                return self._prepacked[weight](input, bias)
        return linear(input, weight, bias)


def compute_short_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    """``scaled_dot_product_attention`` as two batched products, with no copy of shared keys."""
    rows, heads, length, size = query.shape
    grouped = (rows, key.shape[1], -1)
    # The scores are in float32, because some models' run into the thousands.
    upcast = query.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    scores = upcast.mul_(scale or size**-0.5).view(*grouped, size) @ key.float().mT
    scores = scores.view(rows, heads, length, -1)
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, 0, torch.finfo(scores.dtype).min)
    weights = (scores if attn_mask is None else scores.add_(attn_mask.float())).softmax(dim=-1)
    output = weights.to(value.dtype).view(*grouped, key.shape[2]) @ value
    return output.view(rows, heads, length, -1)
