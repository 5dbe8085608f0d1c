"""Finding a checkpoint, on the hub or in a directory, and naming its exact content."""

import hashlib
import json
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import numpy as np

from geoworld.cache import compute_digest, load_or_compute_arrays
from geoworld.models.checkpoints import hub

#: In transformers' order of preference.
WEIGHT_NAMES = [
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
]
ADAPTER_WEIGHT_NAMES = ["adapter_model.safetensors", "adapter_model.bin"]
ADAPTER_CONFIG = "adapter_config.json"
_TEXT_FILES = ["*.json", "*.txt", "*.model", "*.jinja"]
_VOCABULARIES = ["tokenizer.json", "vocab.json", "vocab.txt", "*.model"]
#: The files, besides the weights, that decide a model's outputs.
_DEFINITIONS = [
    "config.json",
    ADAPTER_CONFIG,
    *_VOCABULARIES,
    "merges.txt",
    "tekken.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.*",
]


@dataclass(frozen=True)
class Checkpoint:
    """One exact set of files: a model, a PEFT adapter, or both."""

    name: str  #: the hub name, or a directory's last part: safe to publish
    directory: Path
    revision: str  #: the hub's commit, or a hash of the files that decide the outputs
    on_hub: bool
    with_code: bool = False  #: whether its Python files are fetched, and count as its content
    #: The revisions under which format 1's stored activations and probes may name this directory.
    #: They also hash files that decide nothing, such as ``trainer_state.json``.
    revision_aliases: tuple[str, ...] = ()

    @property
    def has_adapter(self) -> bool:
        """Whether it holds a PEFT adapter."""
        return (self.directory / ADAPTER_CONFIG).is_file()

    @property
    def has_tokenizer(self) -> bool:
        """Whether it holds a vocabulary."""
        return bool(_match_files(self.directory, _VOCABULARIES))

    def check_unchanged(self) -> None:
        """Raise if the directory no longer has the content that `revision` names."""
        if not self.on_hub and _hash_files(self.directory, self.with_code)[0] != self.revision:
            raise RuntimeError(f"The directory {self.name} has changed. Call load_model again.")

    def download_weights(self, is_adapter: bool = False) -> None:
        """Fetch the model's or the adapter's weights, unless they are on disk."""
        if not self.on_hub:
            return
        names = _list_weight_names(self.directory, is_adapter)
        preferred = _match_files(self.directory, names)[:1]
        if not preferred or preferred != find_weight_files(self.directory, is_adapter)[:1]:
            hub.download_first_file(self.name, self.revision, names)
        for path in list_shards(_match_files(self.directory, names)[0]):
            if not path.is_file():
                file_name = path.relative_to(self.directory).as_posix()
                hub.download_first_file(self.name, self.revision, [file_name])


def read_json(path: Path) -> dict[str, Any]:
    """Read one of a checkpoint's JSON files; empty if it is absent."""
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path} is not a JSON object: {error}") from None


def _list_weight_names(directory: Path, is_adapter: bool) -> list[str]:
    """Return the names of the weight or index files that transformers would look for."""
    if is_adapter:
        return ADAPTER_WEIGHT_NAMES
    explicit_name = read_json(directory / "config.json").get("transformers_weights")
    return [explicit_name] if explicit_name else WEIGHT_NAMES


def list_shards(path: Path) -> list[Path]:
    """Return the weight files that an index file lists, or else `path` itself."""
    if path.suffix != ".json":
        return [path]
    return [path.parent / name for name in sorted({*read_json(path)["weight_map"].values()})]


def find_weight_files(directory: Path, is_adapter: bool = False) -> list[Path]:
    """Return each complete set of weights, by its single or index file. The first is loaded."""
    paths = _match_files(directory, _list_weight_names(directory, is_adapter))
    return [path for path in paths if all(shard.is_file() for shard in list_shards(path))]


def find_checkpoint(name: str | Path, revision: str | None, with_code: bool = False) -> Checkpoint:
    """Resolve a directory or a hub name. The hub is queried only for what is not yet downloaded."""
    directory = Path(name).expanduser()
    if not directory.is_dir():
        required = [["config.json"], _VOCABULARIES, *[["*.py"]] * with_code]

        def is_complete(candidate: Path) -> bool:
            has_model = all(_match_files(candidate, patterns) for patterns in required)
            return has_model or (candidate / ADAPTER_CONFIG).is_file()

        patterns = _TEXT_FILES + ["*.py"] * with_code
        directory = hub.download_snapshot(str(name), revision, patterns, is_complete)
        if not is_complete(directory):
            raise ValueError(f"{name} lacks the config.json, tokenizer or code of a model.")
        return Checkpoint(str(name), directory, directory.name, True, with_code)
    if revision is not None:
        raise ValueError(f"revision={revision!r} is for hub models, but {name} is a directory.")
    _check_files(directory)
    directory = directory.resolve()
    content_hash, *aliases = _hash_files(directory, with_code)
    return Checkpoint(directory.name, directory, content_hash, False, with_code, tuple(aliases))


def find_base(checkpoint: Checkpoint) -> Checkpoint:
    """Return the checkpoint with the base weights: itself, unless it is an adapter alone."""
    directory = checkpoint.directory
    if not checkpoint.has_adapter or (not checkpoint.on_hub and find_weight_files(directory)):
        return checkpoint
    adapter_config = read_json(directory / ADAPTER_CONFIG)
    if not (base_name := adapter_config.get("base_model_name_or_path")):
        raise ValueError(f"The adapter {checkpoint.name} has no base_model_name_or_path.")
    is_directory = Path(base_name).expanduser().is_dir()
    try:
        base = find_checkpoint(base_name, None if is_directory else adapter_config.get("revision"))
    except OSError as error:
        raise OSError(f"The base of the adapter {checkpoint.name} is missing. {error}") from None
    if base.has_adapter:
        raise ValueError(
            f"The base of the adapter {checkpoint.name}, {base.name}, holds an adapter too, which "
            "may or may not be meant. Set base_model_name_or_path to a model without one."
        )
    return base


def _check_files(directory: Path) -> None:
    required = {
        "config.json": (directory / "config.json").is_file(),
        "tokenizer": _match_files(directory, _VOCABULARIES),
        f"complete weights ({', '.join(WEIGHT_NAMES)})": find_weight_files(directory),
    }
    adapter = {
        ADAPTER_CONFIG: (directory / ADAPTER_CONFIG).is_file(),
        "adapter_model.safetensors": find_weight_files(directory, is_adapter=True),
    }
    for description, is_present in (adapter if any(adapter.values()) else required).items():
        if not is_present:
            raise ValueError(
                f"The directory {directory} holds no {description}. Write the model or adapter, "
                "and its tokenizer, there with save_pretrained."
            )


def _hash_files(directory: Path, with_code: bool) -> list[str]:
    """Return a directory's revision, then its aliases."""
    loaded = [*find_weight_files(directory)[:1], *find_weight_files(directory, True)[:1]]
    weights = {path for first in loaded for path in (first, *list_shards(first))}
    all_patterns = [*_TEXT_FILES, "*.safetensors", "*.bin", *["*.py"] * with_code]
    hashes = {path: _hash_file(path) for path in {*weights, *_match_files(directory, all_patterns)}}

    def hash_subset(patterns: list[str]) -> str:
        return compute_digest(
            {
                path.relative_to(directory).as_posix(): value
                for path, value in hashes.items()
                if path in weights or any(fnmatch(path.name, pattern) for pattern in patterns)
            }
        )

    if with_code:  # which may read any file
        return [hash_subset(["*"])]
    subsets = (_DEFINITIONS, ["*"], [*_DEFINITIONS, "generation_config.json"])
    return list(dict.fromkeys(map(hash_subset, subsets)))


def _hash_file(path: Path) -> str:
    def compute() -> dict[str, np.ndarray]:
        with path.open("rb") as stream:
            return {"sha256": np.array(hashlib.file_digest(stream, "sha256").hexdigest())}

    status = path.stat()
    if status.st_size < 2**24:
        return str(compute()["sha256"])
    # Gigabytes are hashed once. The change time moves even if the modification time is put back.
    key = compute_digest(
        str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
    )
    return str(load_or_compute_arrays("hashes", key, compute)["sha256"])


def _match_files(directory: Path, patterns: list[str]) -> list[Path]:
    return [path for pattern in patterns for path in directory.glob(pattern) if path.is_file()]
