"""Running a request's prompts, in smaller batches if memory runs out."""

from collections.abc import Sequence

import torch
from accelerate.utils.memory import clear_device_cache

from geoworld.devices import is_out_of_memory
from geoworld.models.checkpoints.validation import check_causal_and_deterministic
from geoworld.models.engine.forward import Extractor, Tensors, run_batches
from geoworld.models.engine.isolation import isolate_process_state
from geoworld.models.engine.kernels import select_kernels
from geoworld.models.engine.local_model import LocalModel
from geoworld.models.engine.planning import Plan, choose_plan
from geoworld.models.prompts import Prompt
from geoworld.progress import print_note


class BatchTooLargeError(MemoryError):
    """A quantised model ran out of memory. Its outputs depend on the batch, so it starts over."""

    def __init__(self, batch_tokens: int) -> None:
        super().__init__("Out of memory at the batch size of the stored results. Free some.")
        self.batch_tokens = batch_tokens  #: the size to try next


class Runner:
    """Runs any part of one request, in the layout that suits the whole.

    With `equal_lengths`, a batch has one prompt in each row and no padding.
    """

    def __init__(
        self,
        model: LocalModel,
        prompts: Sequence[Prompt],
        extract: Extractor,
        equal_lengths: bool,
        batch_tokens: int,
    ) -> None:
        self._model, self._extract, self._plan = model, extract, Plan(batch_tokens)
        self._kernels = select_kernels(model, sum(len(prompt.tokens) for prompt in prompts))
        with isolate_process_state(network := model.load_network()):
            identity = model.identity
            if "modified" in identity and "custom_code" not in identity:
                check_causal_and_deterministic(network, model.name)
            if not equal_lengths:
                self._plan = choose_plan(model, prompts, batch_tokens)

    def compute_outputs(self, prompts: Sequence[Prompt]) -> Tensors:
        """Return the outputs for some of the request's prompts, or raise if any is not finite."""
        model, outputs = self._model, self._run_with_retries(prompts)
        for name, tensor in outputs.items():
            is_finite = tensor.reshape(len(prompts), -1).sum(dim=1, dtype=torch.float32).isfinite()
            if not is_finite.all():
                text = model.tokenizer.decode(prompts[int(is_finite.int().argmin())].tokens)
                remedy = "check the checkpoint's weights"
                if model.dtype == "float16":
                    remedy = "float16 overflows on large activations: use dtype bfloat16 or float32"
                raise FloatingPointError(
                    f"{model.name} gives non-finite activations ({name}) for {text!r}; {remedy}."
                )
        return outputs

    def _run_with_retries(self, prompts: Sequence[Prompt]) -> Tensors:
        model = self._model
        while True:
            try:
                with isolate_process_state(network := model.load_network()), self._kernels:
                    return run_batches(network, self._plan.make_batches(prompts), self._extract)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            # Outside the handler, whose traceback would keep the failed batch alive.
            clear_device_cache(garbage_collection=True)
            if self._plan.batch_tokens < min(len(prompt.tokens) for prompt in prompts) * 2:
                raise MemoryError(
                    f"{model.name} runs out of memory on {model.device} even one prompt at a "
                    "time. Free some, or use quantization or a smaller dtype."
                )
            self._plan = self._plan.halve_batch()
            print_note(f"Out of memory: retrying with {self._plan.batch_tokens:,} tokens a batch.")
            if model.quantization:
                raise BatchTooLargeError(self._plan.batch_tokens)
