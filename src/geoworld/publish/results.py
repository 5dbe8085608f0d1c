"""Results files: one versioned JSON file for each chapter of a run."""

import hashlib
import json
import math
import platform
from collections.abc import Mapping
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from typing import Any

from geoworld.files import lock_path, replace_atomically
from geoworld.progress import print_note
from geoworld.publish.editions import EDITIONS, LAND_EDITIONS

#: The content of one chapter's results file.
type Results = dict[str, Any]
FORMAT = 1
#: Relative to the book's root or to a build's output directory.
RESULTS_DIRECTORY = Path("book", "results")
_PACKAGES = ["geoworld", "torch", "transformers", "numpy", "pandas", "scikit-learn", "statsmodels"]


def get_book_root() -> Path:
    """Return the directory of the book's sources: inside the installed wheel, or the checkout."""
    package = Path(__file__).parents[1]
    return package / "_book" if (package / "_book").is_dir() else package.parents[1]


def get_software_versions() -> dict[str, str]:
    """Return the versions of Python and of the packages that compute the results."""
    return {"python": platform.python_version(), **{name: version(name) for name in _PACKAGES}}


def write_results(
    path: Path, results: Results, attachments: Mapping[str, str] | None = None
) -> None:
    """Write `results` to `path`, and each text of `attachments` to `path` with that suffix.

    If any content changes, the existing files are first copied under ``previous/``.
    """
    text = json.dumps({"format": FORMAT, **results}, indent=1, ensure_ascii=False, allow_nan=False)
    texts = {**(attachments or {}), ".json": text + "\n"}
    new = {path.with_suffix(suffix): content.encode() for suffix, content in texts.items()}
    with lock_path(path):
        old = {file: file.read_bytes() for file in new if file.is_file()}
        if any(content != new[file] for file, content in old.items()):
            run_hash = hashlib.sha256(b"".join(old.values())).hexdigest()[:12]
            archive = Path("previous", f"{path.stem}-{run_hash}")
            _write_files({path.parent / archive / file.name: old[file] for file in old})
            print_note(f"The previous run's {path.name} is kept in {archive}.")
        _write_files(new)


def _write_files(contents: Mapping[Path, bytes]) -> None:
    """Write all `contents` to temporary files before replacing any path."""
    with ExitStack() as stack:
        for path, content in contents.items():
            stack.enter_context(replace_atomically(path)).write_bytes(content)


def is_same_run(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Return whether chapters with the provenances `first` and `second` belong in one book."""
    if any(first[key] != second[key] for key in ("edition", "seed")):
        return False
    if first["model"] != second["model"]:  # an edition may have another model for the land chapters
        models = {editions[first["edition"]].model for editions in (EDITIONS, LAND_EDITIONS)}
        return models == {first["model"], second["model"]}
    keys = ("revision", "adapter_base", "dtype", "quantization")
    return all(first.get(key) == second.get(key) for key in keys)


def read_results(path: str | Path) -> Results:
    """Read a results file of this or an earlier release."""
    try:
        results = json.loads(Path(path).read_text(encoding="utf-8"))
    except ValueError as error:
        raise ValueError(f"{path} is corrupt, or is not a results file: {error}") from None
    if not isinstance(results, dict) or results.get("format") != FORMAT:
        raise ValueError(
            f"{path} is not a geoworld results file of format {FORMAT}. If a later "
            "release wrote it, upgrade geoworld."
        )
    return results


def read_results_directory(directory: Path) -> dict[str, Results]:
    """Return the results by chapter, from a results directory or a build's output directory."""
    directory = directory.expanduser()
    if (directory / RESULTS_DIRECTORY).is_dir():
        directory /= RESULTS_DIRECTORY
    return {path.stem: read_results(path) for path in sorted(directory.glob("[0-9][0-9]_*.json"))}


def require_results(directory: Path) -> dict[str, Results]:
    """Return ``read_results_directory(directory)``, or raise ``ValueError`` if it is empty."""
    if chapters := read_results_directory(directory):
        return chapters
    raise ValueError(f"There is no results file in {directory}. Give a run's results_dir.")


def parse_estimate(number: Mapping[str, Any]) -> tuple[float, float, float]:
    """Return a stored `number` as (value, low, high), with NaN for a missing or null field."""
    fields = (number.get(key) for key in ("value", "low", "high"))
    value, low, high = (math.nan if field is None else field for field in fields)
    return value, low, high
