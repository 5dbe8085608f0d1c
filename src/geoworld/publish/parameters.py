"""Parsing and validating parameters. papermill only warns of unknown names, and infers types."""

import ast
import difflib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

_NON_TEXT_PARAMETERS = ("trust_remote_code", "wikipedia", "check", "radius_km")


def list_assigned_names(source: str) -> list[str]:
    """Return the targets of the top-level assignments in the Python code `source`."""
    assignments = [node for node in ast.parse(source).body if isinstance(node, ast.Assign)]
    return [ast.unparse(target) for node in assignments for target in node.targets]


def parse_value(name: str, text: str) -> Any:
    """Parse the command-line value `text` of the parameter `name`. Text parameters stay `str`.

    >>> parse_value("model", "1.10"), parse_value("radius_km", "1.10"), parse_value("check", "True")
    ('1.10', 1.1, True)
    """
    if text == "None":
        return None
    if name not in _NON_TEXT_PARAMETERS:
        return text
    return {"True": True, "False": False}.get(text, _parse_number(text))


def split_list(value: Any) -> list[str]:
    """Return the stripped, non-empty items of a list, a tuple or a comma-separated string."""
    items = value if isinstance(value, list | tuple) else str(value or "").split(",")
    return [text for item in items if (text := str(item).strip())]


def _parse_number(text: str) -> int | float | str:
    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(text)
    return text


def check_text_parameters(parameters: Mapping[str, Any]) -> None:
    """Raise ``ValueError`` if ``papermill -p`` converted a text parameter to a number lossily."""
    for name, value in parameters.items():
        if name in _NON_TEXT_PARAMETERS or type(value) not in (int, float):
            continue
        spellings = {path.name for path in Path().iterdir() if _parse_number(path.name) == value}
        if isinstance(value, float) or spellings - {str(value)}:
            raise ValueError(
                f"The text parameter {name} was converted to the number {value}, which may differ "
                f"from the input. With papermill, use `-r {name} VALUE` to pass a raw string."
            )


def check_parameter_names(names: Sequence[str], valid_names: Sequence[str]) -> None:
    """Raise ``ValueError`` for the first of `names` that is not in `valid_names`."""
    for name in names:
        if name not in valid_names:
            matches = difflib.get_close_matches(name, valid_names, n=1)
            hint = f" Did you mean {matches[0]!r}?" if matches else ""
            listing = ", ".join(valid_names)
            raise ValueError(f"Unknown parameter {name!r}.{hint} The valid ones are: {listing}.")


def list_injected_names(namespace: Mapping[str, Any]) -> list[str]:
    """Return the names that papermill's injected cell assigns, from the input history ``In``."""
    cells = [cell for cell in namespace.get("In", []) if cell.startswith("# Parameters\n")]
    return list_assigned_names(cells[-1]) if cells else []
