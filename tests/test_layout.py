"""The dependency rules between subpackages, checked on the syntax tree of each source file."""

import ast
import importlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src" / "geoworld"
SUBPACKAGES = {"earth", "places", "models", "probing", "stats", "studies", "figures", "publish"}
SOURCE_FILES = sorted([*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.pyi")])
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.py"))
#: For each subpackage, the subpackages that it must not import.
FORBIDDEN_IMPORTS = {
    "earth": {"models", "probing", "studies", "figures", "publish"},
    "places": {"models", "probing", "studies", "figures", "publish"},
    "stats": SUBPACKAGES - {"stats"},
    "probing": {"models", "studies", "figures", "publish"},
    "figures": {"models", "probing", "studies"},
    "publish": {"probing", "stats", "studies"},
}
ALLOWED_MODULE = "geoworld.earth.sphere"  # the only part of earth that stats may import
MODELS_ONLY_IMPORTS = ["transformers", "geoworld.models.engine"]


def list_imports(source, package):
    """Return the absolute dotted name of everything imported in `source`, at any depth."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parents = package.rsplit(".", node.level - 1)[:1] if node.level else []
            module = [*parents, *filter(None, [node.module])]
            names += [".".join([*module, alias.name]) for alias in node.names]
    return names


def has_prefix(name, prefixes):
    return any(f"{name}.".startswith(f"{prefix}.") for prefix in prefixes)


def find_violations(source, package):
    """Return the forbidden imports in `source`, a module of the dotted `package`."""
    subpackage = f"{package}.".split(".")[1]
    forbidden = [f"geoworld.{name}" for name in FORBIDDEN_IMPORTS.get(subpackage, ())]
    if subpackage != "models":
        forbidden += MODELS_ONLY_IMPORTS
    return [
        name
        for name in list_imports(source, package)
        if has_prefix(name, forbidden) and not has_prefix(name, [ALLOWED_MODULE])
    ]


def find_deep_imports(source):
    """Return the modules, other than geoworld and its subpackages, that `source` imports from."""
    nodes = list(ast.walk(ast.parse(source)))
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [a.name for node in nodes if isinstance(node, ast.Import) for a in node.names]
    allowed = {"geoworld", *(f"geoworld.{name}" for name in SUBPACKAGES)}
    return [name for name in modules if has_prefix(name, ["geoworld"]) and name not in allowed]


def test_every_subpackage_is_listed():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == SUBPACKAGES


def test_source_files_have_no_forbidden_imports():
    violations = [
        f"{path.relative_to(PACKAGE)}: {name}"
        for path in SOURCE_FILES
        for name in find_violations(
            path.read_bytes(), ".".join(path.parent.relative_to(PACKAGE.parent).parts)
        )
    ]
    assert violations == []


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_imports_only_from_package_and_subpackages(path):
    source = path.read_bytes()
    assert find_deep_imports(source) + find_violations(source, "notebooks") == []


def test_only_launcher_mentions_local_rank():
    paths = [path for path in SOURCE_FILES + NOTEBOOKS if b"LOCAL_RANK" in path.read_bytes()]
    assert paths == [PACKAGE / "launcher.py"]


@pytest.mark.parametrize(
    ("package", "source", "expected"),
    [
        ("geoworld.earth", "def f():\n    import geoworld.models", ["geoworld.models"]),
        ("geoworld.earth.data", "from ...figures import maps", ["geoworld.figures.maps"]),
        ("geoworld.publish", "from .. import files, stats", ["geoworld.stats"]),
        ("geoworld.stats", "from geoworld.earth import land, sphere", ["geoworld.earth.land"]),
        ("geoworld.studies", "from transformers import AutoModel", ["transformers.AutoModel"]),
        ("geoworld", "from .models import engine", ["geoworld.models.engine"]),
        ("notebooks", "from geoworld.models import engine", ["geoworld.models.engine"]),
        ("geoworld.models", "import transformers\nfrom .engine import store", []),
    ],
)
def test_find_violations_reports_synthetic_imports(package, source, expected):
    assert find_violations(source, package) == expected


def test_find_deep_imports_reports_synthetic_imports():
    source = "import geoworld, geoworld.earth.land\nfrom geoworld.stats import a\n"
    source += "from geoworld.stats.nulls import b"
    assert sorted(find_deep_imports(source)) == ["geoworld.earth.land", "geoworld.stats.nulls"]


@pytest.mark.parametrize(
    "package", ["", ".earth", ".models", ".places", ".probing", ".publish", ".stats"]
)
def test_every_lazy_export_resolves(package):
    module = importlib.import_module(f"geoworld{package}")
    assert module.__all__
    assert [name for name in module.__all__ if not hasattr(module, name)] == []
