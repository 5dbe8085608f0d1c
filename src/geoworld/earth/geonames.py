"""GeoNames' dumps (CC BY 4.0), in the formats that its readme.txt describes."""

import codecs
import csv
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO
from urllib.parse import unquote

import numpy as np
import pandas as pd

from geoworld.cache import (
    Arrays,
    compute_digest,
    get_cache_directory,
    hash_module_source,
    load_or_compute_arrays,
)
from geoworld.earth.gazetteer import sort_by_population
from geoworld.earth.positions import parse_coordinates
from geoworld.earth.web import download_file
from geoworld.limits import check_place_count

_PLACE_COLUMNS = {
    0: "geonameid",
    1: "name",
    4: "lat",
    5: "lon",
    6: "feature_class",
    8: "country_code",
    10: "admin1",
    11: "admin2",
    14: "population",
}
_NAME_COLUMNS = {1: "geonameid", 2: "language", 3: "name"}
_CSV_OPTIONS = {"sep": "\t", "header": None, "chunksize": 500_000}
_CSV_OPTIONS |= {"quoting": csv.QUOTE_NONE, "na_filter": False}  # NA is Namibia's country code
_ARTICLE_URL = r"^https?://en\.(?:m\.)?wikipedia\.org/wiki/([^#]+)"


def fetch_dump(stem: str) -> Path:
    """Download a dump, such as ``GB``, unless cached. ``GEOWORLD_GEONAMES_URL`` sets a mirror."""
    base_url = os.environ.get("GEOWORLD_GEONAMES_URL", "https://download.geonames.org/export/dump")
    url = f"{base_url.rstrip('/')}/{stem}.zip"
    return download_file(url, get_cache_directory() / "geonames" / f"{stem}.zip", _is_intact_zip)


def _is_intact_zip(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except Exception:  # a damaged zip raises any of a dozen types
        return False


@contextmanager
def _open_dump(path: Path) -> Iterator[IO[bytes]]:
    """Open a file or, if it is a zip, its largest member."""
    if not zipfile.is_zipfile(path):
        with path.open("rb") as file:
            yield file
        return
    with zipfile.ZipFile(path) as archive:
        members = [info for info in archive.infolist() if Path(info.filename).name != "readme.txt"]
        with archive.open(max(members, key=lambda info: info.file_size)) as file:
            yield file


def _read_chunks(path: Path, columns: Mapping[int, str], kind: str) -> Iterator[pd.DataFrame]:
    """Read a dump, zipped or not, in chunks: the largest has 20 million rows."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        with _open_dump(path) as file:
            for chunk in pd.read_csv(file, usecols=[*columns], dtype=str, **_CSV_OPTIONS):
                chunk = chunk.rename(columns=columns)
                yield chunk[chunk["geonameid"] != ""].astype({"geonameid": int})
    except (ValueError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"{path.name} is not {kind} as GeoNames publishes it, tab-separated UTF-8 with "
            f"no header: {error}"
        ) from None


def is_dump(path: Path) -> bool:
    """Return whether a file, zipped or not, starts with a row of GeoNames' nineteen columns."""
    with suppress(ValueError, zipfile.BadZipFile), _open_dump(path) as file:
        fields = file.read(20_000).lstrip(codecs.BOM_UTF8 + b"\r\n").split(b"\n")[0].split(b"\t")
        return len(fields) == 19 and fields[0].isdigit()
    return False


def read_country_dump(path: Path, check_limit: bool = False) -> pd.DataFrame:
    """Return a dump's populated places (feature class P), the most populous first.

    With `check_limit`, raise as soon as their count exceeds ``MAX_PLACES``.
    """
    chunks = []
    for chunk in _read_chunks(path, _PLACE_COLUMNS, "a country dump"):
        chunks.append(chunk[chunk["feature_class"] == "P"])
        if check_limit:
            check_place_count(sum(map(len, chunks)), path.name)
    places = pd.concat(chunks)
    if places.empty:
        raise ValueError(f"{path.name} lists no populated place, so it is not a country dump.")
    places = places.assign(**parse_coordinates(places), population=pd.to_numeric(places.population))
    return sort_by_population(places.drop(columns="feature_class"))


def read_alternate_names(path: Path, ids: np.ndarray) -> pd.DataFrame:
    """Return, for each GeoNames id, its English Wikipedia ``title`` and ``name_languages``.

    The title is empty where GeoNames links none. zh, zh-CN and zh-Hant are one language; postal
    codes, airport codes and links are not languages.
    """

    def scan_dump() -> Arrays:
        chunks = _read_chunks(path, _NAME_COLUMNS, "the alternate-names dump")
        rows = pd.concat([chunk[chunk["geonameid"].isin(ids)] for chunk in chunks])
        rows = rows.set_index("geonameid")
        languages = rows["language"].str.extract(r"^([a-z]{2,3})(?:-\w+)?$", expand=False)
        links = rows.loc[rows["language"] == "link", "name"].str.extract(_ARTICLE_URL, expand=False)
        titles = links.groupby(level=0).first().reindex(ids).fillna("")
        language_counts = languages.groupby(level=0).nunique().reindex(ids, fill_value=0)
        return {
            "title": np.array([unquote(title) for title in titles], dtype=str),
            "name_languages": language_counts.to_numpy(),
        }

    status = path.stat()
    file_identity = (str(path), status.st_size, status.st_ctime_ns)
    key = compute_digest(file_identity, ids, hash_module_source(__name__))
    return pd.DataFrame(load_or_compute_arrays("geonames", key, scan_dump), index=ids)
