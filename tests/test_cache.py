"""The source files that a cache key depends on."""

import pytest

from geoworld import cache as cache_module

SOURCES = {
    "__init__.py": "",
    "__init__.pyi": "from .lazy.first import compute as compute",
    "limits.py": "",
    "lazy/__init__.py": "",
    "lazy/__init__.pyi": "from . import second as second\nfrom .first import compute as compute",
    "lazy/first.py": "from ..limits import MAX",
    "lazy/second.py": "",
    "eager/__init__.py": "from .third import compute",
    "eager/third.py": "from geoworld.eager import compute",
}
FIRST = {"lazy/first.py", "limits.py"}
LAZY = {"lazy/__init__.py", "lazy/__init__.pyi"}
TOP = {"__init__.py", "__init__.pyi"}


@pytest.fixture
def hash_sources(tmp_path, monkeypatch):
    """Write a package from {relative path: source}, and hash its module ``main``."""
    monkeypatch.setattr(cache_module, "_SOURCE_ROOT", tmp_path)

    def write_and_hash(sources):
        for name, source in sources.items():
            (path := tmp_path / "geoworld" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(source)
        return cache_module.hash_module_source.__wrapped__("geoworld.main")

    return write_and_hash


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("import numpy, geoworld_plugin", set()),
        ("from geoworld.lazy.first import compute", FIRST),
        ("import numpy, geoworld.lazy.first", FIRST),
        ("import geoworld.lazy.first as first", FIRST),
        ("from .lazy.first import compute as run", FIRST),
        ("def run():\n    from geoworld.lazy.first import compute", FIRST),
        ("from geoworld.lazy import compute", LAZY | FIRST),
        ("from geoworld.lazy import first", LAZY | FIRST),
        ("from geoworld.lazy import second", LAZY | {"lazy/second.py"}),
        ("import geoworld.lazy", LAZY | FIRST | {"lazy/second.py"}),
        ("from geoworld import lazy", TOP | LAZY | FIRST | {"lazy/second.py"}),
        ("from geoworld import limits", TOP | {"limits.py"}),
        ("from . import compute", TOP | FIRST),
        ("import geoworld as gw", TOP | FIRST),
        ("from geoworld.eager import compute", {"eager/__init__.py", "eager/third.py"}),
    ],
)
def test_hash_depends_on_exactly_the_imported_files(hash_sources, statement, expected):
    sources = SOURCES | {"main.py": statement}
    original_hash = hash_sources(sources)
    dependencies = {
        name
        for name, source in sources.items()
        if hash_sources(sources | {name: f"{source}\n# edited"}) != original_hash
    }
    assert dependencies == expected | {"main.py"}


@pytest.mark.parametrize(
    "statement", ["import geoworld.moved", "from geoworld.moved import x", "from .moved import x"]
)
def test_import_of_missing_module_raises(hash_sources, statement):
    with pytest.raises(ValueError, match=r"no module 'geoworld\.moved'"):
        hash_sources(SOURCES | {"main.py": statement})
