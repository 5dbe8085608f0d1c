"""Listing and clearing the cache.

The cache directory may hold other files, so a file name alone never marks a file as geoworld's.
"""

import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from geoworld.cache import (
    CHECKSUM_MEMBER,
    MANIFEST_NAME,
    format_size,
    get_cache_directory,
    read_manifest,
)
from geoworld.files import explain_write_errors, get_lock_path, get_receipt_path, has_receipt
from geoworld.models.checkpoints import find_checkpoint, read_json

#: The description of each subdirectory of the cache.
PARTS = {
    "store": "model outputs",
    "fits": "probes",
    "analyses": "derived results",
    "proofs": "packing checks",
    "models": "untrained models and controls",
    "hashes": "hashes of model files",
    "geonames": "downloads",
    "wikipedia": "downloads",
}
_KEY = "[0-9a-f]{32}"
_PARTIAL = re.compile(rf"\..+\.{_KEY}\.partial")  # from an interrupted `replace_atomically`
_STORE_FILE = re.compile(
    rf"\d{{5}}\.safetensors|\.\d{{5}}\.safetensors\.lock|about\.json|halved|{_PARTIAL.pattern}"
)


@dataclass(frozen=True)
class Entry:
    """One entry of the cache, with the files that geoworld wrote for it."""

    path: Path
    part: str
    files: list[Path]
    about: dict[str, Any] = field(default_factory=dict)  #: a store entry's ``about.json``

    @property
    def source(self) -> str:
        """The model's directory or hub name, if the entry is one model's."""
        return str(self.about.get("directory") or self.about.get("model", ""))

    @property
    def description(self) -> str:
        """The kind of data in the entry."""
        if "kind" not in self.about:
            return PARTS[self.part]
        return f"{self.about['kind']}, {self.about.get('quantization') or self.about.get('dtype')}"


def list_entries(parts: Sequence[str] = (), model: str | None = None) -> list[Entry]:
    """Return the cache's entries, or those of some `parts`, or those of one `model`."""
    if unknown_parts := [part for part in parts if part not in PARTS]:
        raise ValueError(f"The cache has no part {unknown_parts[0]!r}. Use {', '.join(PARTS)}.")
    entries = [entry for part in parts or PARTS for entry in _scan_part(part)]
    return entries if model is None else _select_model(entries, model)


def _scan_part(part: str) -> Iterator[Entry]:
    pattern = "v[0-9]*/*" if part == "store" else "*"
    for path in sorted((get_cache_directory() / part).glob(pattern)):
        if path.is_symlink():
            continue
        if part == "store" and re.fullmatch(_KEY, path.name):
            about: dict[str, Any] = {}
            with suppress(ValueError):
                about = read_json(path / "about.json")
            files = [file for file in path.glob("*") if _STORE_FILE.fullmatch(file.name)]
            yield Entry(path, part, files, about)
        elif manifest := read_manifest(path):
            files = [file for file in path.iterdir() if file.name in (MANIFEST_NAME, *manifest)]
            yield Entry(path, part, files)
        elif has_receipt(path):
            yield Entry(path, part, [path, get_receipt_path(path)])
        elif _PARTIAL.fullmatch(path.name) or _is_cached_arrays(path):
            yield Entry(path, part, [path])


def _is_cached_arrays(path: Path) -> bool:
    if re.fullmatch(rf"{_KEY}\.npz", path.name):
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            return f"{CHECKSUM_MEMBER}.npy" in archive.namelist()
    return False


def _select_model(entries: list[Entry], model: str) -> list[Entry]:
    """Select by directory or hub name or, failing that, by a name that one model alone has."""
    directory = Path(model).expanduser().resolve()
    if directory.is_dir():
        revisions: list[str] = []
        with suppress(ValueError):  # the directory no longer holds a model
            checkpoint = find_checkpoint(directory, None)
            revisions = [checkpoint.revision, *checkpoint.revision_aliases]
        return [
            entry
            for entry in entries
            if entry.source == str(directory)
            or ("directory" not in entry.about and entry.about.get("revision") in revisions)
        ]
    if matches := [entry for entry in entries if entry.about.get("directory") == str(directory)]:
        return matches
    matches = [entry for entry in entries if entry.about.get("model") == model]
    if len(sources := sorted({entry.source for entry in matches})) > 1:
        raise ValueError(f"{model!r} names several models: {', '.join(sources)}. Give one path.")
    return matches


def format_listing(entries: Sequence[Entry]) -> str:
    """Format the entries' sizes as a table, with a row for each part, model and kind."""
    sizes: Counter[tuple[str, str, str]] = Counter()
    for entry in entries:
        group = (entry.part, entry.source, entry.description)
        sizes[group] += sum(file.stat().st_size for file in entry.files)
    width = max((len(source) for _, source, _ in sizes), default=0)
    rows = [
        f"{format_size(size):>9}  {part:<9}  {source:<{width}}  {description}"
        for (part, source, description), size in sorted(sizes.items())
    ]
    return "\n".join([*rows, f"{format_size(sizes.total()):>9}  in {get_cache_directory()}"])


def delete_entries(entries: Sequence[Entry]) -> None:
    """Delete each entry's `files`, and its directory if that is then empty."""
    for entry in entries:
        with explain_write_errors(entry.path):
            for file in (*entry.files, get_lock_path(entry.path)):
                file.unlink(missing_ok=True)
        with suppress(OSError):
            entry.path.rmdir()
