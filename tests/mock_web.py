"""Stubs for GeoNames' download site and the MediaWiki API."""

import io
import json
import zipfile
from urllib.parse import parse_qs, urlparse


def make_zip(stem, rows, extra="readme.txt"):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(extra, "Not a table.")
        archive.writestr(f"{stem}.txt", "".join("\t".join(map(str, row)) + "\n" for row in rows))
    return buffer.getvalue()


def make_place_row(id, name, lat, lon, kind="P", admin2="GLA", population=0, country="GB"):
    fields = [id, name, name, "", lat, lon, kind, "PPL", country, "", "ENG", admin2, "", ""]
    return [*fields, population, "", 20, "Europe/London", "2026-01-01"]


def make_names_dump(rows):
    """``rows`` are (geonameid, isolanguage, alternate name)."""
    padded_rows = [[number, *row, "", "", "", "", "", ""] for number, row in enumerate(rows)]
    return make_zip("alternateNamesV2", padded_rows, extra="iso-languagecodes.txt")


class MockWikipedia:
    """Responds to ``prop=info`` in ``formatversion=2``, after any scripted ``failures``."""

    def __init__(self, lengths, redirects=None, failures=()):
        self.lengths, self.redirects = lengths, redirects or {}
        self.failures, self.requests = list(failures), []

    def __call__(self, request):
        query = {key: value[0] for key, value in parse_qs(urlparse(request.path).query).items()}
        self.requests.append((query, request.headers["User-Agent"]))
        if self.failures and (failure := self.failures.pop(0)):
            return failure
        titles = query["titles"].split("|")
        if len(titles) > 50:
            return 200, {}, json.dumps({"error": {"code": "toomanyvalues", "info": ""}}).encode()
        result = {"normalized": [], "redirects": [], "pages": []}
        for original in titles:
            title = original.replace("_", " ")
            if title != original:
                result["normalized"].append({"fromencoded": False, "from": original, "to": title})
            if "redirects" in query and title in self.redirects:
                result["redirects"].append({"from": title, "to": self.redirects[title]})
                title = self.redirects[title]
            info = {"length": self.lengths[title]} if title in self.lengths else {"missing": True}
            result["pages"].insert(0, {"ns": 0, "title": title, **info})
        body = {"batchcomplete": True, "query": {key: rows for key, rows in result.items() if rows}}
        return 200, {}, json.dumps(body).encode()
