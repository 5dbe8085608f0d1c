"""Tables from results files: the claims of one run, and the numbers of several runs."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from geoworld.publish.formats import Link
from geoworld.publish.parameters import split_list
from geoworld.publish.results import (
    RESULTS_DIRECTORY,
    Results,
    get_book_root,
    is_same_run,
    parse_estimate,
    read_results_directory,
    require_results,
)

#: Runs can be ranked together only if these columns are equal.
COMPARABLE_COLUMNS = ["cities", "data", "seed"]
_RUN_COLUMNS = ["model", "revision", "dtype", "quantization", *COMPARABLE_COLUMNS]


def read_run_results(directory: Path, provenance: Mapping[str, Any]) -> dict[str, Results]:
    """Return, by chapter, the results in `directory` that are of the run `provenance`."""
    return {
        chapter: results
        for chapter, results in read_results_directory(directory).items()
        if is_same_run(provenance, results["provenance"])
    }


def tabulate_claims(chapters: Iterable[Results]) -> pd.DataFrame:
    """Return one row per claim: its chapter, its verdict, the source's number and this run's."""
    rows = []
    for results in chapters:
        chapter, model = results["chapter"], results["provenance"]["model"]
        link = Link(chapter.partition("_")[0].lstrip("0"), chapter)
        for claim in results["claims"].values():
            source, run_text = claim["source"], claim["figure"]["text"]
            if claim.get("about", "") not in ("", model):
                run_text += f" ({claim['about']})"
            source_text = (
                "{verdict}: {figure} ({model})".format(**source) if source else "our claim"
            )
            cells = [
                link,
                claim["statement"],
                claim["verdict"],
                source_text,
                run_text,
                claim["rule"],
            ]
            rows.append([*cells, source is not None, claim["agrees"]])
    columns = ["Ch.", "Claim", "Verdict", "The source", "This run", "Rule", "from_source", "agrees"]
    return pd.DataFrame(rows, columns=columns)


def read_committed_runs() -> list[Results]:
    """Return the committed results: the reference edition's, then the other models'."""
    root = get_book_root() / RESULTS_DIRECTORY
    directories = [root, *sorted(root.glob("models/*"))]
    return [results for path in directories for results in read_results_directory(path).values()]


def read_runs(directories: str | Sequence[str] | None) -> list[Results]:
    """Return the results in `directories`, a sequence or a comma-separated string of paths."""
    paths = map(Path, split_list(directories))
    return [results for path in paths for results in require_results(path).values()]


def tabulate_models(
    runs: Mapping[str, Iterable[Results]], columns: Mapping[str, tuple[str, str]]
) -> pd.DataFrame:
    """Return one row per run, with the estimate for each (chapter, key) in `columns`.

    `runs` maps an origin label to its results. Of two results of one run, the first is used.
    """
    rows: dict[tuple[Any, ...], dict[str, Any]] = {}
    for origin, chapters in runs.items():
        for results in chapters:
            provenance = results["provenance"]
            fields = provenance | {"cities": provenance["sizes"]["cities"] or "all"}
            run = {key: fields[key] for key in _RUN_COLUMNS}
            for column, (chapter, key) in columns.items():
                if chapter == results["chapter"] and key in results["numbers"]:
                    row = rows.setdefault(tuple(run.values()), {**run, "origin": origin})
                    row.setdefault(column, parse_estimate(results["numbers"][key]))
    missing = dict.fromkeys(columns, parse_estimate({}))
    records = [missing | row for row in rows.values()]
    return pd.DataFrame(records, columns=[*_RUN_COLUMNS, "origin", *columns])
