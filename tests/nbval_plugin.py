"""A pytest plugin that makes nbval tolerate numbers on a rounding boundary.

Processors differ in float32's last bits, so a few of the printed numbers round the other way.
Counts, words and verdicts are compared exactly.
"""

import math
import re
from typing import Any

from geoworld.publish.verify import NUMBER_PATTERN, parse_formatted_number

#: Per output. A change to the code or the data causes more differences, or larger ones.
MAX_ROUNDING_DIFFERENCES = 2


def differs_only_by_rounding(actual: str, expected: str) -> bool:
    """Return whether the texts are equal, except for one unit in the last digit of a few numbers.

    >>> differs_only_by_rounding("0.58 in 2,200 km", "0.59 in 2,210 km")
    True
    >>> differs_only_by_rounding("0.58", "0.60"), differs_only_by_rounding("497", "498")
    (False, False)
    """
    new, old = (NUMBER_PATTERN.split(text.replace("\\", "")) for text in (actual, expected))
    if new[::2] != old[::2]:
        return False
    changed = {i: (new[i], old[i]) for i in range(1, len(new), 2) if new[i] != old[i]}
    for index, texts in changed.items():
        new_value, old_value = map(parse_formatted_number, texts)
        if "." in "".join(texts):
            unit = 10.0 ** -min(len(text.partition(".")[2]) or 1 for text in texts)
        elif re.match(r"\skm|\]", new[index + 1]) or new[index - 1].endswith("["):
            # A distance, formatted to three significant digits.
            unit = 10.0 ** (math.floor(math.log10(max(abs(new_value), abs(old_value)))) - 2)
        else:
            return False
        if abs(new_value - old_value) > 1.001 * unit:
            return False
    return len(set(changed.values())) <= MAX_ROUNDING_DIFFERENCES


def pytest_itemcollected(item: Any) -> None:
    """Wrap ``compare_outputs`` of an nbval cell, so that it ignores rounding differences."""
    if not (compare_exactly := getattr(item, "compare_outputs", None)):
        return

    def compare_outputs(actual: list[Any], expected: list[Any], **options: Any) -> bool:
        for actual_output, expected_output in zip(actual, expected, strict=False):
            for mime_type, expected_text in expected_output.get("data", {}).items():
                actual_text = actual_output.get("data", {}).get(mime_type)
                is_text = "text/" in mime_type and isinstance(actual_text, str)
                if is_text and differs_only_by_rounding(actual_text, expected_text):
                    actual_output["data"][mime_type] = expected_text
        return bool(compare_exactly(actual, expected, **options))

    item.compare_outputs = compare_outputs
