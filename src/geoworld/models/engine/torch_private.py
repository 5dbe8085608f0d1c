"""Every use of torch's private API, each with a public fallback."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn.modules import module as torch_module


def prepack_linear(weight: torch.Tensor) -> Callable[[Any, Any], torch.Tensor]:
    """Return ``linear(input, weight, bias)`` as a function of `input` and `bias`.

    It keeps `weight` in oneDNN's layout, which the public function rebuilds at every call.
    """
    try:
        multiply = torch.ops.mkldnn._linear_pointwise
        prepacked = torch.ops.mkldnn._reorder_linear_weight(weight, 1024)
    except AttributeError:
        return lambda input, bias: torch.nn.functional.linear(input, weight, bias)
    return lambda input, bias: multiply(input, prepacked, bias, "none", [], "")


def get_registered_tensors(module: torch.nn.Module) -> dict[str, torch.Tensor | None]:
    """Return a module's direct parameters and buffers. The fallback omits those set to ``None``."""
    try:
        return {**module._parameters, **module._buffers}
    except AttributeError:
        return dict([*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)])


def list_forward_hooks(module: torch.nn.Module) -> list[Any]:
    """Return the forward hooks and pre-hooks of `module`."""
    try:
        return [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
    except AttributeError:
        return _list_through_handles(module.register_forward_pre_hook, module.register_forward_hook)


def has_global_hooks() -> bool:
    """Tell whether the process has forward hooks on every module."""
    try:
        return bool(torch_module._global_forward_hooks or torch_module._global_forward_pre_hooks)
    except AttributeError:
        before = torch_module.register_module_forward_pre_hook
        return bool(_list_through_handles(before, torch_module.register_module_forward_hook))


def _list_through_handles(*registrars: Callable[..., Any]) -> list[Any]:
    """List registered hooks through the registry that the handle of a temporary hook refers to."""
    hooks = []
    for register in registrars:
        with register(lambda *_: None) as handle:
            registry = handle.hooks_dict_ref()
        hooks += registry.values()
    return hooks
