"""Atomic writes, file locks and file hashes."""

import errno
import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import xxhash
from filelock import FileLock
from safetensors import SafetensorError

_FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_READ_ONLY = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST)


def describe_write_error(error: BaseException | str, path: Path | str) -> str | None:
    """Return the cause and remedy of a full or read-only disk; ``None`` for any other `error`."""
    for code in (*_FULL_DISK, *_READ_ONLY):
        # Match the message: errors from safetensors, shutil or a subprocess have no errno.
        if f"[Errno {code}]" in str(error) or f"(os error {code})" in str(error):
            remedy = (
                "The disk is full: free some space (`geoworld cache` lists the cache)"
                if code in _FULL_DISK
                else "The location is read-only: make it writable"
            )
            return (
                f"Cannot write {path}: {os.strerror(code)}. {remedy} or choose another directory "
                "(GEOWORLD_CACHE, for the cache). Finished work is kept; run again to resume."
            )
    return None


@contextmanager
def explain_write_errors(path: Path) -> Iterator[None]:
    """Replace the error of a full or read-only disk by one with the cause and the remedy."""
    try:
        yield
    except (OSError, SafetensorError) as error:
        if message := describe_write_error(error, path):
            raise OSError(message) from None
        raise


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only if the block ends without an error."""
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    with explain_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            temporary.replace(path)
        finally:
            with suppress(OSError):
                temporary.unlink()


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text, atomically; on failure an existing file is unchanged."""
    with replace_atomically(path) as temporary:
        temporary.write_bytes(text.encode())


def get_lock_path(path: Path) -> Path:
    """Return the file whose lock guards `path`."""
    return path.with_name(f".{path.name}.lock")


@contextmanager
def lock_path(path: Path, timeout: float = -1) -> Iterator[None]:
    """Hold the lock that guards `path`, or raise ``filelock.Timeout`` after `timeout` seconds.

    The operating system releases it when the process exits, and any thread may release it.
    """
    with explain_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        acquired_lock = FileLock(get_lock_path(path), thread_local=False).acquire(timeout=timeout)
    with acquired_lock:
        yield


def hash_file(path: Path) -> str:
    """Return a fast, non-cryptographic hash that detects a damaged or edited file."""
    with path.open("rb") as file:
        return str(hashlib.file_digest(file, xxhash.xxh3_128).hexdigest())


def get_receipt_path(path: Path) -> Path:
    """Return the file that holds the hash of `path` as geoworld downloaded it."""
    return path.with_name(f".{path.name}.geoworld-receipt")


def has_receipt(path: Path) -> bool:
    """Return whether `path` is a file that geoworld downloaded, and is unchanged."""
    receipt = get_receipt_path(path)
    return receipt.is_file() and path.is_file() and receipt.read_bytes() == hash_file(path).encode()
