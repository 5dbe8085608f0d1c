"""The ``geoworld`` command. Subcommands are imported lazily, so that --help is fast."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from geoworld.launcher import get_launch
from geoworld.publish.editions import COMMON_PARAMETERS, EDITIONS
from geoworld.publish.parameters import parse_value

_DESCRIPTION = "A reproducible paper on what language models know about the Earth."
_INTERRUPT_MESSAGE = "Finished work is kept in the cache; run the same command again to resume."


def main(arguments: Sequence[str] | None = None) -> None:
    """Parse `arguments` and run the subcommand."""
    parser = argparse.ArgumentParser(prog="geoworld", description=_DESCRIPTION)
    add_command = parser.add_subparsers(dest="command", required=True).add_parser
    _configure_build(add_command("build", help="run the chapters and build the HTML book"))
    _configure_cache(add_command("cache", help="list or clear the cache"))
    _configure_compare(add_command("compare", help="list the results that differ between runs"))
    options = parser.parse_args(arguments)
    try:
        options.run(options)
    except (ValueError, OSError) as error:
        sys.exit(f"geoworld: {error}")
    except KeyboardInterrupt:
        print(f"\ngeoworld: interrupted. {_INTERRUPT_MESSAGE}", file=sys.stderr)
        sys.exit(130)


def _add_list_option(parser: argparse.ArgumentParser, flag: str, description: str) -> None:
    help_text = f"{description}; may be repeated"
    parser.add_argument(flag, action="append", default=[], metavar="NAME", help=help_text)


def _configure_build(parser: argparse.ArgumentParser) -> None:
    add_option = parser.add_argument
    add_option("--out", required=True, type=Path, metavar="DIR", help="HTML in DIR/_build/html")
    add_option("--edition", choices=EDITIONS, help="a set of sizes (default: laptop)")
    add_option("--model", help="a hub name or a directory (default: the edition's)")
    add_option("--revision", help="a hub branch, tag or commit")
    add_option("--dtype", help="float32, bfloat16 or float16")
    add_option("--quantization", help="8bit, 4bit or none")
    add_option("--device", help="cuda, mps or cpu (default: the first available)")
    add_option("--trust-remote-code", action="store_true", help="run the model's custom code")
    _add_list_option(parser, "--chapter", "only this chapter")
    add_option(
        "-p",
        "--parameter",
        action="append",
        default=[],
        nargs=2,
        metavar=("NAME", "VALUE"),
        help="any other parameter, for the chapters that declare it; may be repeated",
    )
    add_option("--strict", action="store_true", help="treat the renderer's warnings as errors")
    parser.set_defaults(run=_run_build)


def _run_build(options: argparse.Namespace) -> None:
    from geoworld.publish.build import build_book, run_worker

    parameters = {name: value for name in COMMON_PARAMETERS if (value := vars(options).get(name))}
    parameters |= {name: parse_value(name, value) for name, value in options.parameter}
    if (launch := get_launch()) and launch.rank:
        run_worker(parameters, options.chapter)
    else:
        index_path = build_book(options.out, parameters, options.chapter, options.strict)
        print(f"The book is at {index_path}")


def _configure_cache(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["list", "clear"], default="list")
    parser.add_argument("--model", help="only the entries of this hub name or directory")
    _add_list_option(parser, "--part", "only this part, as named in the listing")
    parser.set_defaults(run=_run_cache)


def _run_cache(options: argparse.Namespace) -> None:
    from geoworld.publish import housekeeping

    entries = housekeeping.list_entries(options.part, options.model)
    print(housekeeping.format_listing(entries))
    if options.action == "clear":
        housekeeping.delete_entries(entries)
        print("Cleared." if entries else "There was nothing to clear.")


def _configure_compare(parser: argparse.ArgumentParser) -> None:
    for name in ("expected", "actual"):
        parser.add_argument(name, type=Path, help="a results directory, or a build's DIR")
    parser.set_defaults(run=_run_compare)


def _run_compare(options: argparse.Namespace) -> None:
    from geoworld.publish.verify import TOLERANCE_DESCRIPTION, compare_runs

    result_count, differences, setting_differences = compare_runs(options.expected, options.actual)
    setting_lines = [f"The settings differ. {line}" for line in setting_differences]
    print(*setting_lines, *differences, TOLERANCE_DESCRIPTION, sep="\n")
    if differences:
        sys.exit(f"{len(differences):,} of {result_count:,} results moved.")
    print(f"All {result_count:,} results agree.")
