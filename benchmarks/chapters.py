"""The command-line interfaces: each chapter through papermill, cold and warm, then the build."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import jupytext
from common import print_table, time_call, use_empty_cache

ROOT = Path(__file__).parents[1]


def measure_python(directory, *arguments):
    """Run Python with `arguments` in `directory`; return the seconds and the peak memory in GB."""
    command = [sys.executable, *map(str, arguments)]
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, cwd=directory, stdout=log, stderr=log)
        seconds, (_, status, usage) = time_call(os.wait4, process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{log.read().decode()[-2000:]}")
    return seconds, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)


def prepare_papermill(directory, source, **parameters):
    """Convert `source` to a notebook in `directory`; return the Python arguments that run it."""
    jupytext.write(jupytext.read(source), Path(directory) / "in.ipynb")
    options = [part for item in parameters.items() for part in ("-p", *item)]
    return ["-m", "papermill", "in.ipynb", "out.ipynb", *options]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edition", default="laptop")
    parser.add_argument("chapters", nargs="*", help="by default, all, and then the builds")
    parser.add_argument("--cache", help="a cache directory to keep (default: a temporary one)")
    options, rows = parser.parse_args(), []

    def add_row(label, *arguments, cold=True):
        runs = [measure_python(directory, *arguments) for _ in range(1 + cold)]
        seconds, peak_gb = zip(*runs, strict=True)
        cold_text = f"{seconds[0]:.0f}" if cold else ""
        warm_text = f"{seconds[-1]:.{2 if seconds[-1] < 2 else 0}f}"
        rows.append([label, cold_text, warm_text, f"{max(peak_gb):.1f}"])
        print(*rows[-1], file=sys.stderr)

    with use_empty_cache() as directory:
        if options.cache:
            os.environ["GEOWORLD_CACHE"] = str(Path(options.cache).resolve())
        for source in sorted(ROOT.glob("notebooks/*.py")):
            if source.stem in options.chapters or not options.chapters:
                arguments = prepare_papermill(directory, source, edition=options.edition)
                add_row(f"`{source.stem}`", *arguments)
        if not options.chapters:
            build = ["-m", "geoworld", "build", "--out", "book", "--edition"]
            add_row(f"`geoworld build`, {options.edition}", *build, options.edition, cold=False)
            with use_empty_cache():
                add_row("`geoworld build`, smoke", *build, "smoke")
            render = ["-c", "from jupyter_book.cli.main import main; main()", "build", ROOT]
            add_row("`make html`", *render, "--path-output", "html", cold=False)
            add_row("`geoworld --help`", "-m", "geoworld", "--help", cold=False)
    header = ["command", "cold (s)", "warm (s)", "peak (GB)"]
    print_table(f"The {options.edition} edition", header, rows)


if __name__ == "__main__":
    main()
