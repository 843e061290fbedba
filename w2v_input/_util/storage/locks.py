"""Locks a folder with `flock`, which leaves no file behind and ends with its process."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def try_lock(folder: str | os.PathLike[str], *, wait: bool = False) -> Iterator[bool]:
    """Locks a folder, and yields whether it could. With `wait`, it waits for the lock.

    Where there are no such locks, as on Windows and remote file systems, it yields True.
    """
    with ExitStack() as held:
        try:
            import fcntl

            descriptor = os.open(folder, os.O_RDONLY)
            held.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            is_free = True
        except (ImportError, OSError) as error:
            is_free = not isinstance(error, BlockingIOError)
        yield is_free
