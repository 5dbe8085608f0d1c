"""Detecting the changes that a caller makes to a loaded network."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
import xxhash

from geoworld.models.architectures import is_transient_attribute
from geoworld.models.engine.torch_private import get_registered_tensors, list_forward_hooks

#: Their classes and functions are stateless, or keep their state in a module's attributes.
_LIBRARIES = ("torch", "transformers", "transformers_modules", "peft", "bitsandbytes", "accelerate")
_IGNORED_ATTRIBUTES = {
    *vars(torch.nn.Module()),  # the mode, and what is hashed separately below
    "_is_hf_initialized",
    "_output_capturing_hooks_installed",
}
_SCALARS = (bool, int, float, str, torch.dtype, type(None))


@dataclass(frozen=True)
class Fingerprint:
    """The state of a network."""

    digest: str  #: of its weights, buffers, structure, attributes and configuration
    #: The ``id`` of each hook, function or module class from outside `_LIBRARIES`. What such code
    #: computes can depend on anything, so no cache key can describe it.
    custom_code: frozenset[int]


def compute_fingerprint(network: Any) -> Fingerprint:
    """Hash every byte of `network`, because a write through ``.data`` moves no version counter."""
    hasher = xxhash.xxh3_128(network.config.to_json_string(use_diff=False).encode())
    custom_code: set[int] = set()
    for name, module in network.named_modules(remove_duplicate=False):
        state = {
            key: value
            for key, value in (vars(module) | get_registered_tensors(module)).items()
            if key not in _IGNORED_ATTRIBUTES and not is_transient_attribute(module, key)
        }
        for hook in list_forward_hooks(module):
            # transformers adds hooks that only record, when a caller requests hidden states.
            if not _get_origin(hook).endswith("output_capturing"):
                custom_code.add(id(hook))
        for value in _flatten([name, type(module), state]):
            if isinstance(value, torch.Tensor):
                hasher.update(f"{value.dtype}{value.shape};".encode())
                if not value.is_meta:
                    hasher.update(value.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
            elif isinstance(value, _SCALARS):
                hasher.update(f"{value!r};".encode())
            else:
                hasher.update(getattr(value, "__qualname__", type(value).__qualname__).encode())
                if callable(value) and _get_origin(value).partition(".")[0] not in _LIBRARIES:
                    custom_code.add(id(value))
    return Fingerprint(hasher.hexdigest(), frozenset(custom_code))


def _get_origin(function: Any) -> str:
    # A function's `__module__` is not used, because `functools.wraps` copies it.
    defining_module = getattr(function, "__globals__", {}).get("__name__")
    return str(defining_module or getattr(function, "__module__", ""))


def _flatten(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping):
        value = sorted(value.items(), key=lambda item: str(item[0]))
    elif isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, list | tuple):
        for item in value:
            yield from _flatten(item)
    else:
        yield value
