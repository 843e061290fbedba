"""Writes and reads the files of a `Word2Vec`, beyond what Keras does."""

import os
import tempfile
import zipfile
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import h5py

from .._util.arrays import copy_rows
from .._util.errors import InputError
from .._util.storage.files import PathLike, replacing
from .._util.storage.keras_archive import DAMAGE
from .._util.storage.paths import is_local
from .tables import Tables

_WEIGHTS, _GROUP = "model.weights.h5", "layers/tables/vars"


def safe_path(path: PathLike, may_replace: bool) -> AbstractContextManager[PathLike]:
    """Yields a draft for Keras to write, or `path` itself for a folder, a URL or its prompt."""
    name = os.path.expanduser(path)
    if may_replace and is_local(name) and name.endswith((".keras", ".h5")):
        return replacing(name)
    return nullcontext(path)


def can_stream(tables: Tables, path: PathLike, options: dict[str, Any], *suffixes: str) -> bool:
    """Whether tables on disk can bypass memory, where Keras would load them, to this file."""
    is_one_file = is_local(name := str(path)) and name.endswith(suffixes)
    return tables.folder is not None and is_one_file and not any(options.values())


def stream_out(
    tables: Tables, path: PathLike, overwrite: bool, write: Callable[[Path], None]
) -> None:
    """Lets Keras `write` the weights or the unzipped model, and then adds the tables' rows."""
    if os.path.exists(name := os.path.expanduser(path)) and not overwrite:
        raise InputError(f"{name!r} exists; replace it with overwrite=True")
    with replacing(name) as draft, tables.saved_without_rows():
        if name.endswith(".weights.h5"):
            write(draft)
            _add_rows(tables, draft)
            return
        write(folder := draft.parent / "unzipped")
        _add_rows(tables, folder / _WEIGHTS)
        with zipfile.ZipFile(draft, "w") as archive:
            for file in sorted(filter(Path.is_file, folder.rglob("*"))):
                archive.write(file, file.relative_to(folder))
                file.unlink()


def stream_in(tables: Tables, path: PathLike) -> None:
    name = os.path.expanduser(path)
    try:
        with tempfile.TemporaryDirectory(prefix=".loading-", dir=tables.folder) as scratch:
            weights = name
            if name.endswith(".keras"):
                with zipfile.ZipFile(name) as archive:  # HDF5 seeks, which is slow in there.
                    weights = archive.extract(_WEIGHTS, scratch)
            with h5py.File(weights) as file:
                tables.write([file[_GROUP][str(i)] for i in range(len(file[_GROUP]))])
    except DAMAGE as error:
        raise InputError(f"cannot load the weights in {name!r}: {error}") from error


def _add_rows(tables: Tables, path: Path) -> None:
    with h5py.File(path, "r+") as file:
        for index, table in enumerate(tables.read()[:2]):
            del file[name := f"{_GROUP}/{index}"]
            copy_rows(table, file.create_dataset(name, table.shape, table.dtype))
