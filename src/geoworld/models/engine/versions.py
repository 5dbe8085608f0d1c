"""The version of the code that extracts outputs, as part of each store entry's key."""

import functools
from pathlib import Path

from geoworld.cache import compute_digest

#: By kind of entry. Raise a number when the values that its extractor gives have changed.
EXTRACTOR_VERSIONS = {
    "activations": 1,
    "answers": 1,
    "log-probabilities": 1,
    "neurons": 1,
    "attributions": 2,
    "texts": 1,
}
#: The source for which `EXTRACTOR_VERSIONS` is known to be right. A test keeps it current.
REVIEWED_SOURCE = "cbc5af4f3d28eb7de4961dc88ef4095d"


@functools.cache
def hash_models_source() -> str:
    """Hash every other module under ``models/``, at any depth."""
    paths = sorted(set(Path(__file__).parents[1].rglob("*.py")) - {Path(__file__)})
    return compute_digest([path.read_text(encoding="utf-8") for path in paths])


def get_extractor_version(kind: str) -> int | str:
    """Return the version for a `kind` of entry or, if the source is unreviewed, its hash."""
    source_hash = hash_models_source()
    return EXTRACTOR_VERSIONS[kind] if source_hash == REVIEWED_SOURCE else source_hash
