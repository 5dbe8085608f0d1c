"""Executing a chapter from its source, into a notebook that is fit to commit."""

import os
import tempfile
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jupytext
import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from papermill.translators import translate_parameters

from geoworld.launcher import get_launch
from geoworld.publish.parameters import list_assigned_names


class _KernelManager(AsyncKernelManager):
    """Starts this interpreter, whatever kernels are registered on the machine."""

    def __init__(self, **options: Any) -> None:
        super().__init__(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **options)
        if get_launch() and os.name == "posix":
            # Kernels that start together can pick the same free port; files do not collide.
            self.transport = "ipc"
            self.ip = str(Path(tempfile.gettempdir()) / f"geoworld-{uuid.uuid4().hex[:8]}")
        else:
            self.transport_encryption = "auto"


def list_declared_parameters(source: Path) -> list[str]:
    """Return the names in a chapter's parameters cell."""
    cells = jupytext.read(source).cells
    return list_assigned_names(
        next(c.source for c in cells if c.metadata.get("tags") == ["parameters"])
    )


def execute_chapter(
    source: Path, directory: Path, parameters: Mapping[str, Any], results_dir: Path
) -> None:
    """Run a chapter's percent script, and write it to ``directory`` with its outputs."""
    notebook = papermill.execute_notebook(
        nbformat.reads(nbformat.writes(jupytext.read(source)), as_version=4),
        None,
        parameters={**parameters, "results_dir": str(results_dir)},
        kernel_name="python3",
        kernel_manager_class=_KernelManager,
        progress_bar=False,
        shutdown_kernel="immediate",  # the graceful way can print a KeyboardInterrupt
    )
    nbformat.write(_normalize_notebook(notebook, parameters), directory / f"{source.stem}.ipynb")


def _normalize_notebook(notebook: Any, parameters: Mapping[str, Any]) -> Any:
    """Remove what differs between two equal runs: times, random ids and the results' path."""
    notebook.metadata = {key: notebook.metadata[key] for key in ("jupytext", "kernelspec")}
    cells: list[Any] = []
    for cell in notebook.cells:
        tags = cell.metadata.get("tags")
        if tags == ["injected-parameters"]:
            if not parameters:
                continue
            cell.source = translate_parameters("python3", "python", parameters).strip()
        cell.metadata = {k: v for k, v in cell.metadata.items() if k in ("tags", "jupyter") and v}
        cell.id = f"cell-{len(cells)}"
        cells.append(cell)
    for count, cell in enumerate((cell for cell in cells if cell.cell_type == "code"), start=1):
        cell.execution_count = count
    notebook.cells = cells
    return notebook
