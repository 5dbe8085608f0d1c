"""The named places inside one city."""

import difflib
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from geoworld.earth import gazetteer
from geoworld.earth.geonames import fetch_dump, read_country_dump
from geoworld.earth.sphere import compute_distance_km

RADIUS_KM = 30
#: A city's administrative division can be a whole province; this radius bounds it.
DIVISION_RADIUS_KM = 40


@dataclass(frozen=True)
class Districts:
    """A city's places, with its name in the column ``city``."""

    city: pd.Series  #: its row of the gazetteer
    places: pd.DataFrame
    extent: str  #: a description of the area that `places` covers
    source: str  #: a description of the data source


def find_city(query: str) -> pd.Series:
    """Find the most populous town called ``"London"``, ``"London, Canada"`` or ``"london, ca"``."""
    towns = gazetteer.load_towns()
    names = towns["name"].str.casefold()
    full_query = query.strip().casefold()
    name, _, country = (part.strip() for part in full_query.rpartition(","))
    is_in_country = towns["country"].str.casefold() == country
    is_in_country |= towns["country_code"] == country.upper()
    matches = towns[(names == full_query) | ((names == name) & is_in_country)]
    if matches.empty:
        similar = difflib.get_close_matches((name or full_query).title(), towns["name"].unique())
        hint = f" Close names: {', '.join(similar)}." if similar else ""
        raise ValueError(
            f"The gazetteer has no town {query!r}. Give its GeoNames name, alone or as "
            f"'name, country'.{hint}"
        )
    return matches.iloc[0]


def load_districts(
    city: str = "London", dump: str | Path = "packaged", radius_km: float | None = None
) -> Districts:
    """Return the populated places of a city.

    Parameters
    ----------
    dump
        ``"packaged"`` for the gazetteer's places of over 500 people, ``"download"`` for the
        country's full GeoNames dump, or the path of such a dump.
    radius_km
        The maximum distance from the centre. By default 30 km or, from a dump, the city's
        second-level division (for London, Greater London).
    """
    if radius_km is not None and not (isinstance(radius_km, int | float) and 0 < radius_km <= 500):
        raise ValueError(f"radius_km must be a number above 0 and at most 500, got {radius_km!r}.")
    centre = find_city(str(city))
    extent = ""
    if dump == "packaged":
        places, source = gazetteer.load_villages(), gazetteer.VERSION
    else:
        path = fetch_dump(centre["country_code"]) if dump == "download" else Path(dump).expanduser()
        places, source = read_country_dump(path), f"the GeoNames dump {path.name}"
        if not (places["country_code"] == centre["country_code"]).any():
            raise ValueError(f"{path.name} has no place in {centre['country']}, where {city} is.")
        columns = ["country_code", "admin1", "admin2"]
        divisions = places.loc[places["geonameid"] == centre["geonameid"], columns]
        if radius_km is None and len(divisions := divisions[divisions["admin2"] != ""]):
            division, radius_km = divisions.iloc[0], DIVISION_RADIUS_KM
            places = places[(places[columns] == division).all(axis=1)]
            extent = f"in the division {division['admin2']} and "
    radius_km = radius_km or RADIUS_KM
    distance_km = compute_distance_km(centre["lat"], centre["lon"], places["lat"], places["lon"])
    places = places[distance_km <= radius_km].assign(city=centre["name"]).reset_index(drop=True)
    return Districts(centre, places, f"{extent}within {radius_km:g} km of the centre", source)
