"""Splitting the residual stream into the terms that each sublayer added to it.

A decoder layer may scale, normalise or merge a sublayer's output before adding it, and may rescale
the stream itself, so a hook on the sublayer does not see what entered the stream. Instead, the
linear operations that produce the stream are traced while the model runs.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from geoworld.models import architectures
from geoworld.models.engine.forward import hook_hidden_state
from geoworld.models.engine.isolation import restrict_to_thread

#: (kind, layer index). The kind is "embedding", "attention", "mlp" or "bias".
Source = tuple[str, int]
#: By source, its (prompts, hidden_size) term in float32. The terms sum to the traced tensor.
Terms = dict[Source, torch.Tensor]
_BIAS = ("bias", 0)
_IDENTITY = re.compile(r"view(_as)?|reshape|flatten|contiguous|clone|to|float|type_as|dropout")
_ARITHMETIC = re.compile(r"_*[ir]?(add|mul|div|truediv)_*")


@dataclass(frozen=True)
class _Node:
    source: Source  #: the sublayer that was running when the tensor was made
    #: Lazy, because most traced tensors never reach the stream. ``None`` for a single term.
    compute_terms: Callable[[], Terms] | None = None
    has_stream: bool = False


@contextmanager
def decompose_stream(network: Any, shape: torch.Size, indices: list[int]) -> Iterator[Terms]:
    """Yield the last hidden state's terms, which are filled in while `network` runs.

    `shape` is that of the batch's input ids, and `indices` are positions in the flattened batch.
    """
    tracer = _Tracer(network, shape.numel(), indices)
    layers = architectures.find_decoder_layers(network)
    with ExitStack() as hooks:
        hooks.enter_context(hook_hidden_state(layers, 0, tracer.start_stream))
        for index, layer in enumerate(layers):
            finish = partial(tracer.finish_layer, index)
            hooks.enter_context(hook_hidden_state(layers, index + 1, finish))
            for kind, module in [("unknown", layer), *architectures.list_sublayers(layer)]:
                enter = restrict_to_thread(partial(tracer.set_source, (kind, index)))
                hooks.enter_context(module.register_forward_pre_hook(enter))
        with tracer:
            yield tracer.terms


class _Tracer(TorchFunctionMode):
    def __init__(self, network: Any, token_count: int, indices: list[int]) -> None:
        super().__init__()
        self.terms: Terms = {}
        self._network, self._token_count, self._indices = network, token_count, indices
        self._hidden_size = architectures.get_hidden_size(network.config)
        self._source: Source = ("embedding", 0)
        self._nodes: dict[torch.Tensor, _Node] = {}  # tensors hash by identity

    def start_stream(self, stream: torch.Tensor) -> None:
        self._set_stream(stream, {("embedding", 0): self._select_rows(stream)})

    def set_source(self, source: Source, *_: Any) -> None:
        self._source = source

    def finish_layer(self, index: int, stream: torch.Tensor) -> None:
        """Check that the separately measured terms sum to the layer's actual output."""
        node, actual = self._nodes.get(stream), self._select_rows(stream)
        terms = node.compute_terms() if node and node.compute_terms and node.has_stream else {}
        error = (sum(terms.values()) - actual).norm(dim=-1)
        largest = torch.stack([actual, *terms.values()]).norm(dim=-1).amax(dim=0)
        tolerance = max(1e-3, 16 * torch.finfo(self._network.dtype).eps)
        if (error > tolerance * largest).any() or any(kind == "unknown" for kind, _ in terms):
            raise ValueError(
                f"The output of decoder layer {index + 1} of {type(self._network).__name__} is not "
                "the sum of its input, attention and MLP terms, so logits cannot be attributed."
            )
        self.terms.clear()
        self.terms.update(terms)
        self._set_stream(stream, terms)

    def _set_stream(self, stream: torch.Tensor, terms: Terms) -> None:
        self._nodes = {stream: _Node(self._source, lambda: terms, has_stream=True)}

    def _is_stream_shaped(self, value: Any) -> bool:
        return (
            isinstance(value, torch.Tensor)
            and value.shape[-1:] == (self._hidden_size,)
            and value.numel() == self._token_count * self._hidden_size
        )

    def _is_broadcast(self, value: Any) -> bool:
        """Tell whether `value` is one number, one for each feature, or one for each token."""
        shape = torch.as_tensor(value).shape or torch.Size([1])
        layouts = [(1, 1), (1, self._hidden_size), (self._token_count, 1)]
        return (shape[:-1].numel(), shape[-1]) in layouts

    def _select_rows(self, value: Any) -> Any:
        """Return a tensor's traced rows, with a constant repeated in each. A number is kept."""
        if not isinstance(value, torch.Tensor):
            return value
        if value.shape[:-1].numel() > 1:
            value = value.reshape(self._token_count, -1)[self._indices]
        rows = value.to(self._network.device, torch.float32).reshape(-1, *value.shape[-1:] or (1,))
        return rows.expand(len(self._indices), -1)

    def _read_node(self, tensor: torch.Tensor) -> tuple[Callable[[], Terms], bool]:
        node = self._nodes.get(tensor, _Node(self._source))
        if node.compute_terms:
            return node.compute_terms, node.has_stream
        rows = self._select_rows(tensor)
        return lambda: {node.source: rows}, False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, node = kwargs or {}, None
        if self._nodes and any(map(self._is_stream_shaped, args[:2])):
            node = self._trace_operation(
                func.__name__, args, kwargs
            )  # first, as `func` may work in place
        output = func(*args, **kwargs)
        if self._nodes and self._is_stream_shaped(output) and func.__name__ != "__get__":
            self._nodes[output] = node or _Node(self._source)
        return output

    def _trace_operation(self, name: str, args: Any, kwargs: Any) -> _Node | None:
        """Return the node of a linear operation's output, with any norm's scale frozen."""
        if _IDENTITY.fullmatch(name):
            return self._nodes.get(args[0])
        match = _ARITHMETIC.fullmatch(name)
        if name != "layer_norm" and (not match or kwargs or name.startswith("__rt")):
            return None
        operation = match[1] if match else name
        if not self._is_stream_shaped(args[0]):
            if operation not in ("add", "mul"):
                return None
            args = args[::-1]
        compute, has_stream = self._read_node(args[0])
        if operation == "add" and self._is_stream_shaped(args[1]):
            compute_other, other_has_stream = self._read_node(args[1])
            has_stream |= other_has_stream
            return _Node(self._source, lambda: _add_terms(compute(), compute_other()), has_stream)
        if operation == "layer_norm":
            options = dict(zip(("weight", "bias", "eps"), args[2:], strict=False)) | kwargs
            options = {key: self._select_rows(value) for key, value in options.items()}
            transform: Callable[[Terms], Terms] = partial(_normalize_terms, **options)
        elif not self._is_broadcast(args[1]):  # such as a gate
            return None
        elif operation == "add":
            source = _BIAS if has_stream else self._source
            transform = partial(_add_terms, other={source: self._select_rows(args[1])})
        else:
            factor = self._select_rows(args[1])
            transform = partial(_scale_terms, factor=factor if operation == "mul" else 1 / factor)
        return _Node(self._source, lambda: transform(compute()), has_stream)


def _add_terms(terms: Terms, other: Terms) -> Terms:
    return terms | {key: terms[key] + term if key in terms else term for key, term in other.items()}


def _scale_terms(terms: Terms, factor: Any) -> Terms:
    return {source: term * factor for source, term in terms.items()}


def _normalize_terms(
    terms: Terms, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Terms:
    centred = {source: term - term.mean(dim=-1, keepdim=True) for source, term in terms.items()}
    variance = torch.stack([*centred.values()]).sum(dim=0).square().mean(dim=-1, keepdim=True)
    scaled = _scale_terms(centred, (variance + eps).rsqrt() * (1 if weight is None else weight))
    return scaled if bias is None else _add_terms(scaled, {_BIAS: bias})
