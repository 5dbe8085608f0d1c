"""The conversion of an executed notebook's cells for the book."""

from types import SimpleNamespace

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from geoworld.publish.sphinx_extension import convert_cells


def test_only_collapsed_show_text_cells_become_prose():
    def make_collapsed_cell(source, data):
        outputs = [new_output("display_data", data)]
        return new_code_cell(source, outputs=outputs, metadata={"jupyter": {"source_hidden": True}})

    cells = [
        make_collapsed_cell('chapter.show_text("{{ error }}")', {"text/markdown": "441 km"}),
        make_collapsed_cell("scores", {"text/plain": "0.67"}),
        new_markdown_cell("## Findings", metadata={"jupyter": {"source_hidden": True}}),
    ]
    source = [nbformat.writes(new_notebook(cells=cells))]
    convert_cells(SimpleNamespace(env=SimpleNamespace(doc2path="{}.ipynb".format)), "02", source)
    actual = [(cell.cell_type, cell.source) for cell in nbformat.reads(source[0], 4).cells]
    assert actual == [("markdown", "441 km"), ("code", "scores"), ("markdown", "## Findings")]
