"""Writes and reads the files of a `Word2Vec`, beyond what Keras does."""

import os
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import h5py
import keras
import tensorflow as tf

from .._util.arrays import copy_rows
from .._util.errors import InputError
from .._util.storage.files import PathLike, replacing
from .._util.storage.keras_archive import (
    DAMAGE,
    TABLES_GROUP,
    WEIGHTS_MEMBER,
    check_saved_model,
    model_file,
    read_member,
)
from .._util.storage.paths import is_local, local_folder
from .._vectors.saved_words import SavedWords
from .tables import Tables


def load(model_class: Any, path: PathLike, table_dir: PathLike | None) -> Any:
    """Opens a saved model of this class."""
    if is_local(file := model_file(path)):
        check_saved_model(file)
    if table_dir is None:
        with guarding_urls(file, ".keras"):
            model = keras.models.load_model(file)
    else:
        saved = read_member(local_folder(file, "table_dir"), "config.json")
        model = model_class.from_config(saved["config"] | {"table_dir": table_dir})
        model.load_weights(file)
        if options := saved.get("compile_config"):
            model.compile(**options | {"step": "auto", "jit_compile": "auto"})  # The kernel.
    if words := SavedWords.read(file):  # With the tokenizer, which version 1 keeps elsewhere.
        model._save_words(words)
    return model


@contextmanager
def guarding_urls(path: PathLike, *suffixes: str) -> Iterator[None]:
    """Lets only these kinds of file have a URL, and names the URL in Keras's errors.

    For other kinds, Keras would make a local folder such as "gs:", or copy only one of the files.
    """
    if is_local(name := str(path)):
        yield
        return
    is_hub_folder = name.startswith("hf://") and not name.endswith((".h5", ".hdf5"))
    if not (name.endswith(suffixes) or is_hub_folder):
        raise InputError(f"a URL must name a single {' or '.join(suffixes)} file, got {name!r}")
    try:
        yield
    except (tf.errors.OpError, *DAMAGE) as error:
        reason = " ".join(str(error).split()) or type(error).__name__
        raise InputError(f"cannot use {name!r}: {reason}") from error


@contextmanager
def safe_path(tables: Tables, path: PathLike, suffix: str, may_replace: bool) -> Iterator[PathLike]:
    """Yields a draft for Keras to write, or `path` itself for a folder, a URL or its prompt."""
    tables.check_in_memory()  # Now, or Keras would upload an empty file.
    name = os.path.expanduser(path)
    is_drafted = may_replace and is_local(name) and name.endswith((".keras", ".h5"))
    with guarding_urls(name, suffix), replacing(name) if is_drafted else nullcontext(path) as draft:
        yield draft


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
        _add_rows(tables, folder / WEIGHTS_MEMBER)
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
                    weights = archive.extract(WEIGHTS_MEMBER, scratch)
            with h5py.File(weights) as file:
                tables.write([file[TABLES_GROUP][str(i)] for i in range(len(file[TABLES_GROUP]))])
    except DAMAGE as error:
        raise InputError(f"cannot load the weights in {name!r}: {error}") from error


def _add_rows(tables: Tables, path: Path) -> None:
    with h5py.File(path, "r+") as file:
        for index, table in enumerate(tables.read()[:2]):
            del file[name := f"{TABLES_GROUP}/{index}"]
            copy_rows(table, file.create_dataset(name, table.shape, table.dtype))
