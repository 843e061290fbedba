"""Checks, reads, syncs and locks paths, local or on any file system of `tf.io.gfile`.

Only a remote path imports TensorFlow, so staging need not wait for it. I/O raises `OSError`s.
"""

import errno
import os
import posixpath
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from .errors import MAX_PATH, InputError

_GFILE_URL = re.compile(r"[A-Za-z][A-Za-z0-9.]*://")  # TensorFlow takes any other for a local path.
# `Path` makes "gs:/b" of "gs://b". A single letter is a drive on Windows.
_URL = re.compile(r"://|^(\./)*[A-Za-z][A-Za-z0-9+.-]+:([/\\]|$)")
# Any other error of `fsync` says that the path cannot be synced, as no folder can on Windows.
_WRITE_FAILED = (errno.EIO, errno.ENOSPC, errno.EDQUOT)
# Windows syncs only what is open for writing, and in text mode would cut off a last byte of 26.
_SYNC_MODE = os.O_RDWR | getattr(os, "O_BINARY", 0) if os.name == "nt" else os.O_RDONLY
_CAN_OPEN_FOLDERS = os.name != "nt"
_LOCK_FILE = ".w2v_input.lock"

_unsynced_folders: list[str] = []


def _checked_name(path: object, purpose: str) -> str:
    """Returns a path as a string, with "~" expanded."""
    name = os.path.expanduser(os.fsdecode(path)) if isinstance(path, str | os.PathLike) else ""
    if "\0" in name or not 0 < len(name) <= MAX_PATH:
        raise InputError(f"{purpose} must be a path, got {path!r:.60}")
    return name


def local_path(path: object, purpose: str) -> Path:
    """Returns a local path. Refuses a URL, even one that `Path` has collapsed."""
    name = _checked_name(path, purpose)
    if _URL.search(name):
        raise InputError(f"{purpose} needs a local path, and {name!r:.200} is a URL")
    return Path(name)


def folder_name(path: object) -> str:
    """Returns a local folder's name, or a URL that TensorFlow can open."""
    name = _checked_name(path, "the folder")
    if name != name.encode(errors="replace").decode():
        raise InputError(f"TensorFlow needs a folder whose name is valid UTF-8, got {name!r}")
    if _URL.search(name) and not _GFILE_URL.match(name):
        raise InputError(
            f"{name!r} is neither a local folder nor a URL that TensorFlow can open; "
            'give a URL as a string, such as "gs://bucket/folder", since a Path drops a slash'
        )
    return name


def is_local(folder: str) -> bool:
    return "://" not in folder


def local_folder(path: object, purpose: str) -> str:
    if not is_local(folder := folder_name(path)):
        raise InputError(f"{purpose} needs a local folder, got {folder!r}")
    return folder


def join(folder: str, name: str) -> str:
    return (os.path if is_local(folder) else posixpath).join(folder, name)


@contextmanager
def _gfile(path: str) -> Iterator[Any]:
    """Yields `tf.io.gfile`, and turns its errors into Python's."""
    import tensorflow as tf

    try:
        yield tf.io.gfile
    except tf.errors.UnimplementedError as error:
        raise InputError(f"TensorFlow cannot open {path!r}: {error.message}") from error
    except tf.errors.OpError as error:
        number = errno.ENOENT if isinstance(error, tf.errors.NotFoundError) else errno.EIO
        raise OSError(number, error.message, path) from error


def _anywhere(local: Callable[..., Any], remote: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a function of paths that calls `local`, or for a URL, `remote(gfile, *paths)`."""

    def call(*paths: str) -> Any:
        if all(map(is_local, paths)):
            return local(*paths)
        with _gfile(paths[-1]) as gfile:
            return remote(gfile, *paths)

    return call


def _remove_local_tree(path: str) -> None:
    """Not `shutil.rmtree`, which turns a Ctrl-C into closing a file descriptor twice."""
    for entry in list(os.scandir(path)):
        if entry.is_dir(follow_symlinks=False):
            _remove_local_tree(entry.path)
        else:
            os.remove(entry.path)
    os.rmdir(path)


def missing_folders(folder: str) -> list[Path]:
    """Returns the local folders that making this one would create, the innermost first."""
    path = Path(folder)
    lineage = (path, *path.parents) if is_local(folder) else ()
    return [each for each in lineage if not os.path.lexists(each)]


def _make_local_folders(path: str) -> None:
    new = missing_folders(path)
    os.makedirs(path, exist_ok=True)
    for each in new:
        sync(each.parent)


exists = _anywhere(os.path.exists, lambda gfile, path: gfile.exists(path))
is_folder = _anywhere(os.path.isdir, lambda gfile, path: gfile.isdir(path))
size_of = _anywhere(os.path.getsize, lambda gfile, path: gfile.stat(path).length)
copy = _anywhere(shutil.copyfile, lambda gfile, *paths: gfile.copy(*paths))
rename = _anywhere(os.replace, lambda gfile, *paths: gfile.rename(*paths, overwrite=True))
make_folders = _anywhere(_make_local_folders, lambda gfile, path: gfile.makedirs(path))
_list = _anywhere(os.listdir, lambda gfile, path: gfile.listdir(path))
_remove_file = _anywhere(os.remove, lambda gfile, path: gfile.remove(path))
_remove_tree = _anywhere(_remove_local_tree, lambda gfile, path: gfile.rmtree(path))


@contextmanager
def opened(path: str, mode: str) -> Iterator[IO[Any]]:
    if is_local(path):
        with open(path, mode) as file:
            yield file
    else:
        with _gfile(path) as gfile, gfile.GFile(path, mode) as file:
            yield file


def entries(folder: str, *, hidden: bool = False) -> list[str]:
    """Lists a folder. With `hidden`, also dot files: a file manager's, or unfinished work."""
    names = _list(folder) if is_folder(folder) else []
    return sorted(name.rstrip("/") for name in names if hidden or not name.startswith("."))


def try_link(source: str, target: str) -> bool:
    """Makes a hard link, and returns whether the file system allowed it."""
    if is_local(source) and is_local(target):
        with suppress(OSError):
            os.link(os.path.realpath(source), target)
            return True
    return False


def sync(path: str | os.PathLike[str]) -> None:
    """Waits until a file's content, or a folder's list of entries, would survive a power cut."""
    is_scratch = any(map(Path(os.path.abspath(path)).is_relative_to, _unsynced_folders.copy()))
    if is_scratch or not is_local(str(path)):  # A remote file is stored once closed.
        return
    try:
        descriptor = os.open(path, _SYNC_MODE)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno in _WRITE_FAILED:
            raise


def sync_tree(path: str) -> None:
    """Syncs a file, or a folder with all that is visible in it."""
    for name in entries(path) if is_local(path) else ():
        sync_tree(join(path, name))
    sync(path)


@contextmanager
def never_synced(folder: str) -> Iterator[None]:
    """Makes `sync` skip a scratch folder, whose files often need not reach the disk at all."""
    _unsynced_folders.append(name := os.path.abspath(folder))
    try:
        yield
    finally:
        _unsynced_folders.remove(name)


def remove(path: str) -> None:
    """Removes a file or a whole folder, if it is there."""
    if is_folder(path) and not os.path.islink(path):
        _remove_tree(path)
    elif exists(path):
        _remove_file(path)


@contextmanager
def reading(path: str) -> Iterator[None]:
    """Turns a file's errors into an `InputError` that names it."""
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{path!r} is missing") from None
    except OSError as error:
        raise InputError(f"cannot read {path!r}: {error.strerror}") from error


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
