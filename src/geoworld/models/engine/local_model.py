"""A local checkpoint's identity and weights, which load only when an output is not stored."""

import copy
import gc
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import torch
import transformers

from geoworld.cache import compute_digest
from geoworld.devices import exceeds_gpu_memory, get_batch_tokens
from geoworld.limits import MAX_PROMPT_TOKENS
from geoworld.models import architectures
from geoworld.models.checkpoints import Checkpoint, weights
from geoworld.models.engine.fingerprint import Fingerprint, compute_fingerprint
from geoworld.models.engine.isolation import MODEL_LOCK, isolate_process_state
from geoworld.models.engine.torch_private import has_global_hooks
from geoworld.models.tokens import get_unusual_start_tokens

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
Quantization = Literal["8bit", "4bit"]
DeviceMap = str | Mapping[str, int | str] | None
_PROCESS_ID = uuid.uuid4().hex


@dataclass
class _MutableState:
    network: Any = None
    #: The network's state when `LocalModel.network` first gave it to the caller.
    baseline: Fingerprint | None = None
    halved_to: list[int] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class LocalModel:
    """A transformers model and its tokenizer, as the engine needs them."""

    checkpoint: Checkpoint
    base: Checkpoint = field(repr=False)  #: `checkpoint` itself, unless that is an adapter alone
    dtype: str
    quantization: str | None
    device: torch.device
    config: Any = field(repr=False)
    tokenizer: Any = field(repr=False)
    device_map: DeviceMap = None
    _state: _MutableState = field(default_factory=_MutableState, init=False, repr=False)

    @property
    def name(self) -> str:
        """The hub name, or the last part of the directory's path."""
        return self.checkpoint.name

    @property
    def layer_count(self) -> int:
        """The number of decoder layers."""
        return architectures.get_layer_count(getattr(self._state.network, "config", self.config))

    @property
    def hidden_size(self) -> int:
        """The dimension of the residual stream."""
        return architectures.get_hidden_size(self.config)

    @cached_property
    def context_length(self) -> int | None:
        """The longest prompt in tokens, where the model states one."""
        return architectures.get_context_length(self.config)

    @cached_property
    def vocabulary_size(self) -> int:
        """The number of token ids that the model has embeddings for."""
        return getattr(self.config.get_text_config(), "vocab_size", None) or len(self.tokenizer)

    @property
    def is_saved_quantized(self) -> bool:
        """Whether `quantization` is the checkpoint's own."""
        return bool(architectures.get_quantization_config(self.config))

    @property
    def identity(self) -> dict[str, Any]:
        """What decides the model's outputs, beyond rounding. Part of every stored key."""
        optional = {
            "remote_code": self.base.with_code,
            "adapter_base": self.checkpoint.has_adapter and self.base.revision,
            "config_overrides": architectures.get_config_overrides(self.config),
            **self._describe_changes(),
        }
        return {
            "revision": self.checkpoint.revision,
            "dtype": self.dtype,
            "quantization": self.quantization,
            **{key: value for key, value in optional.items() if value},
        }

    def _describe_changes(self) -> dict[str, str | None]:
        """Compare the network with its baseline. Only a caller who has it can have changed it."""
        modified, custom_code = None, [0] if has_global_hooks() else []
        if baseline := self._state.baseline:
            with MODEL_LOCK:
                current = compute_fingerprint(self._state.network)
            modified = current.digest if current.digest != baseline.digest else None
            custom_code += sorted(current.custom_code - baseline.custom_code)
        code_digest = compute_digest(_PROCESS_ID, custom_code) if custom_code else None
        return {"modified": modified, "custom_code": code_digest}

    @property
    def provenance(self) -> dict[str, Any]:
        """What a results file records of the model. ``halved_to`` grows as the run goes on."""
        provenance = {"model": self.name, **self.identity, "device": self.device.type}
        if start_tokens := get_unusual_start_tokens(self.tokenizer):
            provenance["start_tokens"] = start_tokens
        if self.quantization:
            provenance |= {"batch_tokens": self.batch_tokens, "halved_to": self._state.halved_to}
        return provenance

    def check_tokens(self, text: str, tokens: Sequence[int], new_token_count: int = 0) -> None:
        """Raise if a prompt is past the context length or the limit, or outside the vocabulary."""
        limit = min(self.context_length or MAX_PROMPT_TOKENS, MAX_PROMPT_TOKENS)
        if len(tokens) + new_token_count > limit:
            kind = "geoworld's limit for" if limit == MAX_PROMPT_TOKENS else "the context length of"
            generated = f" and max_new_tokens={new_token_count}" if new_token_count else ""
            raise ValueError(
                f"The prompt that starts {text[:40]!r} has {len(tokens):,} tokens{generated}, "
                f"past {kind} {self.name} ({limit:,}). Shorten it."
            )
        if max(tokens) >= self.vocabulary_size:
            raise ValueError(
                f"The tokenizer of {self.name} gives token id {max(tokens)} for {text[:40]!r}, but "
                f"the model's vocab_size is {self.vocabulary_size}. Save the tokenizer that it was "
                "trained with."
            )

    def record_halving(self, batch_tokens: int) -> None:
        """Note that some quantised results come from smaller batches than requested."""
        if batch_tokens not in self._state.halved_to:
            self._state.halved_to.append(batch_tokens)

    @property
    def batch_tokens(self) -> int:
        """The number of tokens in a batch."""
        return get_batch_tokens(self.device)

    @property
    def is_loaded(self) -> bool:
        """Whether the weights are in memory."""
        return self._state.network is not None

    @property
    def is_offloaded(self) -> bool:
        """Whether some weights stay on the CPU or on disk until their layer runs. Loads them."""
        return any(weight.is_meta for weight in self.load_network().parameters())

    @property
    def network(self) -> Any:
        """The transformers model. Later reads, and their cache keys, follow any change to it."""
        with MODEL_LOCK:
            network = self.load_network()
            self._state.baseline = self._state.baseline or compute_fingerprint(network)
            return network

    def load_network(self) -> Any:
        """Return the transformers model to code that leaves it unchanged, loading it once."""
        with MODEL_LOCK:
            if not self.is_loaded:
                with isolate_process_state():
                    network = weights.load_network(self.checkpoint, self.base, self._get_options())
                self._state.network = network
            return self._state.network

    def unload(self) -> None:
        """Release the weights until they are next needed, unless the caller has changed them."""
        with MODEL_LOCK:
            if self.is_loaded and not any(self._describe_changes().values()):
                self._state.network = self._state.baseline = None
                gc.collect()

    def build_random_network(self) -> Any:
        """Return an unquantised transformers model of this architecture, with random weights."""
        config = copy.deepcopy(self.config)
        for part in (config, config.get_text_config()):
            vars(part).pop("quantization_config", None)
        return transformers.AutoModelForCausalLM.from_config(
            config,
            dtype=DTYPES[self.dtype],
            trust_remote_code=self.base.with_code,
            attn_implementation="eager",
        )

    @cached_property
    def meta_network(self) -> Any:
        """The transformers model on the meta device, with no weights."""
        with isolate_process_state(), torch.device("meta"):
            return self.build_random_network()

    @property
    def parameter_count(self) -> int:
        """The number of weights, found without loading them."""
        return int(self.meta_network.num_parameters())

    def _choose_device_map(self) -> Any:
        if self.device_map is not None or self.device.type != "cuda":
            return self.device_map or self.device
        bytes_per_weight = {None: DTYPES[self.dtype].itemsize, "4bit": 0.75}
        size = bytes_per_weight.get(self.quantization, 1.15) * self.parameter_count
        return "auto" if exceeds_gpu_memory(size, self.device) else self.device

    def _get_options(self) -> dict[str, Any]:
        options = {
            "dtype": DTYPES[self.dtype],
            "device_map": self._choose_device_map(),
            "attn_implementation": architectures.get_attention_implementation(self.config),
        }
        if self.quantization:
            weights.import_bitsandbytes()
        if self.quantization and not self.is_saved_quantized:
            options["quantization_config"] = transformers.BitsAndBytesConfig(
                load_in_8bit=self.quantization == "8bit",
                load_in_4bit=self.quantization == "4bit",
                bnb_4bit_quant_type="nf4",
                bnb_4bit_compute_dtype=DTYPES[self.dtype],
            )
        return options
