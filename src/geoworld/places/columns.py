"""Finding a table's columns by the words of their names and by their values."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import compress

import pandas as pd

from geoworld.earth.positions import POINT_PATTERN, parse_angle

#: By role, such as ``"name"``, the column that the user chose; ``None`` omits the role.
ColumnNames = Mapping[str, str | None]
REQUIRED_ROLES, OPTIONAL_ROLES = ("name", "lat", "lon"), ("population", "split")

# Patterns over the words of a column's name. Each list is in order of priority.
_AXES = {
    "lat": [r"\b(lat|latitud\w*|breite|breitengrad)\b", r"lat(itude)?\b", r"\by(coord)?\b"],
    "lon": [r"\b(lo?ng?|longitud\w*|länge|längengrad)\b", r"lo?ng?(itude)?\b", r"\bx(coord)?\b"],
}
_SETTLEMENT = r"\b(city|town|village|locality|municipality|capital|location)(name)?\b"
_NAME = r"name\b|\b(label|nom|nombre|nome|place|toponym)\b"
_CONTAINER = (
    r"\b(country|states?|province|(sub)?region|county|district|continent|adm(in)?)(name)?\b"
)
_NOT_NAME = r"\b(id|code|iata|icao|type|class|category|notes?|description|comments?|address|split"
_NOT_NAME += r"|source|ascii\w*|alt|alternate\w*|file(name)?|user(name)?|timezone|lang)\b"
_POPULATION = [r"^pop(ulation)? (max|total)$", r"\b(pop|population|popestimate|inhabitants)\b"]
_NOT_POPULATION = r"\b(density|rank|year|date|source|percent|pct|growth|change|per|min)\b|%"
#: Values that are not names: URLs, numbers, identifiers, flags and WKT.
_NOT_TEXT = r"\w+://\S+|[\W\d_]*|\S{0,3}\d\S*\d\S*|Q\d+|[A-Z]{2,3}|True|False|[A-Z ]+\(+-?\d+\..*"


def _match_words(columns: Sequence[str], *patterns: str) -> list[str]:
    """Return the columns whose words match the first of `patterns` that any column's match.

    >>> _match_words(["itemLabel", "POP2020_max"], "absent", "^pop 2020 max$")
    ['POP2020_max']
    """
    spaced = (re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column).lower() for column in columns)
    words = [" ".join(re.findall(r"[^\W\d_]+|\d+|%", text)) for text in spaced]
    for pattern in patterns:
        if matches := list(compress(columns, (re.search(pattern, text) for text in words))):
            return matches
    return []


def _exclude_words(columns: Sequence[str], pattern: str) -> list[str]:
    return [column for column in columns if not _match_words([column], pattern)]


def _match_name(columns: Sequence[str], name: str) -> list[str]:
    return [c for c in columns if c == name] or [c for c in columns if c.lower() == name.lower()]


def _select_by_values(table: pd.DataFrame, predicate: Callable[[str], object]) -> list[str]:
    """Return the columns in which most values satisfy `predicate`."""
    samples = {name: column.dropna().head(200).str[:300] for name, column in table.items()}
    return [name for name, s in samples.items() if sum(bool(predicate(v)) for v in s) > len(s) / 2]


def has_axes(cells: Sequence[str], columns: ColumnNames) -> bool:
    """Return whether a row names a latitude and a longitude, and holds no decimal number.

    >>> has_axes(["City", "Latitude (°)", "LNG"], {}), has_axes(["Lat and lon of my places"], {})
    (True, False)
    """
    lat = _match_name(cells, columns.get("lat") or "lat") or _match_words(cells, *_AXES["lat"])
    lon = _match_name(cells, columns.get("lon") or "lon") or _match_words(cells, *_AXES["lon"])
    has_number = any(re.fullmatch(r"-?\d+[.,]\d+", cell) for cell in cells)
    return bool(lat and lon) and len({*lat, *lon}) > 1 and not has_number


def find_columns(table: pd.DataFrame, columns: ColumnNames) -> dict[str, str]:
    """Return each role's column. A column of points is that of both ``lat`` and ``lon``."""
    names = list(table.columns)
    roles = [role for role in (*REQUIRED_ROLES, *OPTIONAL_ROLES) if columns.get(role, role)]
    matches = {role: _match_name(names, columns.get(role) or role) for role in roles}
    for role in roles:
        if role in columns and not matches[role]:
            raise ValueError(f"columns sets {role} to {columns[role]!r}, not one of {names}.")
    matches |= {axis: matches[axis] or _find_axis_columns(table, axis) for axis in _AXES}
    if not (matches["lat"] and matches["lon"]):
        matches["lat"] = matches["lon"] = _select_by_values(table, POINT_PATTERN.fullmatch)
    if not matches["name"]:
        matches["name"] = _find_name_columns(table.drop(columns=matches["lat"] + matches["lon"]))
    for role in ("lat", "lon", "name"):
        if len(matches[role]) != 1:
            listed = " or ".join(matches[role])
            problem = f"could be {listed}" if listed else f"is not among {names}"
            raise ValueError(
                f'the column for {role} {problem}. Choose it with columns={{"{role}": "COLUMN"}}, '
                f"or on the command line with -p columns {role}=COLUMN."
            )
    defaults = {
        "population": _match_words(_exclude_words(names, _NOT_POPULATION), *_POPULATION),
        "split": _match_words(names, r"^is (test|train)$"),
    }
    matches = {role: matches[role] or defaults[role] for role in roles}
    return {role: matches[role][0] for role in roles if matches[role]}


def _find_axis_columns(table: pd.DataFrame, axis: str) -> list[str]:
    angle_columns = _select_by_values(table, lambda text: math.isfinite(parse_angle(text, axis)))
    return _match_words(angle_columns, *_AXES[axis])


def _find_name_columns(table: pd.DataFrame) -> list[str]:
    """Return the columns that may name the places."""
    text_columns = _select_by_values(table, lambda value: not re.fullmatch(_NOT_TEXT, value))
    text_columns = _exclude_words(text_columns, _NOT_NAME)
    candidates = _exclude_words(text_columns, _CONTAINER) or _match_words(text_columns, _NAME)
    best = _match_words(candidates, _NAME, rf"{_SETTLEMENT}|\b(site|station|title)\b", "")
    if len(best := _match_words(best, r"\b(en|eng|english)\b", "")) != 1:
        return best
    # A settlement column may only locate the place, and a label with few values is a category.
    counts, is_settlement = table[candidates].nunique(), bool(_match_words(best, _SETTLEMENT))
    threshold = counts[best[0]] * (1 if is_settlement else 2)
    preceding = candidates[: candidates.index(best[0])] if is_settlement else []
    return [c for c in candidates if c in best or counts[c] + (c in preceding) > threshold]
