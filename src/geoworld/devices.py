"""Which hardware to compute on, and in which precision."""

import functools
import os

import torch

from geoworld.launcher import get_launch
from geoworld.progress import print_note

_note_once = functools.cache(print_note)


def select_device(name: str | None = None) -> torch.device:
    """Return the named device, or by default the first there is of CUDA, MPS and the CPU.

    Under ``torchrun`` or ``accelerate launch``, each process takes its own GPU.
    """
    problem = _diagnose_cuda()
    if problem and str(name).startswith("cuda"):
        raise ValueError(problem)
    if problem and name in (None, "auto"):
        _note_once(f"Using the CPU. {problem}")
    device_counts = {
        "cuda": 0 if problem else torch.cuda.device_count(),
        "mps": int(torch.backends.mps.is_available()),
        "cpu": 1,
    }
    available = [kind for kind, count in device_counts.items() if count]
    name = available[0] if name in (None, "auto") else name
    launch = get_launch()
    if name == "cuda" and device_counts["cuda"] and launch and launch.local_process_count > 1:
        return torch.device("cuda", launch.local_rank % device_counts["cuda"])
    kind, _, index = str(name).partition(":")
    if not (index or "0").isdigit() or int(index or 0) >= device_counts.get(kind, 0):
        raise ValueError(f"There is no device {name!r} here. Use auto, {', '.join(available)}.")
    return torch.device(str(name))


def _diagnose_cuda() -> str | None:
    """Return the cause and remedy if there is a GPU that this build of torch cannot use.

    ``device_count`` asks the driver's management library, which answers even if CUDA cannot start.
    """
    if not torch.cuda.device_count() or torch.cuda.is_available():
        return None
    return (
        f"There is a GPU, but torch {torch.__version__} cannot start CUDA {torch.version.cuda}, "
        "most often because the NVIDIA driver is too old for it. Update the driver, or install a "
        "torch build for the CUDA version that `nvidia-smi` shows (see pytorch.org), or set "
        "device to cpu."
    )


def exceeds_gpu_memory(weight_bytes: float, device: torch.device) -> bool:
    """Tell whether weights leave the GPU too few free bytes to compute in."""
    if device != torch.device("cuda"):  # a numbered GPU was requested, or assigned by a launcher
        return False
    reusable_bytes = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    return weight_bytes > 0.85 * (torch.cuda.mem_get_info()[0] + reusable_bytes)


def get_batch_tokens(device: torch.device) -> int:
    """Return the token count of a batch that fits a CPU's cache, or saturates a GPU."""
    size = os.environ.get("GEOWORLD_BATCH_TOKENS")
    if size and not (size.isdecimal() and int(size) > 0):
        raise ValueError(f"GEOWORLD_BATCH_TOKENS must be a positive whole number, not {size!r}.")
    return int(size or (1024 if device.type == "cpu" else 4096))


def is_out_of_memory(error: BaseException) -> bool:
    """Recognise a failed allocation; only CUDA's has a class of its own."""
    markers = ("out of memory", "can't allocate memory", "not enough memory", "ALLOC_FAILED")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        marker in str(error) for marker in markers
    )


def select_float64_device(name: str | None = None) -> torch.device:
    """Like :func:`select_device`, but the CPU in place of MPS, which has no float64."""
    device = select_device(name)
    return torch.device("cpu") if device.type == "mps" else device


def is_native_dtype(dtype: torch.dtype, device: torch.device) -> bool:
    """Tell whether the device computes in this dtype without emulating it."""
    if dtype == torch.float16:
        return device.type != "cpu"
    if dtype == torch.bfloat16 and device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if dtype == torch.bfloat16 and device.type == "cpu":
        get_capabilities = getattr(torch.cpu, "get_capabilities", None)  # absent in older releases
        return bool(get_capabilities and get_capabilities().get("avx512_bf16"))
    return dtype == torch.float32
