"""Comparing the results of two runs within a tolerance."""

import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from geoworld.publish.formats import Number
from geoworld.publish.results import Results, parse_estimate, require_results

TOLERANCE_DESCRIPTION = (
    "A figure may differ by 2% of itself, by a quarter of its 95% interval's width or, unless it "
    "is a count or a distance, by 0.02. Verdicts must be equal."
)
_SETTING_KEYS = ("model", "revision", "dtype", "quantization", "sizes", "data", "seed")
NUMBER_PATTERN = re.compile(r"([−-]?\d+(?:,\d{3})*(?:\.\d+)?)")


def parse_formatted_number(text: str) -> float:
    """Convert a match of `NUMBER_PATTERN` to a float."""
    return float(text.replace(",", "").replace("−", "-"))


def compare_runs(expected_path: Path, actual_path: Path) -> tuple[int, list[str], list[str]]:
    """Return the expected result count, and a line for each differing result and setting."""
    runs = require_results(expected_path), require_results(actual_path)
    expected, actual = (dict(_flatten_results(run)) for run in runs)
    differences = [
        f"{name}: {_format_result(expected.get(name))} → {_format_result(actual.get(name))}"
        for name in expected | actual
        if not _is_within_tolerance(expected.get(name), actual.get(name))
    ]
    setting_differences = set()
    for chapter in runs[0].keys() & runs[1].keys():
        old, new = (run[chapter]["provenance"] for run in runs)
        setting_differences |= {
            f"{k}: {old[k]} → {new[k]}" for k in _SETTING_KEYS if old[k] != new[k]
        }
    return len(expected), differences, sorted(setting_differences)


def _flatten_results(run: Mapping[str, Results]) -> Iterator[tuple[str, Any]]:
    for chapter, results in run.items():
        for key, number in results["numbers"].items():
            yield f"{chapter}: {key}", number
        for key, rows in results["tables"].items():
            for row_number, row in enumerate(rows, start=1):
                for column, cell in row.items():
                    yield f"{chapter}: table {key}, row {row_number}, {column}", cell
        for key, claim in results["claims"].items():
            yield f"{chapter}: claim {key}", claim["figure"]
            yield f"{chapter}: verdict on {key}", claim["verdict"]


def _is_within_tolerance(expected: Any, actual: Any) -> bool:
    if isinstance(expected, str) and isinstance(actual, str):
        # Numbers inside a text cell have the tolerance of a score.
        old, new = NUMBER_PATTERN.split(expected), NUMBER_PATTERN.split(actual)
        scores = (map(_parse_score, parts[1::2]) for parts in (old, new))
        return old[::2] == new[::2] and all(map(_is_within_tolerance, *scores))
    if not (isinstance(expected, dict) and isinstance(actual, dict)):
        return False
    (value, low, high), actual_value = parse_estimate(expected), parse_estimate(actual)[0]
    if math.isnan(value) or math.isnan(actual_value):
        return math.isnan(value) and math.isnan(actual_value)
    absolute_tolerance = 0 if expected["unit"] in ("count", "km") else 0.02
    interval_tolerance = 0 if math.isnan(high - low) else (high - low) / 4
    tolerance = max(0.02 * abs(value), interval_tolerance, absolute_tolerance)
    return abs(actual_value - value) <= tolerance + 1e-9


def _parse_score(text: str) -> dict[str, Any]:
    return {"value": parse_formatted_number(text), "unit": "score"}


def _format_result(result: Any) -> str:
    if isinstance(result, dict):
        return str(Number(*parse_estimate(result), result["unit"]))
    return "absent" if result is None else str(result)
