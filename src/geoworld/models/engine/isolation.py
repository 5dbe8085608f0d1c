"""Isolating what a model computes from the calling process's global state."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, suppress
from typing import Any

import huggingface_hub
import torch
import transformers

from geoworld.progress import get_terminal

#: One lock for all models: transformers patches torch's globals while it loads, and extractors
#: put hooks on shared modules. Never wait for a file lock while holding it.
MODEL_LOCK = threading.RLock()


@contextmanager
def isolate_process_state(network: torch.nn.Module | None = None) -> Iterator[None]:
    """Hold `MODEL_LOCK`, with torch's default settings and the libraries' warnings silenced.

    Any `network` is in evaluation mode. The caller's settings and each module's mode are restored
    afterwards. Download bars go to the terminal.
    """
    with MODEL_LOCK, ExitStack() as stack:
        for library in (transformers, huggingface_hub):
            stack.callback(library.logging.set_verbosity, library.logging.get_verbosity())
            library.logging.set_verbosity_error()
        stack.enter_context(redirect_stderr(get_terminal()))
        stack.enter_context(torch.inference_mode(False))
        for device_type in ("cpu", "cuda", "mps"):
            if torch.is_autocast_enabled(device_type):
                stack.enter_context(torch.autocast(device_type, enabled=False))
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        _use_full_float32(stack)
        for module in () if network is None else network.modules():
            if module.training:
                stack.callback(setattr, module, "training", True)
                module.training = False
        yield


def _use_full_float32(stack: ExitStack) -> None:
    """Turn off TF32 and bfloat16 arithmetic in float32 products, until `stack` closes."""
    backends: Any = torch.backends
    operations = (backends.cuda.matmul, backends.mkldnn.matmul, backends.mkldnn.conv)
    if all(operation.fp32_precision in ("none", "ieee") for operation in operations):
        return
    for operation in operations:
        stack.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
    with suppress(RuntimeError):  # the getter raises if the caller used `fp32_precision`
        stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
    torch.set_float32_matmul_precision("highest")
    backends.mkldnn.conv.fp32_precision = "ieee"


def restrict_to_thread(hook: Callable[..., Any]) -> Callable[..., Any]:
    """Return `hook`, inactive in forward passes that the caller's other threads run."""
    owner = threading.get_ident()
    return lambda *arguments: hook(*arguments) if threading.get_ident() == owner else None
