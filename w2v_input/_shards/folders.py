"""Writes a result into a folder without harming what is there."""

import os
import secrets
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import tensorflow as tf

from .._errors import InputError

gfile = tf.io.gfile


def folder_name(path: object) -> str:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise InputError(f"path must name a folder, got {path!r:.60}")
    return os.path.expanduser(path)


def is_local(folder: str) -> bool:
    return "://" not in folder


def entries(folder: str) -> list[str]:
    """The visible entries of a folder. Hidden ones are the file manager's, or work in progress."""
    names = gfile.listdir(folder) if gfile.isdir(folder) else []
    return sorted(name.rstrip("/") for name in names if not name.startswith("."))


@contextmanager
def writing_into(
    folder: str,
    *,
    is_ours: Callable[[str], bool],
    seal: str,
    overwrite: bool,
    spare: Collection[str] = (),
) -> Iterator[str]:
    """Yields a hidden work folder, whose entries replace the earlier result on success.

    `is_ours` tells, given its path, whether an entry is part of such a result. A folder with
    any other entry, but for those named in `spare`, is refused. The entry named `seal` goes
    first and arrives last, so that a half-replaced result never looks whole.
    """
    work = gfile.join(folder, f".partial-{secrets.token_hex(4)}")
    new_folders = _missing_folders(folder) if is_local(folder) else []
    try:
        _earlier_result(folder, is_ours, overwrite, spare)
        gfile.makedirs(work)
        yield work
        # Asked again: the folder may have changed during the work.
        for name in sorted(_earlier_result(folder, is_ours, overwrite, spare), key=seal.__ne__):
            _remove(gfile.join(folder, name))
        for name in sorted(entries(work), key=seal.__eq__):
            gfile.rename(gfile.join(work, name), gfile.join(folder, name))
    except tf.errors.OpError as error:
        raise OSError(f"while writing into {folder!r}: {error.message}") from error
    finally:
        with suppress(tf.errors.OpError, OSError):
            _remove(work)
            for new_folder in new_folders:
                new_folder.rmdir()  # Fails, as it should, unless the folder is still empty.


def _missing_folders(folder: str) -> list[Path]:
    path = Path(folder)
    return [each for each in (path, *path.parents) if not os.path.lexists(each)]


def _earlier_result(
    folder: str, is_ours: Callable[[str], bool], overwrite: bool, spare: Collection[str]
) -> list[str]:
    if gfile.exists(folder) and not gfile.isdir(folder):
        raise InputError(f"the output folder {folder!r} is a file")
    names = [name for name in entries(folder) if name not in spare]
    for name in names:
        if not is_ours(gfile.join(folder, name)):
            raise InputError(
                f"the output folder {folder!r} holds something else ({name!r}); "
                "choose a new or empty folder"
            )
    if names and not overwrite:
        raise InputError(
            f"the output folder {folder!r} already holds a result; "
            "replace it with --overwrite (overwrite=True), or choose another folder"
        )
    return names


def _remove(path: str) -> None:
    if gfile.isdir(path) and not os.path.islink(path):
        gfile.rmtree(path)
    else:
        gfile.remove(path)
