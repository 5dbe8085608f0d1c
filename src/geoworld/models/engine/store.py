"""Outputs on disk: checksummed shards that runs can resume and share.

``<cache>/store/v1/<key>/00000.safetensors`` holds the first 1,024 of a request's distinct
prompts, in sorted order. Changing that, the shards' layout or the key needs a new ``FORMAT`` and
a migration.
"""

import json
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from filelock import Timeout

from geoworld.cache import check_free_space, compute_digest, format_size, get_cache_directory
from geoworld.files import lock_path, write_text
from geoworld.models.engine.forward import Extractor, Tensors
from geoworld.models.engine.local_model import DTYPES, LocalModel
from geoworld.models.engine.runner import BatchTooLargeError, Runner
from geoworld.models.engine.shards import load_tensor, read_checksums, write_shard
from geoworld.models.engine.versions import get_extractor_version
from geoworld.models.prompts import Prompt
from geoworld.progress import print_note, show_progress

FORMAT = 1
SHARD_PROMPTS = 1024


def _serialize_prompt(prompt: Prompt) -> tuple[tuple[int, ...], int, int]:
    """Return a prompt's form in format 1's keys and row order. It never reaches a network."""
    if not prompt.interventions:
        return prompt[:3]
    tokens = list(prompt.tokens)
    for number, intervention in prompt.interventions:
        tokens[intervention.token] += 2**24 * number
    return tuple(tokens), prompt.start, prompt.stop


def _add_interventions(options: Any, prompts: Sequence[Prompt]) -> Any:
    """Return `options` with a digest of the prompts' interventions, if there are any."""
    if not (by_number := dict(pair for prompt in prompts for pair in prompt.interventions)):
        return options
    interventions = [by_number[number] for number in sorted(by_number)]
    settings = np.array([(item.layer, item.overwrite) for item in interventions], dtype=np.int64)
    digest = compute_digest(np.stack([item.vector for item in interventions]), settings)
    return digest if options is None else [*options, digest]


class Store:
    """The outputs of `extract` for one model and one set of prompts; computed where missing.

    A shard's values depend on its prompts alone, so a resumed or shared run gives the same bits
    as an uninterrupted one. `options` are the extractor's settings, as JSON values, and
    `value_count` is about how many numbers it outputs for a prompt.
    """

    def __init__(
        self,
        model: LocalModel,
        prompts: Sequence[Prompt],
        kind: str,
        extract: Extractor,
        options: Any = None,
        value_count: int = 1,
        equal_lengths: bool = False,
    ) -> None:
        self._model, self._kind, self._identity = model, kind, model.identity
        self._options = _add_interventions(options, prompts)
        keys = list(map(_serialize_prompt, prompts))
        prompts_by_key = dict(zip(keys, prompts, strict=True))
        self._prompt_keys = sorted(prompts_by_key)
        rows_by_key = {key: row for row, key in enumerate(self._prompt_keys)}
        #: For each requested prompt, its row among the distinct ones.
        self.prompt_ids = np.array([rows_by_key[key] for key in keys])
        distinct = [prompts_by_key[key] for key in self._prompt_keys]
        self._shard_prompts = list(batched(distinct, SHARD_PROMPTS))
        self._start_runner = partial(Runner, model, distinct, extract, equal_lengths)

        self._root = get_cache_directory() / "store" / f"v{FORMAT}"
        if "custom_code" in self._identity:  # no key describes it, so no other request shares it
            self._temporary_directory = TemporaryDirectory(prefix="geoworld-")
            self._root = Path(self._temporary_directory.name)

        self._select_entry(requested_tokens := model.batch_tokens)
        halved_path = self.directory / "halved"
        with suppress(OSError, ValueError):
            if 0 < (halved_to := int(halved_path.read_text(encoding="utf-8"))) < requested_tokens:
                self._select_entry(halved_to)
        while True:
            try:
                self._complete_entry(value_count * DTYPES[model.dtype].itemsize)
                break
            except BatchTooLargeError as error:
                self._select_entry(error.batch_tokens)
                write_text(halved_path, str(error.batch_tokens))
        if self._batch_tokens != requested_tokens:
            model.record_halving(self._batch_tokens)

    @cached_property
    def fingerprint(self) -> str:
        """A key that changes whenever the distinct prompts' outputs do."""
        return compute_digest(self.directory.name, list(map(read_checksums, self._shards)))

    def read(self, name: str, rows: Any = slice(None)) -> np.ndarray:
        """Read the output `name` as float32, for the requested prompts at `rows`."""
        parts = []
        for path, prompts in self._shards.items():
            part = load_tensor(path, name)
            if part is None or len(part) != len(prompts):
                with lock_path(path):
                    outputs = self._start_runner(self._batch_tokens).compute_outputs(prompts)
                    self._check_model_unchanged()
                    write_shard(path, outputs)
                part = outputs[name]
            parts.append(part)
        return torch.cat(parts).float().numpy()[self.prompt_ids[rows]]

    def _select_entry(self, batch_tokens: int) -> None:
        """Set `directory`. Quantised values depend on the batch and device, beyond rounding."""
        model, self._batch_tokens = self._model, batch_tokens
        batching = model.quantization and (batch_tokens, model.device.type)
        version = get_extractor_version(self._kind)
        kind = self._kind if version == 1 else (self._kind, version)  # format 1's keys have none
        directories = []
        for revision in (model.checkpoint.revision, *model.checkpoint.revision_aliases):
            identity = self._identity | {"revision": revision}
            key = compute_digest(kind, self._options, identity, batching, self._prompt_keys)
            directories.append(self._root / key)
            if directories[-1].is_dir():
                break
        self.directory = directories[-1] if directories[-1].is_dir() else directories[0]
        self._shards = {
            self.directory / f"{index:05d}.safetensors": prompts
            for index, prompts in enumerate(self._shard_prompts)
        }

    def _check_model_unchanged(self, computed_paths: Sequence[Path] = ()) -> None:
        """Delete `computed_paths` and raise, if the weights may differ from those in the key."""
        try:
            if self._model.identity != self._identity:
                raise RuntimeError(
                    f"{self._model.name} was changed in memory after these {self._kind} were "
                    "requested. Request them again."
                )
            if self._model.is_offloaded:  # such weights are read from their files in each pass
                self._model.base.check_unchanged()
        except RuntimeError:
            for path in computed_paths:
                path.unlink(missing_ok=True)
            raise

    def _complete_entry(self, prompt_bytes: int) -> None:
        if not (missing_paths := [path for path in self._shards if not read_checksums(path)]):
            return
        model, count = self._model, sum(len(self._shards[path]) for path in missing_paths)
        size, description = count * prompt_bytes, f"{self._kind} for {count:,} prompts"
        if count > SHARD_PROMPTS:
            print_note(f"Reading {description}, which take {format_size(size)} of disk.")
        check_free_space(size, f"The {description}")
        about = {**model.provenance, "kind": self._kind, "prompts": len(self._prompt_keys)}
        if not model.checkpoint.on_hub:
            about["directory"] = str(model.checkpoint.directory)
        write_text(self.directory / "about.json", json.dumps(about))  # fails early if read-only
        runner, computed_paths = self._start_runner(self._batch_tokens), list[Path]()
        try:
            with show_progress(f"Reading {self._kind}", count, "prompt") as bar:
                self._compute_shards(runner, missing_paths, computed_paths, bar)
        except KeyboardInterrupt as interrupt:
            interrupt.add_note("Finished work is kept in the cache; run again to resume.")
            raise
        finally:
            self._check_model_unchanged(computed_paths)

    def _compute_shards(
        self, runner: Runner, missing_paths: list[Path], computed_paths: list[Path], bar: Any
    ) -> None:
        """Write `missing_paths`, adding to `computed_paths` those that no other run wrote."""
        # A GPU computes a shard faster than one thread can write it.
        writer_count = 1 if self._model.device.type == "cpu" else 4
        writes: deque[Future[None]] = deque()
        with ThreadPoolExecutor(writer_count) as pool:
            # First take the shards that no other run has locked, then wait for the rest.
            for timeout in (0, -1):
                for path in list(missing_paths):
                    with suppress(Timeout), ExitStack() as lock:
                        lock.enter_context(lock_path(path, timeout))
                        if not read_checksums(path):
                            outputs = runner.compute_outputs(self._shards[path])
                            computed_paths.append(path)
                            while len(writes) >= writer_count:
                                writes.popleft().result()
                            writes.append(pool.submit(_write_locked, path, outputs, lock.pop_all()))
                        missing_paths.remove(path)
                        bar.update(len(self._shards[path]))
                while writes:
                    writes.popleft().result()


def _write_locked(path: Path, outputs: Tensors, lock: ExitStack) -> None:
    with lock:
        write_shard(path, outputs)
