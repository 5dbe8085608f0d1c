"""HTTP with retries and a User-Agent, for the optional data that is not packaged."""

import os
import re
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import requests
from requests.adapters import HTTPAdapter, Retry

from geoworld import files
from geoworld.progress import show_progress

TIMEOUT_S = 60
_CONTACT = re.compile(r"[^\s@]+@[^\s@]+\.\w+|https?://[^\s/]+\.\w+")


def get_contact() -> str:
    """Return ``GEOWORLD_CONTACT``, or raise if it is neither an e-mail address nor a URL."""
    contact = os.environ.get("GEOWORLD_CONTACT", "").strip()
    if not (contact.isascii() and contact.isprintable() and _CONTACT.search(contact)):
        raise ValueError(
            "Wikimedia's User-Agent policy requires a contact for a script's operator. Set "
            f"GEOWORLD_CONTACT to your e-mail address or a URL (it is {contact!r}), or set the "
            "parameter wikipedia to False."
        )
    return contact


def create_session(contact: str | None = None) -> requests.Session:
    """Return a session with `contact` in its User-Agent, exponential backoff and Retry-After."""
    product = f"geoworld-bot/{version('geoworld')}" + (f" ({contact})" if contact else "")
    session = requests.Session()
    session.headers["User-Agent"] = f"{product} {requests.utils.default_user_agent()}"
    retry = Retry(total=5, connect=1, backoff_factor=2, status_forcelist=[429, 500, 502, 503, 504])
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retry))
    return session


def download_file(url: str, path: Path, is_valid: Callable[[Path], bool]) -> Path:
    """Download `url` to `path`, unless that exists and `is_valid`. A failure leaves no file."""
    if files.has_receipt(path):
        return path
    with files.lock_path(path):
        if path.exists() and is_valid(path):
            return path
        try:
            with files.replace_atomically(path) as temporary:
                _stream_to_file(url, temporary, f"Downloading {path.name}")
                if not is_valid(temporary):  # such as a proxy's error page
                    raise OSError(
                        f"{url} did not return a {path.suffix[1:]} file. Check the connection "
                        "and try again."
                    )
        except requests.RequestException as error:
            raise OSError(
                f"Cannot download {url}: {error}. You can fetch it yourself and save it as {path}."
            ) from None
        files.write_text(files.get_receipt_path(path), files.hash_file(path))
    return path


def _stream_to_file(url: str, path: Path, description: str) -> None:
    with create_session() as session, session.get(url, stream=True, timeout=TIMEOUT_S) as response:
        response.raise_for_status()
        byte_count = int(response.headers.get("Content-Length", 0))
        with path.open("wb") as file, show_progress(description, byte_count, "B") as progress_bar:
            for chunk in response.iter_content(2**20):
                progress_bar.update(file.write(chunk))
