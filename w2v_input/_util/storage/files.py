"""Replaces local files atomically, and keeps arrays in temporary files."""

import math
import os
import shutil
import stat
import tempfile
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..errors import InputError
from .locks import try_lock
from .paths import local_path
from .scratch import closing_files_on_error
from .syncing import sync

PathLike = str | os.PathLike[str]


def check_replaceable(path: Path, overwrite: bool) -> None:
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{str(path)!r} exists; replace it with --overwrite (overwrite=True)")


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yields a path of the same name in a hidden folder. On success, that file replaces `path`."""
    target = local_path(path, "saving").resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"{os.fspath(path)!r} is not a regular file, so it is not replaced")
    prefix = f".saving-{zlib.crc32(os.fsencode(target.name)):08x}-"
    try:
        for leftover in target.parent.glob(f"{prefix}*"):
            with try_lock(leftover) as is_abandoned:
                pass  # Windows could not remove the folder while it is locked.
            if is_abandoned:
                shutil.rmtree(leftover, ignore_errors=True)
        # After a failed write, HDF5 cannot close its file. The next save removes that.
        hidden = tempfile.TemporaryDirectory("", prefix, target.parent, ignore_cleanup_errors=True)
        with hidden as work, try_lock(work):
            draft = Path(work, Path(path).name)
            with closing_files_on_error():
                yield draft
            sync(draft)
            if target.exists():
                copy_access(target, draft)
            draft.replace(target)
            sync(target.parent)
    except OSError as error:
        if error.filename and prefix not in str(error.filename):  # Another file is at fault.
            raise
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error


def copy_access(source: PathLike, target: PathLike) -> None:
    """Gives `target` the group and the mode of `source`. A folder opens to those who may read."""
    status = os.stat(source)
    mode = status.st_mode & 0o777
    if os.path.isdir(target):
        mode |= 0o700 | (mode & 0o444) >> 2
    if hasattr(os, "chown"):
        with suppress(OSError):  # The user is not in that group.
            os.chown(target, -1, status.st_gid)
    with suppress(OSError):  # The file system has no modes.
        os.chmod(target, mode | os.stat(target).st_mode & stat.S_ISGID)


def array_on_disk(folder: PathLike, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
    """Returns zeros mapped from a nameless file, which goes with the array or a killed process.

    The folder cannot be removed everywhere while the array lives, so it must not be a scratch one.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    with tempfile.TemporaryFile(prefix=".table-", dir=folder) as file:
        # A full disk is then an error here, not a crash at a later write.
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
        file.truncate(size)
        return np.memmap(file, dtype, "r+", shape=shape).view(np.ndarray)


class Spill:
    """Holds arrays in a scratch file until they are needed. It is thread-safe."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._lock = file, threading.Lock()

    def put(self, array: NDArray) -> int:
        with self._lock:
            place = self._file.seek(0, os.SEEK_END)
            self._file.write(array.data)
        return place

    def get(self, place: int, out: NDArray) -> None:
        with self._lock:
            self._file.seek(place)
            self._file.readinto(out.data)  # type: ignore[attr-defined]
