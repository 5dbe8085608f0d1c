"""A file as a table of text, whatever its format.

Rows are numbered as the program that wrote the file shows them, so that messages can name them.
"""

import csv
import io
import json
import unicodedata
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import chardet
import pandas as pd
import pyarrow.parquet as pq
from pyogrio.errors import DataLayerError, DataSourceError
from python_calamine import CalamineError, CalamineWorkbook

from geoworld.earth.positions import POINT_PATTERN
from geoworld.limits import MAX_FILE_BYTES, MAX_PLACES, check_place_count
from geoworld.places import gis
from geoworld.places.columns import ColumnNames, has_axes

READ_ERRORS = (
    ValueError,
    csv.Error,
    zipfile.BadZipFile,
    CalamineError,
    DataSourceError,
    DataLayerError,
)
_MAX_HEADER_ROWS = 50  # the number of rows searched for the header
#: Unicode, and the code pages in which Excel on Windows saves a plain "CSV".
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp932", "gb18030", "cp949"]
_ENCODINGS += [f"cp{number}" for number in range(1250, 1257)]
_NO_HEADER = "it has no header row with columns such as name, lat and lon. Add one, or set columns."


def read_table(path: Path, columns: ColumnNames) -> pd.DataFrame:
    """Read `path` by its suffix, else as delimited text. Only an empty cell is missing.

    `columns` helps to find the header. Empty rows and columns without a name are dropped.
    """
    _check_size(path.stat().st_size)
    table = _READERS.get(path.suffix.lower(), _read_delimited)(path, columns)
    check_place_count(len(table), "it")
    table = table.astype(object).map(_format_cell).astype(str).rename(columns=_format_cell)
    return table.loc[:, table.columns.notna()].dropna(how="all").rename_axis("row")


def _check_size(byte_count: int) -> None:
    if byte_count > MAX_FILE_BYTES:
        raise ValueError(f"it exceeds the limit of {MAX_FILE_BYTES // 10**6} MB.")


def _format_cell(value: Any) -> str | None:
    if pd.isna(value) is True:
        return None
    is_integer = isinstance(value, float) and value.is_integer()
    return unicodedata.normalize("NFC", str(int(value) if is_integer else value)).strip() or None


def _read_text(path: Path) -> str:
    data = path.read_bytes()
    detected = chardet.detect(data, max_bytes=MAX_FILE_BYTES, include_encodings=_ENCODINGS)
    return data.decode(detected["encoding"] or "utf-8")


def _find_header(rows: Iterable[Sequence[Any]], columns: ColumnNames) -> int | None:
    """Return the index of the row that names the axes, or else of the row above a point."""
    stripped = ([str(cell).strip() for cell in row] for row in islice(rows, _MAX_HEADER_ROWS))
    nonempty = {index: cells for index, cells in enumerate(stripped) if any(cells)}
    header_indices = [index for index, cells in nonempty.items() if has_axes(cells, columns)]
    if header_indices:  # a caption just above the header may name them too
        return next(index for index in header_indices if index + 1 not in header_indices)
    has_point = {index: any(map(POINT_PATTERN.fullmatch, nonempty[index])) for index in nonempty}
    return next((a for a, b in pairwise(nonempty) if has_point[b] and not has_point[a]), None)


def _read_delimited(path: Path, columns: ColumnNames) -> pd.DataFrame:
    csv.field_size_limit(MAX_FILE_BYTES)
    lines = io.StringIO(_read_text(path), newline=None).readlines()
    for separator in "\t;|,":
        options: dict[str, Any] = {"delimiter": separator, "skipinitialspace": True}
        index = _find_header((next(csv.reader([line], **options)) for line in lines), columns)
        if index is not None:
            header, *rows = _check_rows(csv.reader(lines[index:], **options), index + 1, separator)
            return pd.DataFrame(rows, range(index + 2, index + 2 + len(rows)), header, object)
    raise ValueError(_NO_HEADER)


def _check_rows(rows: Iterable[list[str]], start: int, separator: str) -> Iterator[list[str]]:
    """Pad rows to the header's width, and raise for one that a stray separator or quote shifted."""
    width = 0
    for line_number, row in enumerate(rows, start):
        width = width or max(index for index, cell in enumerate(row) if cell.strip()) + 1
        if "".join(row[width:]).strip():
            raise ValueError(
                f"it has a row that does not fit its header, in line {line_number}: "
                f"{str(row)[:200]}. Quote values that contain {separator!r}, and name every column."
            )
        first_lines = (cell.partition("\n")[0] for cell in row if "\n" in cell)
        if any(line.count(separator) >= width - 1 for line in first_lines):
            raise ValueError(f"it has an unclosed quote in line {line_number}. Close or double it.")
        yield (row + [""] * width)[:width]


def _read_workbook(path: Path, columns: ColumnNames) -> pd.DataFrame:
    tables = {}
    with CalamineWorkbook.from_path(str(path)) as workbook:
        for name in workbook.sheet_names:
            rows = workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(False)
            if (index := _find_header(rows, columns)) is not None:
                tables[name] = pd.DataFrame(rows, range(1, len(rows) + 1), rows[index])[index + 1 :]
    if len(tables) != 1:
        message = f"it has places on the sheets {list(tables)}. Keep one of them."
        raise ValueError(message if tables else _NO_HEADER)
    return tables.popitem()[1]


def _read_parquet(path: Path, _: ColumnNames) -> pd.DataFrame:
    check_place_count((metadata := pq.read_metadata(path)).num_rows, "it")
    if b"geo" in (metadata.metadata or {}):
        return gis.read_geoparquet(path)
    table = pq.read_table(path).to_pandas(ignore_metadata=True, integer_object_nulls=True)
    binary_columns = [field.name for field in pq.read_schema(path) if "binary" in str(field.type)]
    table = table.drop(columns=binary_columns).filter(regex="^(?!__index_level)")
    return table.set_axis(range(1, len(table) + 1))


def _read_json(path: Path, _: ColumnNames) -> pd.DataFrame:
    """Read GeoJSON, or records: one per line, in a list, or in an object's longest list of them."""
    text = _read_text(path).strip()
    document, end = json.JSONDecoder().raw_decode(text)
    if isinstance(document, dict) and str(document.get("type")).startswith(("Feature", "Topology")):
        table = gis.read_features(text.encode())
        if len(table) < min(len(document.get("features", ())), MAX_PLACES):  # GDAL skips them
            raise ValueError('some of its features lack "type": "Feature".')
        return table
    if text[end:] or path.suffix.lower() != ".json":
        document = [json.loads(line) for line in text.split("\n") if line.strip()]
    if isinstance(document, dict):
        lists = (value for value in pd.json_normalize(document).iloc[0] if isinstance(value, list))
        document = max((x for x in lists if x and isinstance(x[0], dict)), key=len, default=None)
    if not isinstance(document, list) or not all(isinstance(item, dict) for item in document):
        raise ValueError("it is neither GeoJSON nor a list of records.")
    table = pd.json_normalize(document).set_axis(range(1, len(document) + 1))
    # The wrappers of OpenStreetMap's and of SPARQL's results.
    return table.rename(columns=lambda name: name.removeprefix("tags.").removesuffix(".value"))


def _read_archive(path: Path, columns: ColumnNames) -> pd.DataFrame:
    with zipfile.ZipFile(path) as archive, TemporaryDirectory() as directory:
        _check_size(sum(member.file_size for member in archive.infolist()))
        archive.extractall(directory)
        files = [file for file in Path(directory).rglob("[!.]*.*") if file.suffix.lower() != ".zip"]
        for suffixes in (gis.SUFFIXES, [*_READERS, ".csv", ".tsv"], [".txt"]):
            if paths := sorted(file for file in files if file.suffix.lower() in suffixes):
                break
        if len(paths) != 1:
            raise ValueError(f"it must contain one table, got {[file.name for file in paths]}.")
        return read_table(paths[0], columns)


_READERS = {
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], _read_workbook),
    **dict.fromkeys([".parquet", ".pq", ".geoparquet"], _read_parquet),
    **dict.fromkeys([".json", ".geojson", ".jsonl", ".ndjson", ".geojsonl"], _read_json),
    **dict.fromkeys([".zip", ".kmz"], _read_archive),
    **dict.fromkeys(gis.SUFFIXES, lambda path, _: gis.read_features(path)),
}
