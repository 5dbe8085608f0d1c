"""Copy the reference edition's sharpest map out of its notebook, for the README."""

import base64
from pathlib import Path

import nbformat

ROOT = Path(__file__).parents[1]

if __name__ == "__main__":
    cells = nbformat.read(ROOT / "notebooks" / "07_sharper_readouts.ipynb", as_version=4).cells
    (image,) = (
        output.data["image/png"]
        for cell in cells
        for output in cell.get("outputs", [])
        if output.metadata.get("scrapbook", {}).get("name") == "map"
    )
    (ROOT / "book" / "results" / "cover.png").write_bytes(base64.b64decode(image))
