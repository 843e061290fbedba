"""Temporary files and folders, and the atomic replacing of a local file.

Nothing is removed or moved while it is open or mapped. Windows refuses that, and NFS keeps such a
file under a hidden name, and then refuses to remove its folder.
"""

import math
import os
import shutil
import stat
import tempfile
import threading
import traceback
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import IO

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .errors import InputError, check_switch
from .paths import entries, local_path, remove, sync, try_lock

PathLike = str | os.PathLike[str]

_PREFIX, _LOCK_FILE = "w2v_input-scratch-", ".lock"
_PACKAGES_THAT_HOLD_FILES = "w2v_input", "keras", "tensorflow"


@contextmanager
def closing_files_on_error() -> Iterator[None]:
    """Frees what an error's traceback keeps open, such as a mapped array or a dataset's iterator.

    The frames of the user's own code keep their variables, for a debugger.
    """
    try:
        yield
    except BaseException as error:
        for frame in _frames_kept_by(error):
            if frame.f_globals.get("__name__", "").partition(".")[0] in _PACKAGES_THAT_HOLD_FILES:
                with suppress(RuntimeError):  # It is still running.
                    frame.clear()
        raise


def _frames_kept_by(error: BaseException | None) -> set[FrameType]:
    """Returns the traceback's frames and their callers, which Keras may have cut from it."""
    frames: set[FrameType] = set()
    while error:
        for frame, _ in traceback.walk_tb(error.__traceback__):
            frames.update(each for each, _ in traceback.walk_stack(frame))
        error = error.__context__
    return frames


@contextmanager
def scratch_folder(parent: str | None = None) -> Iterator[str]:
    """Yields a private folder, and first removes those that killed processes have left there.

    It lies in the system's temporary folder, or hidden in `parent`.
    """
    import filelock  # Only now, so that commands which only read need not wait for it.

    prefix = f".{_PREFIX}" if parent else _PREFIX
    for leftover in Path(parent or tempfile.gettempdir()).glob(f"{prefix}*"):
        with suppress(OSError):
            if _is_abandoned(leftover):
                _remove_lock_last(str(leftover))
    folder = tempfile.mkdtemp(prefix=prefix, dir=parent)
    try:
        with open(os.path.join(folder, _LOCK_FILE), "wb", buffering=0) as lock:
            with suppress(OSError):  # Without locks, the folder never counts as abandoned.
                filelock.lock_descriptor(lock.fileno())
                lock.write(b"locked")
            with closing_files_on_error():
                yield folder
    finally:
        with suppress(OSError):  # As when a virus scanner has a file open. A later run tries again.
            _remove_lock_last(folder)


def _remove_lock_last(folder: str) -> None:
    for name in entries(folder):
        remove(os.path.join(folder, name))
    remove(folder)


def _is_abandoned(folder: Path) -> bool:
    """Whether this user's process once held the folder's lock, and no longer does."""
    import filelock

    if folder.is_symlink() or (hasattr(os, "getuid") and folder.stat().st_uid != os.getuid()):
        return False
    with open(folder / _LOCK_FILE, "r+b") as lock:
        was_locked = os.fstat(lock.fileno()).st_size > 0
        return was_locked and filelock.lock_descriptor(lock.fileno(), blocking=False)


def check_replaceable(path: Path, overwrite: bool) -> None:
    if os.path.lexists(path) and not check_switch("overwrite", overwrite):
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
    """Gives `target` the group and the mode of `source`. Who may read it may enter a folder."""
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
    """Returns zeros mapped from a nameless file, which is freed with the array or the process.

    `folder` must not be a scratch folder: Windows and NFS cannot remove it while the array lives.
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
        """Stores an array, and returns its place for `get`."""
        with self._lock:
            place = self._file.seek(0, os.SEEK_END)
            self._file.write(array.data)
        return place

    def get(self, place: int, out: NDArray) -> None:
        with self._lock:
            self._file.seek(place)
            self._file.readinto(out.data)  # type: ignore[attr-defined]
