"""Everything that differs between architectures. No other file names one."""

import re
from collections.abc import Iterator
from itertools import chain, product
from typing import Any

from torch import nn
from transformers.models.auto import modeling_auto
from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES

#: By kind, a pattern over a child module's attribute and class names. The first match counts.
_SUBLAYERS = {
    "embedding": r"^per_layer",
    "attention": r"^\S*(attn|attention|mamba|conv|temporal)|^mixer \S*(mixer|attention)$",
    "mlp": r"^\S*(mlp|ffn|feed_forward|moe|expert|fc\d)|^mixer \S*(mlp|moe)$",
}
_MLP_NAMES = ("mlp", "ffn", "feed_forward", "block_sparse_moe")
_DOWN_PROJECTION_NAMES = ("down_proj", "c_proj", "dense_4h_to_h", "fc2", "fc_out")
_ROPE_STATE = re.compile(r"inv_freq$|max_seq_len_cached$|attention_scaling$")
#: Options that change only the form of a forward pass's result.
_OUTPUT_OPTIONS = {
    "return_dict": True,
    "output_attentions": False,
    "output_hidden_states": False,
    "output_router_logits": False,
}


def should_run_remote_code(config: dict[str, Any], name: str, is_trusted: bool) -> bool:
    """Tell whether to run the code that a ``config.json`` names; raise if it needs trust."""
    has_code = "AutoModelForCausalLM" in (config.get("auto_map") or {})
    if has_code and not is_trusted and config.get("model_type") not in CONFIG_MAPPING_NAMES:
        raise ValueError(
            f"{name} needs its own Python code, which geoworld runs only when asked. "
            "Read that code, then set trust_remote_code to True."
        )
    return has_code and is_trusted


def check_causal_config(config: Any, name: str, remote_code: bool = False) -> None:
    """Raise if `config` describes a model in which a token attends to later tokens."""
    kind = config.model_type
    is_masked = kind in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES or kind == "xlnet"
    if getattr(config, "is_encoder_decoder", False):
        description = "an encoder-decoder"
    elif is_masked and not getattr(config, "is_decoder", False):
        description = "a masked encoder"  # these load as causal models without complaint
    elif any(
        getattr(part, "use_bidirectional_attention", None) in (True, "all")
        or getattr(part, "is_causal", None) is False
        for part in (config, config.get_text_config())
    ):
        description = "bidirectional (is_causal or use_bidirectional_attention in config.json)"
    elif kind not in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES and not remote_code:
        description = "not a language model that transformers can run left to right"
    else:
        return
    raise ValueError(
        f"{name} ({kind}) is {description}. geoworld reads causal language models only."
    )


def get_quantization_config(config: Any) -> dict[str, Any] | None:
    """Return the options with which a checkpoint was quantised before it was saved."""
    options = (getattr(c, "quantization_config", None) for c in (config, config.get_text_config()))
    return next(filter(None, options), None)


def get_config_overrides(config: Any) -> dict[str, Any]:
    """Return the options that must change for the hidden states to be the model's own."""
    # In evaluation mode RWKV halves its stream every few layers, to keep within float16.
    is_scaled = config.model_type == "rwkv" and 0 < config.rescale_every < get_layer_count(config)
    return {"rescale_every": 0} if is_scaled else {}


def override_config(network: Any) -> None:
    """Apply :func:`get_config_overrides` and the usual form of output, before the first pass."""
    options = _OUTPUT_OPTIONS | get_config_overrides(network.config)
    for config in (network.config, network.config.get_text_config()):
        for key, value in options.items():
            if getattr(config, key, value) != value:
                setattr(config, key, value)


def get_layer_count(config: Any) -> int:
    """Return the number of decoder layers."""
    return int(config.get_text_config().num_hidden_layers)


def get_hidden_size(config: Any) -> int:
    """Return the dimension of the residual stream."""
    return int(config.get_text_config().hidden_size)


def get_context_length(config: Any) -> int | None:
    """Return the longest prompt in tokens, or ``None`` where the model states no limit."""
    text = config.get_text_config()
    return getattr(text, "max_position_embeddings", None) or getattr(text, "max_seq_len", None)


def list_end_tokens(config: Any, tokenizer: Any) -> list[int]:
    """Return the token ids that end a generated text."""
    configured = getattr(config.get_text_config(), "eos_token_id", None)
    ids = {tokenizer.eos_token_id, *(configured if isinstance(configured, list) else [configured])}
    return sorted(ids - {None})


def get_rope_threshold(config: Any) -> int | None:
    """Return the length past which longrope re-encodes the positions of a whole batch."""
    rope = getattr(config.get_text_config(), "rope_parameters", None) or {}
    return rope["original_max_position_embeddings"] if rope.get("rope_type") == "longrope" else None


def get_attention_implementation(config: Any) -> str | None:
    """Return ``"eager"`` where attention is soft-capped, which the fused kernel leaves out."""
    return "eager" if getattr(config.get_text_config(), "attn_logit_softcapping", None) else None


def find_decoder_layers(network: Any) -> nn.ModuleList:
    """Find the decoder layers: the text decoder's outermost list with one module for each."""
    count = get_layer_count(network.config)
    for module in chain(network.get_decoder().modules(), network.base_model.modules()):
        if isinstance(module, nn.ModuleList) and len(module) == count:
            return module
    raise ValueError(f"{type(network).__name__} has no list of {count} decoder layers.")


def find_down_projection(network: Any, layer: int) -> nn.Module:
    """Return the module whose input is the MLP neurons of `layer`, counted from 1."""
    decoder_layer = find_decoder_layers(network)[layer - 1]
    owners = [getattr(decoder_layer, name, None) for name in _MLP_NAMES]
    for owner, name in product([*owners, decoder_layer], _DOWN_PROJECTION_NAMES):  # OPT has no MLP
        if isinstance(projection := getattr(owner, name, None), nn.Module):
            return projection
    raise ValueError(f"{type(decoder_layer).__name__} has no single layer of MLP neurons.")


def is_norm(module: nn.Module) -> bool:
    """Tell whether a module is a LayerNorm, an RMSNorm or a variant of either."""
    return "norm" in type(module).__name__.lower()


def list_sublayers(layer: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """Yield a decoder layer's children that compute a term of the stream, each with its kind."""
    for name, child in layer.named_children():
        description = f"{name} {type(child).__name__}".lower()
        kinds = (kind for kind, pattern in _SUBLAYERS.items() if re.search(pattern, description))
        if not is_norm(child) and (kind := next(kinds, None)):
            yield kind, child


def is_transient_attribute(module: nn.Module, name: str) -> bool:
    """Tell whether a forward pass itself changes the attribute `name` of `module`."""
    rope_type = str(vars(module).get("rope_type", ""))
    return ("dynamic" in rope_type or "longrope" in rope_type) and bool(_ROPE_STATE.search(name))
