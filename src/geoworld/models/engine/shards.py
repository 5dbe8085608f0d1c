"""One file of the store: a tensor for each output, with its CRC-32 in the metadata."""

import zlib
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from geoworld.files import replace_atomically


def write_shard(path: Path, tensors: dict[str, torch.Tensor]) -> None:
    """Write a shard, atomically. The caller holds its lock."""
    for partial_path in path.parent.glob(f".{path.name}.*.partial"):  # of a killed run
        partial_path.unlink()
    with replace_atomically(path) as temporary:
        temporary.write_bytes(save(tensors, {k: _compute_checksum(v) for k, v in tensors.items()}))


def read_checksums(path: Path) -> dict[str, str] | None:
    """Return the checksums in a shard's header; ``None`` if it is absent or truncated."""
    with suppress(OSError, SafetensorError), safe_open(path, "pt") as file:
        return dict(file.metadata() or {})
    return None


def load_tensor(path: Path, name: str) -> torch.Tensor | None:
    """Read one tensor; ``None`` if it is absent or damaged."""
    with suppress(OSError, SafetensorError), safe_open(path, "pt") as file:
        tensor = file.get_tensor(name)
        if _compute_checksum(tensor) == (file.metadata() or {}).get(name):
            return tensor
    return None


def _compute_checksum(tensor: torch.Tensor) -> str:
    return str(zlib.crc32(tensor.view(torch.uint8).numpy().data))
