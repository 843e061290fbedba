"""Syncs local files and folders to disk (`fsync`), so that they survive a power cut."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Any other error says that the path cannot be synced, as no folder can on Windows.
_WRITE_FAILED = (errno.EIO, errno.ENOSPC, errno.EDQUOT)
_MODE = os.O_RDWR if os.name == "nt" else os.O_RDONLY

_scratch_folders: list[str] = []


def sync(path: str | os.PathLike[str]) -> None:
    """Waits until a file's content, or a folder's list of entries, is on the disk."""
    if any(map(Path(os.path.abspath(path)).is_relative_to, _scratch_folders.copy())):
        return
    try:
        descriptor = os.open(path, _MODE)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno in _WRITE_FAILED:
            raise


@contextmanager
def never_synced(folder: str) -> Iterator[None]:
    """Makes `sync` skip a scratch folder, whose files often need not reach the disk at all."""
    _scratch_folders.append(name := os.path.abspath(folder))
    try:
        yield
    finally:
        _scratch_folders.remove(name)
