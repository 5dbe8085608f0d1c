"""Checking a model's configuration and tokenizer, before any of its weights are loaded."""

from pathlib import Path
from typing import Any

import transformers
from transformers.quantizers.auto import AUTO_QUANTIZER_MAPPING

from geoworld.devices import is_native_dtype, select_device
from geoworld.models import architectures
from geoworld.models.causal import CausalModel
from geoworld.models.checkpoints import Checkpoint, find_base, find_checkpoint, read_json
from geoworld.models.checkpoints.validation import check_unambiguous
from geoworld.models.checkpoints.weights import check_adapter
from geoworld.models.engine.isolation import isolate_process_state
from geoworld.models.engine.local_model import DTYPES, DeviceMap, Quantization
from geoworld.models.tokens import get_start_ids


def load_model(
    name: str | Path,
    *,
    revision: str | None = None,
    dtype: str | None = None,
    quantization: Quantization | None = None,
    device: str | None = None,
    device_map: DeviceMap = None,
    trust_remote_code: bool = False,
) -> CausalModel:
    """Check a causal language model and load its tokenizer; its weights wait for a cache miss.

    Parameters
    ----------
    name
        A name on the Hugging Face hub, or a directory written by ``save_pretrained``. A PEFT
        adapter there is applied to the weights beside it, or else to the base that it names.
    revision
        A hub branch, tag or commit. By default the ``main`` that is already downloaded, if any.
    dtype
        ``"float32"``, ``"bfloat16"`` or ``"float16"``. By default the checkpoint's own where
        the device computes it natively, else float32.
    quantization
        ``"8bit"`` or ``"4bit"``, through bitsandbytes. By default the checkpoint's own, if any.
    device
        ``"cuda"``, ``"cuda:1"``, ``"mps"`` or ``"cpu"``. By default the best there is.
    device_map
        Accelerate's placement of the layers. By default a model that is too large for its GPU is
        spread over all of them, and then over the CPU's memory.
    trust_remote_code
        Run the modelling code that comes with the checkpoint. Read it first, and pin ``revision``.
    """
    if not isinstance(trust_remote_code, bool):
        raise ValueError(f"trust_remote_code must be True or False, not {trust_remote_code!r}.")
    if dtype not in (None, "auto", *DTYPES):
        raise ValueError(f"Unknown dtype {dtype!r}. Use auto, {', '.join(DTYPES)}.")
    if quantization not in (None, "8bit", "4bit"):
        raise ValueError(f"Unknown quantization {quantization!r}. Use 8bit or 4bit, or omit it.")
    torch_device = select_device(device)
    with isolate_process_state():
        checkpoint = find_checkpoint(name, revision)
        check_adapter(checkpoint)
        check_unambiguous(checkpoint)
        base = find_base(checkpoint)
        is_base = base is checkpoint
        if not is_base:
            check_unambiguous(base)
        saved_config = read_json(base.directory / "config.json")
        if architectures.should_run_remote_code(saved_config, base.name, trust_remote_code):
            source = base.name if base.on_hub else base.directory
            base = find_checkpoint(source, base.revision if base.on_hub else None, with_code=True)
            checkpoint = base if is_base else checkpoint
        config = transformers.AutoConfig.from_pretrained(
            base.directory, trust_remote_code=base.with_code
        )
        architectures.check_causal_config(config, base.name, base.with_code)
        tokenizer = _load_tokenizer(checkpoint if checkpoint.has_tokenizer else base)
    saved_quantization = _read_quantization(config, base.name)
    if saved_quantization and quantization not in (None, saved_quantization):
        raise ValueError(
            f"{base.name} was saved as {saved_quantization}, so it cannot be loaded with "
            f"quantization={quantization!r}. Leave quantization out."
        )
    if dtype is None or dtype == "auto":
        saved_dtype = str(config.dtype).removeprefix("torch.")
        is_native = saved_dtype in DTYPES and is_native_dtype(DTYPES[saved_dtype], torch_device)
        dtype = saved_dtype if is_native else "float32"
    precision = (dtype, saved_quantization or quantization)
    return CausalModel(checkpoint, base, *precision, torch_device, config, tokenizer, device_map)


def _load_tokenizer(checkpoint: Checkpoint) -> Any:
    """Load a checkpoint's tokenizer, without the random sampling that training may have set."""
    if not checkpoint.has_tokenizer:
        raise ValueError(f"{checkpoint.name} holds no tokenizer. Add it with save_pretrained.")
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        checkpoint.directory, trust_remote_code=checkpoint.with_code
    )
    if not getattr(tokenizer, "is_fast", False):
        raise ValueError(
            f"The tokenizer of {checkpoint.name} gives no offsets, so names cannot be located."
        )
    for option in ("dropout", "alpha"):  # BPE's and Unigram's
        if getattr(tokenizer.backend_tokenizer.model, option, None):
            setattr(tokenizer.backend_tokenizer.model, option, None)
    if not get_start_ids(tokenizer):
        raise ValueError(f"The tokenizer of {checkpoint.name} has no start token or end token.")
    return tokenizer


def _read_quantization(config: Any, name: str) -> str | None:
    """Return ``"8bit"``, ``"4bit"`` or another method's name, if the checkpoint is quantised."""
    if not (options := architectures.get_quantization_config(config)):
        return None
    for bits in ("8bit", "4bit"):
        if options.get(f"load_in_{bits}"):
            return bits
    if (method := options.get("quant_method")) not in AUTO_QUANTIZER_MAPPING:
        raise ValueError(
            f"{name} was saved with quant_method={method!r}, which transformers cannot load. "
            "Use the unquantised checkpoint."
        )
    return str(method)
