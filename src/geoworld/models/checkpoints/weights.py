"""Loading a checkpoint's weights, and its PEFT adapter's, into a transformers model."""

import importlib
import logging
import sys
from typing import Any

import transformers
from safetensors import SafetensorError

from geoworld.models import architectures
from geoworld.models.checkpoints import ADAPTER_CONFIG, Checkpoint, read_json, validation

#: Adapter options that act outside the base model's modules, or change its layer count.
_UNSUPPORTED_ADAPTER_OPTIONS = (
    "num_virtual_tokens",
    "alora_invocation_tokens",
    "layer_replication",
    "xlora_depth",
    "n_tasks",
)


def check_adapter(checkpoint: Checkpoint) -> None:
    """Raise if the checkpoint has an adapter that geoworld cannot apply."""
    adapter_config = read_json(checkpoint.directory / ADAPTER_CONFIG)
    for option in _UNSUPPORTED_ADAPTER_OPTIONS:
        if adapter_config.get(option):
            raise ValueError(
                f"The {adapter_config.get('peft_type')} adapter {checkpoint.name} sets {option}. "
                "geoworld applies only adapters that change weights in place, such as LoRA."
            )


def load_network(checkpoint: Checkpoint, base: Checkpoint, options: dict[str, Any]) -> Any:
    """Load `base` with transformers' `options`, apply `checkpoint`'s adapter, and check both."""
    for source in {checkpoint, base}:
        source.check_unchanged()
    base.download_weights()
    try:
        network, report = transformers.AutoModelForCausalLM.from_pretrained(
            base.directory,
            trust_remote_code=base.with_code,
            output_loading_info=True,
            use_kernels=False,  # the default downloads compiled code from the hub and runs it
            # Hides any adapter, or transformers would apply it and report on its keys alone.
            adapter_kwargs={"subfolder": "config.json"},
            **options,
        )
    except SafetensorError as error:
        raise ValueError(f"The weights of {base.name} are damaged: {error}") from None
    validation.check_loaded_keys(base.name, report["missing_keys"], report["unexpected_keys"])
    architectures.override_config(network)
    if checkpoint.has_adapter:
        network = _apply_adapter(network, checkpoint)
    network.eval().requires_grad_(False)
    if not base.on_hub:
        # Weights on the CPU are memory-mapped, and would change with an overwritten file.
        for tensor in (*network.parameters(), *network.buffers()):
            if tensor.is_cpu:
                tensor.data = tensor.data.clone()
    for source in {checkpoint, base}:
        source.check_unchanged()
    validation.check_causal_and_deterministic(network, checkpoint.name)
    return network


def _apply_adapter(network: Any, checkpoint: Checkpoint) -> Any:
    """Inject the adapter unmerged, because a merge in half precision rounds small updates away."""
    import_bitsandbytes()  # before peft does
    import peft

    checkpoint.download_weights(is_adapter=True)
    directory = str(checkpoint.directory)
    try:
        wrapper = peft.PeftModel(network, peft.PeftConfig.from_pretrained(directory))
        report = wrapper.load_adapter(directory, "default", torch_device="cpu")
    except (RuntimeError, ValueError, KeyError, SafetensorError) as error:
        raise ValueError(f"The adapter {checkpoint.name} does not fit its base: {error}") from None
    validation.check_loaded_keys(checkpoint.name, report.missing_keys, report.unexpected_keys)
    return wrapper.get_base_model()


def import_bitsandbytes() -> None:
    """Import it with ``kernels`` hidden, or it fetches compiled code from the hub and runs it."""
    logging.getLogger("bitsandbytes").setLevel(logging.ERROR)
    kernels = sys.modules.get("kernels")
    sys.modules["kernels"] = None  # type: ignore[assignment]
    try:
        importlib.import_module("bitsandbytes")
    finally:
        del sys.modules["kernels"]
        if kernels:
            sys.modules["kernels"] = kernels
