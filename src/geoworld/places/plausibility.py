"""Table-level checks: rows that are not places, and coordinates in range but implausible."""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from geoworld.earth import gazetteer
from geoworld.earth.positions import format_rows
from geoworld.earth.sphere import EARTH_RADIUS_KM, compute_distance_km, to_vectors
from geoworld.progress import print_note

_SUMMARY = r"(grand |sub)?totals?:?|sum:?|average:?|mean:?"
_FOOTNOTE = r"[`*#©].*|(sources?|notes?)\b.*"
_UNIT = r"[(\[]?(°|deg|decimal|dd|north|unit).*"
_NEAR_KM = 50
_MATCH = "Its places match known towns only"
#: By error message, the function of (lat, lon) that corrects the error.
_CORRECTIONS = {
    f"looks to have lat and lon swapped. {_MATCH} the other way round. Exchange the two columns": (
        lambda lat, lon: (lon, lat)
    ),
    f"looks to have longitudes with a missing or wrong sign. {_MATCH} with the other sign. Write "
    "western longitudes as negative, or with W": lambda lat, lon: (lat, -lon),
    f"looks to have latitudes with a missing or wrong sign. {_MATCH} with the other sign. Write "
    "southern latitudes as negative, or with S": lambda lat, lon: (-lat, lon),
    f"looks to have latitudes and longitudes with a missing sign. {_MATCH} with the other signs. "
    "Write south and west as negative, or with S and W": lambda lat, lon: (-lat, -lon),
}


def drop_annotations(places: pd.DataFrame) -> pd.DataFrame:
    """Drop a row of units under the header, and footnotes and a totals row under the places."""
    names, has_no_number = places["name"], ~places["lat"].str.contains(r"\d")
    is_units = has_no_number & (names.isna() | places["lat"].str.fullmatch(_UNIT, case=False))
    is_units &= places["lat"].notna() & (places.index == places.index[0])
    is_footer = has_no_number & names.str.fullmatch(_FOOTNOTE, case=False)
    is_footer |= names.str.fullmatch(_SUMMARY, case=False)
    is_annotation = is_units | is_footer[::-1].cummin()
    if is_annotation.any():
        print_note(f"Dropped as units, totals or footnotes:\n{format_rows(places[is_annotation])}")
    return places[~is_annotation]


def check_plausibility(places: pd.DataFrame) -> None:
    """Raise for 0, 0 meaning no position, or for swapped or unsigned axes."""
    at_origin = places[(places["lat"] == 0) & (places["lon"] == 0)]
    is_frequent = len(at_origin) > max(1, len(places) / 10_000)
    if is_frequent or at_origin["name"].isin(gazetteer.load_towns()["name"]).any():
        rows, problem = (
            at_origin,
            "has places at 0, 0, a missing-value marker. Drop them",
        )
    elif message := _diagnose_axes(places):
        rows, problem = places, message
    else:
        return
    raise ValueError(
        f"it {problem}. If the file is correct, set check to False.\n{format_rows(rows)}"
    )


def _match_towns(places: pd.DataFrame) -> pd.DataFrame:
    """Pair each place, by its ``row``, with the towns that it names, as "Waco Airport" does."""

    def list_phrases(words: list[str]) -> list[str]:
        return [" ".join(words[i : i + n]) for n in (1, 2, 3) for i in range(len(words) - n + 1)]

    phrases = places["name"].str.lower().str.findall(r"\w+").map(list_phrases)
    place_phrases = places[["lat", "lon"]].assign(key=phrases, row=places.index).explode("key")
    towns = gazetteer.load_towns()[["name", "lat", "lon"]].add_prefix("town_")
    keys = towns["town_name"].str.lower().str.findall(r"\w+").str.join(" ")
    return place_phrases.merge(towns.assign(key=keys), on="key")


def _diagnose_axes(places: pd.DataFrame) -> str | None:
    """Detect swapped or unsigned axes from towns of the same names, else from any towns."""
    places = places.iloc[:: 1 + len(places) // 2000].reset_index(drop=True)
    pairs = _match_towns(places)

    def find_matching_rows(lat: pd.Series, lon: pd.Series) -> set[int]:
        is_near = compute_distance_km(lat, lon, pairs["town_lat"], pairs["town_lon"]) < _NEAR_KM
        return set(pairs["row"][is_near & (lat.abs() <= 90)])

    matching = find_matching_rows(pairs["lat"], pairs["lon"])
    new_match_counts = {
        message: len(find_matching_rows(*correct(pairs["lat"], pairs["lon"])) - matching)
        for message, correct in _CORRECTIONS.items()
    }
    message = max(new_match_counts, key=new_match_counts.__getitem__)
    # One wrong row is evidence against the file only if it is a large proportion of it.
    if new_match_counts[message] > max(len(matching) / 10, 1 if len(places) > 3 else 0):
        return message
    return _diagnose_by_distance(places) if len(places) >= 10 and len(matching) < 2 else None


def _diagnose_by_distance(places: pd.DataFrame) -> str | None:
    places = places[~places[["lat", "lon"]].round().duplicated()]  # neighbours count once
    towns = gazetteer.load_towns()
    tree = KDTree(EARTH_RADIUS_KM * to_vectors(towns["lat"], towns["lon"]))

    def measure_median_km(lat: pd.Series, lon: pd.Series) -> float:
        distances = tree.query(EARTH_RADIUS_KM * to_vectors(lat, lon))[0]
        return float(np.median(np.where(lat.abs() <= 90, distances, np.inf)))

    coordinates = places["lat"], places["lon"]
    corrected = {message: correct(*coordinates) for message, correct in _CORRECTIONS.items()}
    message = min(corrected, key=lambda key: measure_median_km(*corrected[key]))
    lat, lon = corrected[message]
    actual_km, corrected_km = measure_median_km(*coordinates), measure_median_km(lat, lon)
    if len(places) < 6:  # one small region: it must be far from towns, and in one if corrected
        return message if actual_km > 8 * _NEAR_KM and corrected_km < 10 else None
    # In a dense region any point is near a town, so also compare with the correction shifted by 1°.
    shifted_km = np.median([measure_median_km(lat + a, lon + b) for a in (-1, 1) for b in (-1, 1)])
    return message if corrected_km < min(_NEAR_KM, shifted_km / 2, actual_km / 2) else None
