"""Parsing and validation of latitudes and longitudes."""

import re

import pandas as pd

_NUMBER = r"\d+\.?\d*|\.\d+"
_ANGLE = re.compile(
    rf"(?P<sign>[-+]?)(?P<before>[NSEW]?)\s*(?P<degrees>{_NUMBER})\s*"
    rf"(?:[°º]\s*(?:(?P<minutes>{_NUMBER})\s*['′’]\s*(?:(?P<seconds>{_NUMBER})\s*(?:''|[\"″”]))?)?)?"
    r"\s*(?P<after>[NSEW]?)"
)
POINT_PATTERN = re.compile(
    r"^(?:SRID=4326;)?POINT ?Z? ?\( ?(?P<x>\S+) (?P<y>[^\s)]+)[^,)]*\)$"
    r"|^[(\[]?(?P<a>-?\d+\.\d+), ?(?P<b>-?\d+\.\d+)[)\]]?$",
    re.IGNORECASE,
)
_TO_ASCII = str.maketrans(",−–－．，", ".---..")
_HEMISPHERES = {"lat": ("N", "S"), "lon": ("E", "W")}


def parse_angle(text: str, axis: str) -> float:
    """Parse decimal or sexagesimal degrees; NaN if `text` is not an angle of `axis`.

    >>> parse_angle("−33,9", "lat"), parse_angle("70°30′ W", "lon"), parse_angle("70 W", "lat")
    (-33.9, -70.5, nan)
    """
    text = text.upper().translate(_TO_ASCII)
    text = re.sub(r"^\((.+)\)$|^(.+)-$", r"-\1\2", text)  # accounting notation: (5) and 5- are -5
    if not (match := _ANGLE.fullmatch(text)):
        return float(pd.to_numeric(text, errors="coerce"))
    hemisphere = match["before"] + match["after"]
    minutes, seconds = (float(match[part] or 0) for part in ("minutes", "seconds"))
    has_conflict = hemisphere and (match["sign"] or hemisphere not in _HEMISPHERES[axis])
    if has_conflict or max(minutes, seconds) >= 60:
        return float("nan")
    magnitude = float(match["degrees"]) + minutes / 60 + seconds / 3600
    return -magnitude if match["sign"] == "-" or hemisphere in ("S", "W") else magnitude


def parse_coordinates(places: pd.DataFrame) -> pd.DataFrame:
    """Return ``lat`` and ``lon`` as floats, or raise an error that lists the invalid rows.

    Longitudes from 0 to 360 are converted to −180 to 180.
    """
    if missing := [column for column in ("lat", "lon") if column not in places]:
        raise ValueError(f"The places have no column {missing[0]!r}, only {list(places.columns)}.")
    lat, lon = (parse_degrees(places[axis], axis) for axis in ("lat", "lon"))
    is_invalid = ~(lat.between(-90, 90) & lon.between(-180, 360))
    if is_invalid.any():
        is_swapped = parse_degrees(places["lon"], "lat").between(-90, 90)
        is_swapped &= parse_degrees(places["lat"], "lon").between(-180, 360)
        remedy = "Correct or drop"
        if is_swapped.all():
            remedy = "The two columns look swapped; if so, exchange their names. See"
        if (lat.abs() > 360).all():
            remedy = "They look projected: convert them, or use a GIS file that has its CRS. See"
        raise ValueError(
            f"{is_invalid.sum()} of the places have no valid position: lat must be a number from "
            f"-90 to 90, and lon one from -180 to 180 or from 0 to 360. {remedy} these rows:\n"
            f"{format_rows(places[is_invalid])}"
        )
    if (lon > 180).any() and (lon < 0).any():
        is_minority = min(lon > 180, lon < 0, key=sum)
        raise ValueError(
            "Some longitudes are above 180 and some below 0. Write all from -180 to 180, or all "
            f"from 0 to 360. See these rows:\n{format_rows(places[is_minority])}"
        )
    # Rounded, so that 359.9 gives exactly -0.1.
    return pd.DataFrame({"lat": lat, "lon": lon.mask(lon > 180, (lon - 360).round(12))})


def parse_degrees(column: pd.Series, axis: str) -> pd.Series:
    """Apply `parse_angle` to a column, unless it is numeric."""
    if not pd.api.types.is_numeric_dtype(column):
        column = column.map(lambda value: parse_angle(str(value).strip(), axis))
    return column.astype(float)


def parse_points(values: pd.Series) -> pd.DataFrame:
    """Read ``lat`` and ``lon`` from WKT points, or from pairs such as ``60.39, 5.32``.

    A pair has latitude first, unless the column's name has longitude first.
    """
    parts = values.str.extract(POINT_PATTERN)
    is_lon_first = re.search(r"lo?ng?.*lat|^x\W?y$|geometry", str(values.name), re.IGNORECASE)
    lat, lon = (parts["b"], parts["a"]) if is_lon_first else (parts["a"], parts["b"])
    return pd.DataFrame({"lat": parts["y"].fillna(lat), "lon": parts["x"].fillna(lon)})


def format_rows(places: pd.DataFrame) -> str:
    """Format the first five places, with their row numbers, for a message."""
    return str(places.filter(["name", "lat", "lon"]).head(5).to_string(na_rep="(empty)"))
