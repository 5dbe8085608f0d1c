"""Lengths of English Wikipedia articles, from the MediaWiki Action API."""

import functools
import os
import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

import numpy as np
import requests

from geoworld.cache import Arrays, compute_digest, load_or_compute_arrays
from geoworld.earth.web import TIMEOUT_S, create_session, get_contact
from geoworld.progress import show_progress

_BATCH_SIZE = 50  # the API's limit on titles in one request
_QUERY = {
    "action": "query",
    "prop": "info",
    "redirects": "1",
    "maxlag": "5",
    "format": "json",
    "formatversion": "2",
}


def fetch_article_lengths(titles: Sequence[str]) -> np.ndarray:
    """Return each article's length in bytes, after redirects; NaN where there is no article.

    Requests are sequential and each response is cached, so an interrupted run resumes.
    ``GEOWORLD_WIKIPEDIA_URL`` sets another endpoint.
    """
    url = os.environ.get("GEOWORLD_WIKIPEDIA_URL", "https://en.wikipedia.org/w/api.php")
    # The API splits on | and U+001F, which no valid title contains.
    requested = sorted({t for t in titles if t.strip() and not {"|", "\x1f"} & set(t)})
    lengths: dict[str, float] = {}
    with (
        create_session(get_contact()) as session,
        show_progress("Querying Wikipedia", len(requested), "title") as progress_bar,
    ):
        for start in range(0, len(requested), _BATCH_SIZE):
            batch = requested[start : start + _BATCH_SIZE]
            fetch_batch = functools.partial(_fetch_lengths, session, url, batch)
            key = compute_digest(url, _QUERY, batch)
            batch_lengths = load_or_compute_arrays("wikipedia", key, fetch_batch)["bytes"]
            lengths.update(zip(batch, batch_lengths, strict=True))
            progress_bar.update(len(batch))
    return np.array([lengths.get(title, np.nan) for title in titles])


def _fetch_lengths(session: requests.Session, url: str, titles: list[str]) -> Arrays:
    result = _query_api(session, url, titles)
    redirects = {
        unquote(step["from"]) if step.get("fromencoded") else step["from"]: step["to"]
        for kind in ("normalized", "redirects")
        for step in result.get(kind, [])
    }
    pages = {page["title"]: page.get("length", np.nan) for page in result.get("pages", [])}

    def get_length(title: str) -> float:
        for _ in redirects:  # bounded, because redirects can form a loop
            title = redirects.get(title, title)
        return float(pages.get(title, np.nan))

    return {"bytes": np.array([get_length(title) for title in titles])}


def _query_api(session: requests.Session, url: str, titles: list[str]) -> dict[str, Any]:
    parameters = _QUERY | {"titles": "|".join(titles)}
    for attempt in range(6):
        try:
            response = session.get(url, params=parameters, timeout=TIMEOUT_S)
            response.raise_for_status()
            body = response.json()
        except requests.RequestException as error:
            raise OSError(
                f"Wikipedia did not respond ({type(error).__name__}). Check the connection and "
                "GEOWORLD_CONTACT, or set wikipedia to False. Completed requests are cached."
            ) from error
        if "error" not in body:
            return dict(body["query"])
        if body["error"]["code"] not in ("maxlag", "ratelimited"):
            break
        # Lag is reported with status 200, and the API requires a delay of at least 5 seconds.
        time.sleep(max(5 * 2**attempt, int(response.headers.get("Retry-After", 0))))
    raise OSError(f"Wikipedia rejected the request: {body['error'].get('info')}")
