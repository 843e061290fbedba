"""Local files: replaced in one step, or used as scratch space."""

import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from .._errors import InputError
from .locks import try_lock


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a path of the same name in a hidden folder. On success, that file replaces `path`."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"{os.fspath(path)!r} is not a regular file, so it is not replaced")
    prefix = f".saving-{zlib.crc32(os.fsencode(target.name)):08x}-"
    try:
        for leftover in target.parent.glob(f"{prefix}*"):
            with try_lock(leftover) as is_abandoned:
                if is_abandoned:
                    shutil.rmtree(leftover, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix=prefix, dir=target.parent) as work, try_lock(work):
            draft = Path(work, Path(path).name)
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error


def scratch_array(file: IO[bytes], length: int) -> NDArray[np.int64]:
    """Zeros, mapped from an empty file."""
    size = length * np.dtype(np.int64).itemsize
    # A full disk is then an error here, and not a crash at some write into the mapping.
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(file.fileno(), 0, size)
    file.truncate(size)
    return np.memmap(file, np.int64, "r+", shape=length).view(np.ndarray)
