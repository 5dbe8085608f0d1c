"""Tables of places: the packaged lists, and a user's file."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import pandas as pd
import yaml

from geoworld.earth import gazetteer
from geoworld.earth.geonames import is_dump, read_country_dump
from geoworld.earth.names import normalize_name
from geoworld.earth.positions import format_rows, parse_coordinates, parse_points
from geoworld.places.columns import OPTIONAL_ROLES, REQUIRED_ROLES, ColumnNames, find_columns
from geoworld.places.optional import parse_population, parse_split
from geoworld.places.plausibility import check_plausibility, drop_annotations

_ROLES = (*REQUIRED_ROLES, *OPTIONAL_ROLES)
_PACKAGED_LISTS = {"cities": gazetteer.load_cities, "towns": gazetteer.load_towns}
#: Towns on both sides of the antimeridian, from GeoNames.
EXAMPLE_PATH = Path(__file__).parents[1] / "earth" / "data" / "pacific_towns.csv"


def load_places(
    source: str | Path = "cities", *, columns: ColumnNames | str | None = None, check: bool = True
) -> pd.DataFrame:
    """Load a table of places.

    Parameters
    ----------
    source
        ``"cities"`` (GeoNames, over 100,000 people), ``"towns"`` (over 15,000), or the path of a
        delimited text, spreadsheet, JSON, Parquet or GIS file, or of a GeoNames dump.
    columns
        The file's column for any of ``name``, ``lat``, ``lon``, ``population`` and ``split``, as in
        ``{"name": "airport"}`` or ``"name=airport, lat=Y"``. ``None`` omits an optional
        one. By default each is detected by the words of its name and by its values.
    check
        Drop rows of units, totals and footnotes, and raise for coordinates that are in range but
        implausible: swapped or unsigned coordinates, or several places at 0, 0.

    Returns
    -------
    One row per place: ``name``, ``lat``, ``lon`` and, for the packaged lists, ``country``,
    ``country_code``, ``continent``, ``language``, ``population``, ``namesakes``,
    ``alternate_names`` (a count) and ``geonameid``. A file's other columns are text, but for
    ``population``, and their names are in lower case.

    Examples
    --------
    >>> load_places("cities").query("name == 'London'").country.tolist()
    ['United Kingdom', 'Canada']
    """
    if not isinstance(check, bool):
        raise ValueError(f"check must be True or False, got {check!r}.")
    column_names, path = _parse_columns(columns), Path(source).expanduser()
    is_packaged = isinstance(source, str) and source in _PACKAGED_LISTS
    if not is_packaged and not path.is_file():
        lists = ", ".join(_PACKAGED_LISTS)
        raise FileNotFoundError(f"{str(source)!r} is neither a file nor a packaged list ({lists}).")
    if is_packaged or is_dump(path):
        if column_names:
            raise ValueError(f"columns cannot be set for {path.name}, whose columns are fixed.")
        if is_packaged:
            return _PACKAGED_LISTS[str(source)]()
        countries = gazetteer.load_countries()[["country", "continent"]]
        return read_country_dump(path, check_limit=True).join(countries, on="country_code")

    from geoworld.places.tables import READ_ERRORS, read_table  # the packaged lists need no GDAL

    try:
        return _clean_table(read_table(path, column_names), column_names, check)
    except READ_ERRORS as error:
        raise ValueError(f"Cannot read {path.name}: {error}") from None


def _parse_columns(columns: ColumnNames | str | None) -> ColumnNames:
    """Accept a mapping, or the command line's ``role=column, ...`` or ``{role: column}``."""
    parsed: object = columns or {}
    if isinstance(columns, str) and columns.lstrip().startswith("{"):
        with suppress(yaml.YAMLError):  # JSON, or a Python dictionary
            parsed = yaml.safe_load(columns)
    elif isinstance(columns, str):
        pairs = (part.partition("=") for part in columns.split(",") if part.strip())
        parsed = {role.strip(): name.strip() or None for role, _, name in pairs}
    if not isinstance(parsed, Mapping) or not all(
        role in _ROLES and (isinstance(name, str) or (name is None and role in OPTIONAL_ROLES))
        for role, name in parsed.items()
    ):
        raise ValueError(
            f"columns must map any of {', '.join(_ROLES)} to a column's name, as in "
            f"name=airport,lat=Y; got {columns!r}."
        )
    return parsed


def _clean_table(table: pd.DataFrame, columns: ColumnNames, check: bool) -> pd.DataFrame:
    if table.empty:
        raise ValueError("it has no places.")
    repeated = table.columns[table.columns.duplicated()]
    for name in repeated[repeated.str.lower().isin(REQUIRED_ROLES)]:
        if (table[name].nunique(axis=1) > 1).any():
            raise ValueError(f"it has two columns with one name, {name!r}. Rename one.")
    places = _assign_roles(table.set_axis(_suffix_duplicates(list(table)), axis=1), columns)
    if check and (places := drop_annotations(places)).empty:
        raise ValueError("it has no places.")
    if (is_unnamed := places["name"].isna()).any():
        rows = format_rows(places[is_unnamed])
        raise ValueError(f"{is_unnamed.sum()} rows have no name. Name or drop them:\n{rows}")
    places = places.assign(name=places["name"].map(normalize_name), **parse_coordinates(places))
    if check:
        check_plausibility(places)
    return places.reset_index(drop=True)


def _assign_roles(table: pd.DataFrame, columns: ColumnNames) -> pd.DataFrame:
    """Put each role's column under that role, and the other columns under lower-case names."""
    headers = find_columns(table, columns)
    places = pd.DataFrame({role: table[header] for role, header in headers.items()})
    if headers["lat"] == headers["lon"]:
        places[["lat", "lon"]] = parse_points(table[headers["lat"]])
    if "population" in headers:
        places["population"] = parse_population(places["population"])
    if "split" in headers:
        places["split"] = parse_split(places["split"], headers["split"])
    # A column such as POP_MAX is also kept under its original name, for templates.
    renamed = [c for role, c in headers.items() if role in REQUIRED_ROLES or c.lower() == role]
    other_columns = table.drop(columns=renamed)
    names = _suffix_duplicates([*_ROLES, *other_columns.columns.str.lower()])[len(_ROLES) :]
    return places.join(other_columns.set_axis(names, axis=1))


def _suffix_duplicates(names: list[str]) -> list[str]:
    return [f"{n}_{k + 1}" if (k := names[:i].count(n)) else n for i, n in enumerate(names)]
