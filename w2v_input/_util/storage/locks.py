"""Locks a folder against other processes."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from .paths import is_local

_CAN_OPEN_FOLDERS = os.name != "nt"
_LOCK_FILE = ".w2v_input.lock"


@contextmanager
def try_lock(folder: str | os.PathLike[str], *, wait: bool = False) -> Iterator[bool]:
    """Locks a folder, and yields whether it could. With `wait`, it waits for the lock.

    The lock is the operating system's, and ends with its process. On a file system that has no
    locks, this yields True.
    """
    with ExitStack() as held:
        try:
            is_free = not is_local(name := os.fspath(folder)) or _lock(name, wait, held)
        except OSError as error:
            is_free = not isinstance(error, TimeoutError)
        yield is_free


def _lock(folder: str, wait: bool, held: ExitStack) -> bool:
    import filelock  # Only now, so that commands which only read need not wait for it.

    if _CAN_OPEN_FOLDERS:  # Then no lock file is needed, which a kill would leave behind.
        descriptor = os.open(folder, os.O_RDONLY)
        held.callback(os.close, descriptor)
        return filelock.lock_descriptor(descriptor, blocking=wait)
    # On Windows, filelock removes the file on release.
    held.enter_context(filelock.FileLock(os.path.join(folder, _LOCK_FILE), blocking=wait))
    return True
