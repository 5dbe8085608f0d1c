"""A build's output directory, in which a build replaces or deletes only what a build wrote."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from filelock import Timeout

from geoworld.files import explain_write_errors, hash_file, lock_path, write_text
from geoworld.progress import print_note
from geoworld.publish.results import RESULTS_DIRECTORY, read_results

#: Marks an output directory, and holds the hash of each file as a build wrote it.
_MANIFEST_NAME = ".geoworld-build"


def list_chapter_files(chapter: str) -> list[Path]:
    """Return the relative paths that `chapter` may write: notebook, results file, attachments."""
    results = [RESULTS_DIRECTORY / f"{chapter}{suffix}" for suffix in (".json", ".csv", ".html")]
    return [Path("notebooks", f"{chapter}.ipynb"), *results]


class OutputDirectory:
    """The directory `path`, with its manifest and its staging directory `stage`."""

    def __init__(self, path: Path, stage: Path) -> None:
        self.path, self.stage, manifest = path, stage, {}
        with suppress(OSError, ValueError, TypeError):  # without a manifest, no file is replaceable
            manifest = dict(json.loads((path / _MANIFEST_NAME).read_bytes()))
        self._hashes: dict[str, str] = manifest.get("files", {})
        #: The chapter-specific parameters of each chapter's last run.
        self.parameters: dict[str, dict[str, Any]] = manifest.get("parameters", {})

    def _matches_manifest(self, relative_path: Path) -> bool:
        path = self.path / relative_path
        return path.is_file() and hash_file(path) == self._hashes.get(relative_path.as_posix())

    def read_provenance(self, chapter: str) -> dict[str, Any] | None:
        """Return the provenance of `chapter`, if its notebook and results are from one run."""
        notebook, results, *_ = list_chapter_files(chapter)
        is_modified = results.as_posix() in self._hashes and not self._matches_manifest(results)
        if (self.path / notebook).is_file() and not is_modified:
            with suppress(OSError, ValueError, KeyError):
                return dict(read_results(self.path / results)["provenance"])
        return None

    def stage_chapter_files(self, chapter: str) -> None:
        """Copy the existing files of `chapter` to the staging directory."""
        for relative_path in list_chapter_files(chapter):
            if (self.path / relative_path).is_file():
                (self.stage / relative_path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self.path / relative_path, self.stage / relative_path)

    def install_files(self) -> None:
        """Move the staged files into `path`, and delete the stale pages of the previous build.

        A conflicting file that does not match the manifest is moved to ``replaced/``.
        """
        backup = self.path / "replaced" / f"{datetime.now():%Y-%m-%d_%H-%M-%S.%f}"
        files = [
            path for path in self.stage.rglob("*") if path.is_file() and path.suffix != ".lock"
        ]
        staged_paths = [path.relative_to(self.stage) for path in files]
        try:
            for relative_path in staged_paths:
                self._install_file(relative_path, backup)
            for relative_path in set(map(Path, self._hashes)).difference(staged_paths):
                self._delete_stale_file(relative_path)
        finally:
            manifest = {"files": self._hashes, "parameters": self.parameters}
            write_text(self.path / _MANIFEST_NAME, json.dumps(manifest, indent=1, sort_keys=True))
        if backup.exists():
            print_note(
                f"Files that were edited, or not written by a build, were moved to {backup}."
            )

    def _install_file(self, relative_path: Path, backup: Path) -> None:
        source, destination = self.stage / relative_path, self.path / relative_path
        file_hash = hash_file(source)
        if destination.is_file() and hash_file(destination) == file_hash:
            return
        if destination.exists() and not self._matches_manifest(relative_path):
            _move_file(destination, backup / relative_path)
        _move_file(source, destination)
        self._hashes[relative_path.as_posix()] = file_hash

    def _delete_stale_file(self, relative_path: Path) -> None:
        if any(map(relative_path.is_relative_to, (RESULTS_DIRECTORY, Path("notebooks")))):
            return
        path = self.path / relative_path
        if path.resolve().is_relative_to(self.path) and self._matches_manifest(relative_path):
            path.unlink()
        del self._hashes[relative_path.as_posix()]


def _move_file(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(source, destination)


@contextmanager
def open_output_directory(path: Path) -> Iterator[OutputDirectory]:
    """Create and lock `path`, and delete its staging directory on entry and on exit."""
    path = path.expanduser().resolve()
    manifest_path, stage = path / _MANIFEST_NAME, path / ".stage"
    if path.exists() and not manifest_path.exists() and (path.is_file() or any(path.iterdir())):
        raise ValueError(f"{path} has files that geoworld did not make. Use a new --out.")
    try:
        with explain_write_errors(path):
            path.mkdir(parents=True, exist_ok=True)
            manifest_path.touch()
            with lock_path(stage, timeout=0):
                shutil.rmtree(stage, ignore_errors=True)  # left by a killed build
                try:
                    yield OutputDirectory(path, stage)
                finally:
                    shutil.rmtree(stage, ignore_errors=True)
    except Timeout:
        raise OSError(f"Another build is writing to {path}. Wait, or change --out.") from None
