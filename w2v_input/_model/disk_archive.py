"""Saves and loads tables on disk in Keras's own formats. Keras would hold them in memory."""

import os
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py

from .._util.arrays import copy_rows
from .._util.errors import InputError
from .._util.storage.files import PathLike, replacing
from .._util.storage.keras_archive import DAMAGE
from .._util.storage.paths import is_local
from .tables import Tables

MODEL_SUFFIX, WEIGHTS_SUFFIX = ".keras", ".weights.h5"
_WEIGHTS, _GROUP = "model.weights.h5", "layers/tables/vars"


def applies(tables: Tables, path: PathLike, options: dict[str, Any], *suffixes: str) -> bool:
    """Whether the tables are on disk, and `path` is one local file that this module handles."""
    is_one_file = is_local(name := str(path)) and name.endswith(suffixes)
    return tables.folder is not None and is_one_file and not any(options.values())


def save(tables: Tables, path: PathLike, overwrite: bool, write: Callable[[Path], None]) -> None:
    """Lets Keras `write` the weights or the unzipped model, and then adds the tables' rows."""
    if os.path.exists(name := os.path.expanduser(path)) and not overwrite:
        raise InputError(f"{name!r} exists; replace it with overwrite=True")
    with replacing(name) as draft, tables.saved_without_rows():
        if name.endswith(WEIGHTS_SUFFIX):
            write(draft)
            _add_rows(tables, draft)
            return
        write(folder := draft.parent / "unzipped")
        _add_rows(tables, folder / _WEIGHTS)
        with zipfile.ZipFile(draft, "w") as archive:
            for file in sorted(filter(Path.is_file, folder.rglob("*"))):
                archive.write(file, file.relative_to(folder))
                file.unlink()


def load_weights(tables: Tables, path: PathLike) -> None:
    name = os.path.expanduser(path)
    try:
        with tempfile.TemporaryDirectory(prefix=".loading-", dir=tables.folder) as scratch:
            weights = name
            if name.endswith(MODEL_SUFFIX):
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
