"""How numbers and tables are written. Each number is formatted here and nowhere else."""

import csv
import math
import re
from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd

Unit = Literal["km", "score", "share", "ratio", "count", "fine"]
MISSING = "n/a"
#: The header and the unit of each column that the package's tables share.
STANDARD_COLUMNS: dict[str, tuple[str, Unit]] = {
    "layer": ("Layer", "count"),
    "r2_lat": ("R² lat", "score"),
    "r2_lon": ("R² lon", "score"),
    "median_km": ("Median error", "km"),
    "error_km": ("Error", "km"),
}


@dataclass(frozen=True)
class Number:
    """A result, with its 95% interval where it has one."""

    value: float
    low: float = math.nan
    high: float = math.nan
    unit: Unit = "score"

    @classmethod
    def from_value(cls, result: Any, unit: Unit) -> "Number":
        """Make one from a bare value or a (value, low, high) tuple. A number is kept as it is."""
        if isinstance(result, Number):
            return result
        value, low, high = result if isinstance(result, tuple) else (result, math.nan, math.nan)
        return cls(float(value), float(low), float(high), unit)

    @property
    def short(self) -> str:
        """The value with its unit.

        >>> Number(1686.2, unit="km").short, Number(-0.001).short, Number(0.094, unit="share").short
        ('1,690 km', '0.00', '9.4%')
        """
        if math.isnan(self.value):
            return MISSING
        form = {"km": "{} km", "share": "{}%", "ratio": "×{}"}.get(self.unit, "{}")
        return form.format(self._format_digits(self.value))

    def __str__(self) -> str:
        if math.isnan(self.low):
            return self.short
        return f"{self.short} [{self._format_digits(self.low)}, {self._format_digits(self.high)}]"

    def _format_digits(self, value: float) -> str:
        if self.unit == "km":  # three significant figures: no interval here is narrower
            value = float(f"{value:.3g}")
            decimals = 0 if abs(value) >= 100 or value == 0 else 1 if abs(value) >= 1 else 2
        else:
            decimals = {"count": 0, "share": 1, "fine": 3}.get(self.unit, 2)
        value *= 100 if self.unit == "share" else 1
        return f"{value:z,.{decimals}f}".replace("-", "−")

    def to_json(self) -> dict[str, Any]:
        """The number at full precision, with ``null`` for what is unknown."""
        parts = {"value": self.value, "low": self.low, "high": self.high}
        return {**{k: v if math.isfinite(v) else None for k, v in parts.items()}, "unit": self.unit}


@dataclass(frozen=True)
class Link:
    """A table's cell that leads to another chapter."""

    text: str
    chapter: str

    def __str__(self) -> str:
        return self.text


def format_cell(value: object) -> str | Link:
    """Write a table's cell so that a line never breaks inside an interval or before a unit."""
    if isinstance(value, Link):
        return value
    return re.sub(r"(?<=\d) (?=km)|(?<=\d,) (?=[−\d][\d,.]*\])", "\u00a0", str(value))


def format_degrees(positions: pd.DataFrame) -> list[str]:
    """Write each row's latitude and longitude, to about a hundred metres."""
    pairs = positions[["lat", "lon"]].to_numpy()
    return [", ".join(Number(angle, unit="fine").short for angle in pair) for pair in pairs]


def escape_markdown(value: object) -> str:
    """Make `value` show as itself inside a line of Markdown."""
    if isinstance(value, Link):
        return f"{{doc}}`{value.text} <{value.chapter}>`"
    return re.sub(r"([\\`*_{}\[\]<>|$&~#])", r"\\\1", re.sub(r"[\r\n]+", " ", str(value)))


def format_csv(table: pd.DataFrame) -> str:
    """Write CSV for a spreadsheet. An apostrophe keeps text that looks like a formula as text.

    >>> format_csv(pd.DataFrame({"a": ["=A1", "-5", "-5+A1"]})).split()[1:]
    ['"\\'=A1"', '"-5"', '"\\'-5+A1"']
    """

    def escape_formula(value: Any) -> Any:
        is_formula = isinstance(value, str) and re.match(r"\s*([=@]|[-+](?![\d.,]+$))", value)
        return f"'{value}" if is_formula else value

    # Without the byte-order mark Excel would misread accents.
    cells = table.astype(object).map(escape_formula).rename(columns=escape_formula)
    return "\ufeff" + str(
        cells.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    )


def format_myst_table(table: pd.DataFrame, name: str, caption: str) -> str:
    """Write a numbered MyST table whose cells are plain text."""
    rows = [table.columns, *table.itertuples(index=False)]
    lines = ["| " + " | ".join(map(escape_markdown, row)) + " |" for row in rows]
    lines.insert(1, "|" + " --- |" * len(table.columns))
    return "\n".join([f":::{{table}} {caption}", f":name: {name}", "", *lines, ":::"])
