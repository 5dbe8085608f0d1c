"""Executing and rendering chapters in a staging directory, so that a failure changes nothing."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from nbclient.exceptions import DeadKernelError
from papermill import PapermillExecutionError

from geoworld.earth.web import get_contact
from geoworld.files import describe_write_error
from geoworld.progress import print_note
from geoworld.publish.editions import COMMON_PARAMETERS, resolve_settings
from geoworld.publish.notebooks import execute_chapter, list_declared_parameters
from geoworld.publish.output import OutputDirectory, list_chapter_files, open_output_directory
from geoworld.publish.parameters import check_parameter_names
from geoworld.publish.results import RESULTS_DIRECTORY, get_book_root, is_same_run, read_results

#: The parameters of each chapter, by source path, in execution order.
type _Jobs = dict[Path, dict[str, Any]]


class BuildError(ValueError):
    """A failed build. The command line prints the message without a traceback."""


def find_chapters(names: Sequence[str] = ()) -> list[Path]:
    """Return the source paths of the chapters in `names`, or of all, in the book's order."""
    sources = {path.stem: path for path in sorted(get_book_root().glob("notebooks/[0-9]*.py"))}
    if unknown := [name for name in names if name not in sources]:
        raise BuildError(f"Unknown chapter {unknown[0]!r}. The chapters are: {', '.join(sources)}.")
    return [path for name, path in sources.items() if name in names or not names]


def build_book(
    directory: Path, parameters: Mapping[str, Any], chapters: Sequence[str], strict: bool
) -> Path:
    """Execute and render `chapters` into `directory`, and return the path of ``index.html``.

    The book includes the chapters that earlier builds of the same run wrote to `directory`.
    """
    jobs = _schedule_jobs(parameters, chapters)
    with open_output_directory(directory) as output:
        _render_book(output.stage, _stage_chapters(output, jobs), strict)
        output.install_files()
    return output.path / "_build" / "html" / "index.html"


def run_worker(parameters: Mapping[str, Any], chapters: Sequence[str]) -> None:
    """Execute `chapters` as a nonzero rank: compute shards for the store, and discard the rest."""
    with tempfile.TemporaryDirectory() as stage:
        _execute_jobs(_schedule_jobs(parameters, chapters), Path(stage))


def _schedule_jobs(parameters: Mapping[str, Any], chapters: Sequence[str]) -> _Jobs:
    """Validate `parameters`, and assign each chapter those that it declares.

    Chapters with chapter-specific parameters run first, so that an invalid value fails early.
    The scoreboard reads the other chapters' results, so it runs last.
    """
    declared = {source: list_declared_parameters(source) for source in find_chapters(chapters)}
    valid_names = dict.fromkeys(name for names in declared.values() for name in names)
    check_parameter_names(list(parameters), [name for name in valid_names if name != "results_dir"])
    sizes = resolve_settings(parameters, list(parameters)).sizes
    if sizes.wikipedia and "wikipedia" in valid_names:
        get_contact()
    jobs = [
        (source, {name: value for name, value in parameters.items() if name in names})
        for source, names in declared.items()
    ]
    jobs.sort(key=lambda job: ("scoreboard" in job[0].stem, set(job[1]) <= set(COMMON_PARAMETERS)))
    return dict(jobs)


def _execute_jobs(jobs: _Jobs, stage: Path) -> None:
    (stage / "notebooks").mkdir(exist_ok=True)
    for source, parameters in jobs.items():
        print_note(f"Running {source.stem}")
        try:
            execute_chapter(source, stage / "notebooks", parameters, stage / RESULTS_DIRECTORY)
        except PapermillExecutionError as error:
            raise BuildError(f"{source.stem} failed. {error.ename}: {error.evalue}") from error
        except DeadKernelError:
            message = f"{source.stem} was killed, probably out of memory. The cache is kept."
            raise BuildError(message) from None


def _stage_chapters(output: OutputDirectory, jobs: _Jobs) -> list[Path]:
    """Execute `jobs`, add the earlier chapters of the same run, and return the sources of both."""
    stage, sources = output.stage, find_chapters()
    ignore_results = shutil.ignore_patterns("results")
    shutil.copytree(get_book_root() / "book", stage / "book", ignore=ignore_results)
    earlier = {
        source: provenance
        for source in sources
        if source not in jobs and (provenance := output.read_provenance(source.stem))
    }
    for source in (*earlier, *jobs):  # a chapter that runs again archives its previous results
        output.stage_chapter_files(source.stem)
    _execute_jobs(jobs, stage)
    included = {}
    for source, parameters in jobs.items():
        results_path = stage / RESULTS_DIRECTORY / f"{source.stem}.json"
        included[source] = read_results(results_path)["provenance"]
        extra_names = parameters.keys() - COMMON_PARAMETERS
        output.parameters[source.stem] = {name: parameters[name] for name in extra_names}
    for source, provenance in earlier.items():
        if all(is_same_run(other, provenance) for other in included.values()):
            included[source] = provenance
            continue
        print_note(
            f"{source.stem} is of another model or edition: it is kept, but not in this book."
        )
        for relative_path in list_chapter_files(source.stem):
            (stage / relative_path).unlink(missing_ok=True)
    scoreboard = sources[-1]  # lists the other chapters' claims, so it must follow them
    if scoreboard in included and scoreboard not in jobs:
        common = {k: v for k, v in next(iter(jobs.values())).items() if k in COMMON_PARAMETERS}
        _execute_jobs({scoreboard: common | output.parameters.get(scoreboard.stem, {})}, stage)
    return list(included)


def _render_book(stage: Path, sources: Sequence[Path], strict: bool) -> None:
    _write_book_config(stage, {f"notebooks/{source.stem}" for source in sources})
    print_note("Rendering the book")
    command = [sys.executable, "-c", "from jupyter_book.cli.main import main; main()", "build"]
    command += [str(stage), "--quiet", *(["--warningiserror", "--keep-going"] if strict else [])]
    # In a new session, so that SIGINT reaches only this process, which then kills the renderer.
    process = subprocess.run(command, capture_output=True, text=True, start_new_session=True)
    if process.returncode and (message := describe_write_error(process.stderr, stage.parent)):
        raise BuildError(message)
    print(process.stderr, end="", file=sys.stderr)
    if process.returncode:
        raise BuildError("The chapters ran, but Jupyter Book could not render them; see above.")
    shutil.rmtree(stage / "_build" / ".doctrees")


def _write_book_config(stage: Path, pages: set[str]) -> None:
    """Copy ``_toc.yml`` and ``_config.yml`` to `stage`, keeping only the chapters in `pages`."""
    names = ("_toc.yml", "_config.yml")
    toc, config = (yaml.safe_load((get_book_root() / name).read_bytes()) for name in names)
    omitted = {f"notebooks/{source.stem}" for source in find_chapters()} - pages
    for part in toc["parts"]:
        part["chapters"] = [entry for entry in part["chapters"] if entry["file"] not in omitted]
    toc["parts"] = [part for part in toc["parts"] if part["chapters"]]
    if omitted:  # links to omitted chapters become plain text
        config["sphinx"]["config"]["suppress_warnings"].append("ref.doc")
    for name, content in zip(names, (toc, config), strict=True):
        (stage / name).write_text(yaml.safe_dump(content, sort_keys=False), encoding="utf-8")
