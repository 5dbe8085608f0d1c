"""Mark each chapter's source as newer than its executed notebook, where their cells are equal.

jupytext opens no pair whose ``.ipynb`` is newer, as it is after ``make reference`` or a checkout.
That protects an edit made to the ``.ipynb`` alone, so such a pair is left as it is.
"""

from pathlib import Path

import jupytext

if __name__ == "__main__":
    for source in (Path(__file__).parents[1] / "notebooks").glob("[0-9]*.py"):
        paths = source, source.with_suffix(".ipynb")
        if paths[1].exists():
            first, second = ([cell.source for cell in jupytext.read(path).cells] for path in paths)
            if first == second:
                source.touch()
