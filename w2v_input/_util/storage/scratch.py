"""Scratch folders, and the rule that nothing is removed while it is open.

Windows refuses to remove or move a file that is open or mapped. NFS keeps such a file under a
hidden name, and then refuses to remove its folder.
"""

import os
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType

from .paths import entries, remove

_PREFIX, _LOCK_FILE = "w2v_input-scratch-", ".lock"
_HOLDERS_OF_FILES = "w2v_input", "keras", "tensorflow"


@contextmanager
def closing_files_on_error() -> Iterator[None]:
    """Frees what an error's traceback keeps open, such as a mapped array or a dataset's iterator.

    The frames of the user's own code keep their variables, for a debugger.
    """
    try:
        yield
    except BaseException as error:
        for frame in _frames_kept_by(error):
            if frame.f_globals.get("__name__", "").partition(".")[0] in _HOLDERS_OF_FILES:
                with suppress(RuntimeError):  # It is still running.
                    frame.clear()
        raise


def _frames_kept_by(error: BaseException | None) -> set[FrameType]:
    """Each frame keeps its callers too, even those that Keras has cut from the traceback."""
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
