"""The cache directory: its keys, and the entries that are derived from other data."""

import ast
import functools
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from geoworld.files import (
    explain_write_errors,
    hash_file,
    lock_path,
    replace_atomically,
    write_text,
)

Arrays = dict[str, np.ndarray]
#: The member of a cached ``.npz`` that holds the digest of its key and of the other members.
CHECKSUM_MEMBER = "geoworld_checksum"
#: The file in a cached directory that maps each of its other files to a hash.
MANIFEST_NAME = ".geoworld-manifest"
_SOURCE_ROOT = Path(__file__).parents[1]


def get_cache_directory() -> Path:
    """Return the directory named by ``GEOWORLD_CACHE``, or else the platform's user cache."""
    return Path(os.environ.get("GEOWORLD_CACHE") or user_cache_path("geoworld")).expanduser()


def compute_digest(*parts: Any) -> str:
    """Hash JSON values and numeric arrays to a key that is the same on every machine."""
    text = json.dumps(parts, sort_keys=True, default=_describe_array)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _describe_array(array: Any) -> list[Any]:
    if not isinstance(array, np.ndarray | np.generic) or array.dtype.hasobject:
        raise TypeError(f"A {type(array).__name__} cannot be part of a cache key.")
    content_hash = hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()
    return [array.dtype.str, array.shape, content_hash]


@functools.cache
def hash_module_source(module_name: str) -> str:
    """Hash the source of a module and of its transitive imports from the package.

    A name imported from a lazy package is followed through ``__init__.pyi`` to its module.
    """
    sources: dict[Path, str] = {}
    visited: set[tuple[str, str]] = set()
    pending = {(module_name, "*")}
    while pending := pending - visited:
        module, attribute = pending.pop()
        visited.add((module, attribute))
        if not (path := _find_source(module)):
            raise ValueError(f"The package has no module {module!r} to hash for {module_name!r}.")
        if path not in sources:
            sources[path] = path.read_text(encoding="utf-8")
            pending.update(_list_imports(path, sources[path], "*"))
        if (stub := path.with_suffix(".pyi")).is_file():
            sources[stub] = stub.read_text(encoding="utf-8")
            pending.update(_list_imports(stub, sources[stub], attribute))
        if _find_source(submodule := f"{module}.{attribute}"):
            pending.add((submodule, "*"))
    return compute_digest(sorted(sources.values()))


def _find_source(module_name: str) -> Path | None:
    base = _SOURCE_ROOT.joinpath(*module_name.split("."))
    return next(filter(Path.is_file, [base / "__init__.py", base.with_suffix(".py")]), None)


def _list_imports(path: Path, source: str, bound_name: str) -> Iterator[tuple[str, str]]:
    """Yield (module, attribute) for the imports from geoworld of `bound_name`; ``*`` is all."""
    package = ".".join(path.relative_to(_SOURCE_ROOT).parent.parts)
    for node in ast.walk(ast.parse(source)):
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else []:
            module, attribute = alias.name, "*"
            if isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), package)
                attribute = alias.name
            if module.split(".")[0] == "geoworld" and bound_name in (
                "*",
                alias.asname or attribute,
            ):
                yield module, attribute


def format_size(size: float) -> str:
    """Format `size`, in bytes, as MB or GB.

    >>> format_size(384e6), format_size(5.2e9)
    ('384.0 MB', '5.2 GB')
    """
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def check_free_space(required_bytes: float, description: str) -> None:
    """Raise unless the cache's disk has `required_bytes` free for the data in `description`."""
    with explain_write_errors(directory := get_cache_directory()):
        directory.mkdir(parents=True, exist_ok=True)
    if (free_bytes := shutil.disk_usage(directory).free) < required_bytes:
        raise OSError(
            f"{description} need {format_size(required_bytes)}, but {directory} has "
            f"{format_size(free_bytes)} free. Finished work is kept. Free space with "
            "`geoworld cache clear`, or set GEOWORLD_CACHE to a larger disk."
        )


def read_manifest(directory: Path) -> dict[str, str]:
    """Return a cached directory's hashes by file name; empty if they are absent or damaged."""
    try:
        return dict(json.loads((directory / MANIFEST_NAME).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _hash_directory(directory: Path) -> dict[str, str]:
    files = (path for path in directory.iterdir() if path.is_file())
    return {path.name: hash_file(path) for path in files if path.name != MANIFEST_NAME}


def _is_intact(directory: Path) -> bool:
    expected = read_manifest(directory)
    return bool(expected) and expected.items() <= _hash_directory(directory).items()


def build_cached_directory(directory: Path, write: Callable[[Path], None]) -> None:
    """Call `write` on a temporary path that becomes `directory`, unless that is intact."""
    if _is_intact(directory):
        return
    with lock_path(directory):
        if _is_intact(directory):
            return
        temporary = directory.with_name(f".{directory.name}.partial")
        shutil.rmtree(temporary, ignore_errors=True)  # left by a killed process
        try:
            with explain_write_errors(directory):
                write(temporary)
                write_text(temporary / MANIFEST_NAME, json.dumps(_hash_directory(temporary)))
                shutil.rmtree(directory, ignore_errors=True)
                temporary.rename(directory)
        finally:
            shutil.rmtree(temporary, ignore_errors=True)


def _get_arrays_path(kind: str, key: str) -> Path:
    return get_cache_directory() / kind / f"{key}.npz"


def load_arrays(kind: str, key: str) -> Arrays | None:
    """Read a derived result; ``None`` if it is absent or damaged."""
    try:
        with _get_arrays_path(kind, key).open("rb") as file, np.load(file) as stored:
            arrays = dict(stored)
        # The zip format's own CRC covers neither its list of members nor a partial read.
        return arrays if str(arrays.pop(CHECKSUM_MEMBER)) == compute_digest(key, arrays) else None
    except Exception:  # a damaged zip or npy header raises any of a dozen types
        return None


def save_arrays(kind: str, key: str, arrays: Arrays) -> None:
    """Write a derived result, atomically."""
    members = {**arrays, CHECKSUM_MEMBER: np.array(compute_digest(key, arrays))}
    with replace_atomically(_get_arrays_path(kind, key)) as temporary, temporary.open("wb") as file:
        np.savez(file, allow_pickle=False, **members)


def load_or_compute_arrays(kind: str, key: str, compute: Callable[[], Arrays]) -> Arrays:
    """Return the derived result under `key`; on a cache miss, call `compute` and save it."""
    if (arrays := load_arrays(kind, key)) is None:
        arrays = compute()
        save_arrays(kind, key, arrays)
    return arrays


def cache_arrays[**P](function: Callable[P, Arrays]) -> Callable[P, Arrays]:
    """Cache a function of arrays and JSON values, until they or `hash_module_source` change."""

    @functools.wraps(function)
    def call_cached(*args: P.args, **kwargs: P.kwargs) -> Arrays:
        source_hash = hash_module_source(function.__module__)
        key = compute_digest(source_hash, function.__name__, args, kwargs)
        return load_or_compute_arrays("analyses", key, lambda: function(*args, **kwargs))

    return call_cached
