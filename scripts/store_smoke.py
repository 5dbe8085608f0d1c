"""Store executed smoke notebooks for nbval, without the pictures, which it ignores."""

import sys
from pathlib import Path

import nbformat

if __name__ == "__main__":
    for path in Path(sys.argv[1]).glob("*.ipynb"):
        notebook = nbformat.read(path, as_version=4)
        for cell in notebook.cells:
            for output in cell.get("outputs", []):
                output.get("data", {}).pop("image/png", None)
        nbformat.write(notebook, Path(__file__).parents[1] / "tests" / "smoke" / path.name)
