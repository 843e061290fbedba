"""Caches what one scan of the data has found, for later runs and for other ranks.

An entry of the cache is a folder. It holds `notes.json`, and any arrays.
"""

import hashlib
import json
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from .._corpus.files import naming_errors
from .._io.errors import InputError
from .._io.files import PathLike, replacing
from .._io.paths import local_path, try_lock

NOTES = "notes.json"
_VERSION = 1  # Part of every entry's name: a cache is rebuilt, never migrated.


class FileInfo(NamedTuple):
    """A file's path, size and modification time, by which a later change is detected."""

    path: str
    size: int
    modified: int

    @classmethod
    def at(cls, path: PathLike) -> "FileInfo":
        name = os.path.abspath(path)
        with naming_errors(name):
            status = os.stat(name)
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{name!r} is not a regular file")
        return cls(name, status.st_size, status.st_mtime_ns)

    def check_unchanged(self) -> None:
        if FileInfo.at(self.path) != self:
            raise InputError(f"{self.path!r} has changed since it was opened; open it again")


def digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]


def entry_folder(cache_dir: PathLike | None, *key: object) -> Path:
    if cache_dir is None:
        caches = local_path(os.getenv("XDG_CACHE_HOME") or "~/.cache", "XDG_CACHE_HOME")
        cache_dir = Path(caches, "w2v_input")
    return local_path(cache_dir, "cache_dir").absolute() / digest([_VERSION, *key])


@contextmanager
def open_notes(folder: Path) -> Iterator[dict[str, Any]]:
    """Yields an entry's notes, and saves any change to them, even after an error.

    The entry is locked meanwhile, so that ranks that start together scan the data once.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with try_lock(folder, wait=True):
            saved = {}
            with suppress(FileNotFoundError, TypeError, ValueError):
                saved = dict(json.loads((folder / NOTES).read_bytes()))

            notes = saved.copy()
            try:
                yield notes
            finally:
                if notes != saved:
                    with replacing(folder / NOTES) as draft:
                        draft.write_text(json.dumps(notes))
    except OSError as error:
        raise InputError(
            f"cannot keep an index in {str(folder.parent)!r}: {error.strerror or error}; "
            "give another cache_dir"
        ) from error
