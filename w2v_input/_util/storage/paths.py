"""Helpers for folders that are local, or on any file system that `tf.io.gfile` supports."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf

from ..errors import MAX_PATH, InputError

gfile = tf.io.gfile


def folder_name(path: object) -> str:
    if not isinstance(path, str | os.PathLike) or not 0 < len(os.fspath(path)) <= MAX_PATH:
        raise InputError(f"path must name a folder, got {path!r:.60}")
    name = os.path.expanduser(path)
    if name != name.encode(errors="replace").decode():
        raise InputError(f"TensorFlow needs a folder whose name is valid UTF-8, got {name!r}")
    return name


def is_local(folder: str) -> bool:
    return "://" not in folder


def local_folder(path: object, purpose: str) -> str:
    if not is_local(folder := folder_name(path)):
        raise InputError(f"{purpose} needs a local folder, got {folder!r}")
    return folder


def entries(folder: str, *, hidden: bool = False) -> list[str]:
    """Lists a folder. With `hidden`, also dot files: a file manager's, or unfinished work."""
    if not gfile.isdir(folder):
        return []
    # gfile stumbles over a name that is not UTF-8.
    names = os.listdir(folder) if is_local(folder) else gfile.listdir(folder)
    return sorted(name.rstrip("/") for name in names if hidden or not name.startswith("."))


def remove(path: str) -> None:
    """Removes a file or a whole folder, if it is there."""
    if gfile.isdir(path) and not os.path.islink(path):
        gfile.rmtree(path)
    elif gfile.exists(path):
        gfile.remove(path)


@contextmanager
def reading(path: str) -> Iterator[None]:
    """Turns TensorFlow's file errors into an `InputError` that names the file."""
    try:
        yield
    except tf.errors.NotFoundError:
        raise InputError(f"{path!r} is missing") from None
    except tf.errors.OpError as error:
        raise InputError(f"cannot read {path!r}: {error.message}") from error
