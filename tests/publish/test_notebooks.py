"""The committed notebooks, and the ways in which readers run them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import jupytext
import nbformat
import pytest
from nbval_plugin import differs_only_by_rounding

from geoworld.publish.editions import COMMON_PARAMETERS
from geoworld.publish.parameters import list_assigned_names
from geoworld.publish.results import read_results

ROOT = Path(__file__).parents[2]
SOURCES = sorted((ROOT / "notebooks").glob("*.py"))
for_each_chapter = pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.stem)
for_each_edition = pytest.mark.parametrize("directory", ["notebooks", "tests/smoke"])


def run_module(*arguments, cwd):
    # An environment as if activated, so that the kernel named python3 is this interpreter.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {k: v for k, v in os.environ.items() if k != "PYTEST_CURRENT_TEST"}
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, env=environment | {"PATH": path}, capture_output=True, text=True
    )


@for_each_chapter
@for_each_edition
def test_the_stored_notebook_agrees_with_its_source(source, directory):
    def list_cells(notebook):
        summaries = [
            (c.cell_type, c.source, c.metadata.get("tags", []), c.metadata.get("jupyter"))
            for c in notebook.cells
        ]
        return [cell for cell in summaries if cell[2] != ["injected-parameters"]]

    stored = nbformat.read(ROOT / directory / f"{source.stem}.ipynb", as_version=4)
    assert list_cells(stored) == list_cells(jupytext.read(source)), (
        "run `make reference smoke-outputs`"
    )


@for_each_chapter
@for_each_edition
def test_stored_outputs_hold_no_noise_or_machine_path(source, directory):
    path = ROOT / directory / f"{source.stem}.ipynb"
    cells = nbformat.read(path, as_version=4).cells
    kinds = {output.output_type for cell in cells for output in cell.get("outputs", [])}
    assert kinds == {"display_data"}
    text = re.sub(r'"image/png": "[^"]*"', "", path.read_text(encoding="utf-8"))
    assert not re.search(r"/(home|root|tmp|Users|work)/|site-packages|np\.float", text)


@for_each_chapter
@for_each_edition
def test_a_stored_notebook_reads_in_jupyter_with_no_raw_markup(source, directory):
    cells = nbformat.read(ROOT / directory / f"{source.stem}.ipynb", as_version=4).cells
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    texts = [cell.source for cell in cells if cell.cell_type == "markdown"]
    texts += [output.data.get("text/markdown", "") for output in outputs]
    text = "\n".join(texts)
    assert not re.search(r"\{[a-z:]+\}`\w|```\{|:::|\{\{ |…", text)
    figure_count = sum("image/png" in output.metadata for output in outputs)
    assert text.count("**Figure.**") == figure_count > 0


@for_each_chapter
def test_nbval_skips_only_the_prose_that_cites_a_later_cell(source):
    path, recorded_keys = ROOT / "tests" / "smoke" / f"{source.stem}.ipynb", set()
    for cell in nbformat.read(path, as_version=4).cells:
        outputs = cell.get("outputs", [])
        recorded_keys |= {output.metadata.get("scrapbook", {}).get("name") for output in outputs}
        if cell.source.startswith("chapter.show_text("):
            later_keys = (
                set(re.findall(r"\{\{ (?!source\.)(.+?) \}\}", cell.source)) - recorded_keys
            )
            assert bool(later_keys) == ("nbval-ignore-output" in cell.metadata.get("tags", []))
            assert cell.metadata["jupyter"] == {"source_hidden": True}


def test_a_quantity_has_one_value_in_every_chapter_that_shows_it():
    results = {p.stem[:2]: read_results(p) for p in (ROOT / "book" / "results").glob("*.json")}

    def get_number(chapter, key):
        return results[chapter]["numbers"][key]["value"]

    def get_cell(chapter, table, label, column="Median error"):
        rows = results[chapter]["tables"][table]
        return next(row for row in rows if label in row.values())[column]["value"]

    model = results["08"]["provenance"]["model"].rpartition("/")[2]
    quantities = [
        [
            get_number("02", "city.median_km"),
            get_cell("06", "controls", "The probe"),
            get_cell("06", "splits", "The probe"),
            get_number("07", "latlon.median_km"),
        ],
        [get_number("02", "lookup"), get_cell("06", "controls", "Country centroid")],
        [get_number("02", "mean"), get_cell("06", "controls", "Mean position")],
        [get_number("02", "centroid"), get_cell("06", "splits", "Global centroid")],
        [
            get_number("02", "country.median_km"),
            get_cell("06", "controls", "The probe, with country"),
        ],
        [get_number("07", "latlon.spelling_km"), get_cell("06", "controls", "Letter n-grams")],
        [get_number("07", "oceania.latlon"), get_number("04", "continent.Oceania")],
        [
            get_cell("08", "skill", model, "Within bands"),
            get_number("09", f"AUROC within bands.Spoken.{model}"),
            get_number("10", f"english_within.{model}"),
        ],
    ]
    for values in quantities:
        assert values == pytest.approx([values[0]] * len(values), rel=1e-9)


@for_each_chapter
def test_a_chapter_declares_the_parameters_that_it_checks(source):
    (cell,) = (c for c in jupytext.read(source).cells if c.metadata.get("tags") == ["parameters"])
    extra = re.search(rf'Chapter\("{source.stem}", globals\(\)(.*)\)', source.read_text("utf-8"))[1]
    assert list_assigned_names(cell.source) == [*COMMON_PARAMETERS, *re.findall(r'"(\w+)"', extra)]


@for_each_chapter
def test_the_reference_results_are_of_the_default_edition(source):
    provenance = read_results(ROOT / "book" / "results" / f"{source.stem}.json")["provenance"]
    assert (provenance["edition"], provenance["model"]) == ("laptop", "HuggingFaceTB/SmolLM2-360M")


def test_a_misspelt_parameter_fails_plain_papermill(tmp_path):
    notebook = ROOT / "notebooks" / "02_world_scale.ipynb"
    process = run_module("papermill", notebook, "out.ipynb", "-p", "modle", "gpt2", cwd=tmp_path)
    assert process.returncode != 0
    assert (
        f"Did you mean 'model'? The valid ones are: {', '.join(COMMON_PARAMETERS)}"
        in process.stderr
    )


def test_progress_reaches_the_terminal_and_not_the_notebook(tmp_path):
    code = (
        "from geoworld.progress import print_note, show_progress\n"
        "print_note('a ' + 'note')\n"
        "with show_progress('a ' + 'bar', 1, 'step') as bar:\n"
        "    bar.refresh()"
    )
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    nbformat.write(notebook, tmp_path / "in.ipynb")
    process = run_module(
        "papermill", "in.ipynb", "out.ipynb", "-k", "python3", "-l", "python", cwd=tmp_path
    )
    assert "a note" in process.stderr
    assert "a bar" in process.stderr
    assert nbformat.read(tmp_path / "out.ipynb", as_version=4).cells[0].outputs == []


@pytest.mark.parametrize(
    ("actual", "is_accepted"),
    [
        (r"0\.583 | 2,200 km \[1,990, 2,400\] | 3 holds", True),
        (r"0\.582 | 2,210 km \[1,980, 2,410\] | 3 holds", True),
        (r"0\.584 | 2,210 km \[1,990, 2,400\] | 3 holds", False),
        (r"0\.582 | 2,230 km \[1,990, 2,400\] | 3 holds", False),
        (r"0\.583 | 2,200 km \[1,980, 2,400\] | 3 holds", False),
        (r"0\.582 | 2,210 km \[1,990, 2,400\] | 4 holds", False),
        (r"0\.582 | 2,210 km \[1,990, 2,400\] | 3 fails", False),
    ],
)
def test_nbval_allows_only_a_rounding_boundary(actual, is_accepted):
    expected = r"0\.582 | 2,210 km \[1,990, 2,400\] | 3 holds"
    assert differs_only_by_rounding(actual, expected) == is_accepted


def test_nbval_fails_on_a_changed_number_or_table_cell(tmp_path):
    stored = (ROOT / "tests" / "smoke" / "01_setup.ipynb").read_text(encoding="utf-8")
    changed = stored.replace("'768'", "'769'").replace("| 497 |", "| 498 |", 1)
    (tmp_path / "changed.ipynb").write_text(changed, encoding="utf-8")
    options = ["-c", ROOT / "pyproject.toml", "--nbval", "--nbval-current-env"]
    process = run_module("pytest", *options, "changed.ipynb", cwd=tmp_path)
    assert re.search(r"2 failed, \d+ passed", process.stdout), process.stdout
    assert "769" in process.stdout
