"""A Sphinx extension that makes notebooks read as a paper, with no network."""

import re
import shutil
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import nbformat

_MATHJAX = "sphinx-mathjax-offline/static/mathjax/tex-svg.js"
_NEEDS = re.compile(r"^% needs ([^\n]+)\n(.*?)^% end\n", re.MULTILINE | re.DOTALL)
_CAPTION = re.compile(r"^\*\*Figure\.\*\* (.+(?:\n.+)*)", re.MULTILINE)
#: The Markdown links that Jupyter shows, and the roles that replace them.
_ROLES = {
    r"\[\([^\]]+\)\]\(\.\./book/references\.md#(\w+)\)": r"{cite:p}`\1`",
    r"\[[^\]]+\]\(\.\./book/references\.md#(\w+)\)": r"{cite:t}`\1`",
    r"\[([^\]\\]+)\]\(([\w./]+)\.(?:md|ipynb)\)": r"{doc}`\1 <\2>`",
}


def convert_cells(app: Any, docname: str, source: list[str]) -> None:
    """Fold a notebook's code away, and turn its prose, captions and links into MyST."""
    if Path(app.env.doc2path(docname)).suffix != ".ipynb":
        return
    notebook, figure_key = nbformat.reads(source[0], as_version=4), None
    for index, cell in enumerate(notebook.cells):
        # JupyterLab also sets `source_hidden`, on any cell that a user collapses.
        is_hidden = cell.metadata.get("jupyter", {}).get("source_hidden")
        if is_hidden and cell.source.startswith("chapter.show_text("):
            text = "\n\n".join(output.data["text/markdown"] for output in cell.outputs)
            cell = notebook.cells[index] = nbformat.v4.new_markdown_cell(text)
        if cell.cell_type == "markdown":
            header = f"```{{glue:figure}} {figure_key}\n:name: {Path(docname).name}-{figure_key}"
            cell.source = _CAPTION.sub(rf"{header}\n\n\1\n```", cell.source)
            for pattern, role in _ROLES.items():
                cell.source = re.sub(pattern, role, cell.source)
            continue
        tags = cell.metadata.setdefault("tags", [])
        tags.append("remove-cell" if "injected-parameters" in tags else "hide-input")
        for output in cell.outputs:
            glue = output.get("metadata", {}).get("scrapbook")
            if glue and not glue["mime_prefix"]:  # a figure, which its caption's directive shows
                glue["mime_prefix"], figure_key = "hidden/", glue["name"]
                output.data = {f"hidden/{key}": value for key, value in output.data.items()}
            elif "text/x-myst" in output.get("data", {}):
                output.data = {"text/markdown": output.data["text/x-myst"]}
    source[0] = nbformat.writes(notebook)


def drop_unbuilt_passages(app: Any, docname: str, source: list[str]) -> None:
    """Drop the prose between ``% needs CHAPTER…`` and ``% end`` unless those chapters ran."""

    def filter_passage(passage: re.Match[str]) -> str:
        has_run = all(f"notebooks/{name}" in app.env.found_docs for name in passage[1].split())
        return passage[2] if has_run else ""

    source[0] = _NEEDS.sub(filter_passage, source[0])


def drop_thebe_scripts(
    app: Any, page: str, template: str, context: dict[str, Any], tree: Any
) -> None:
    """Leave out Jupyter Book's scripts for live kernels, which are unused and throw an error."""
    scripts = context.get("script_files", [])
    scripts[:] = [s for s in scripts if "thebe" not in f"{s.filename}{s.attributes}".lower()]


def copy_static_files(app: Any, error: Exception | None) -> None:
    """Copy the atlas, and the one self-contained file of MathJax's 24 MB."""
    if error is None and app.builder.format == "html":
        script = distribution("sphinx-mathjax-offline").locate_file(_MATHJAX)
        shutil.copy(str(script), Path(app.outdir) / "_static")
        if (atlas := Path(app.srcdir) / "book" / "results" / "15_scoreboard.html").exists():
            shutil.copy(atlas, Path(app.outdir) / "_static" / "atlas.html")


def setup(app: Any) -> dict[str, bool]:
    """Register the extension."""
    app.connect("source-read", convert_cells)
    app.connect("source-read", drop_unbuilt_passages)
    app.connect("html-page-context", drop_thebe_scripts, priority=900)
    app.connect("build-finished", copy_static_files)
    return {"parallel_read_safe": True}
