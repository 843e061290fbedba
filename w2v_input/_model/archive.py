"""Writes and reads the files of a `Word2Vec`, beyond what Keras does."""

import json
import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import starmap
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import tensorflow as tf

from .._io.archives import (
    StoredArray,
    check_members,
    naming_damage,
    open_archive,
    open_hdf5,
    write_npy,
)
from .._io.arrays import copy_rows
from .._io.errors import InputError
from .._io.files import PathLike, replacing, scratch_folder
from .._io.folders import SUBWORDS, VOCABULARY
from .._io.paths import copy, is_local, reading
from .._trainer.weights import ON_DISK, Weights
from .._vectors.contents import FIT_ASSETS, FittedSubwords
from .._vectors.files import check_files_beside
from .._vectors.model_file import (
    TABLES_GROUP,
    WEIGHTS_MEMBER,
    SavedModel,
    SavedWords,
    open_weights,
    tables_in,
)
from .._vectors.vectors import Vectors


def subwords_beside(saved: SavedModel, weights: Weights) -> FittedSubwords | None:
    """Returns what the model's folder serves. Up to 0.3.0, the model's own file had no subwords."""
    if SUBWORDS not in saved.checksums:
        return None
    with suppress(InputError):  # They are lost, and are fitted again.
        check_files_beside(saved)
        served = Vectors.load(Path(saved.path).parent, mmap=True)._contents()
        if served.subwords and len(served.words) == len(saved.words.words):
            fitted_to = weights.checksum(tables=2 if saved.config.get("average_tables") else 1)
            arrays = np.array(served.vectors), np.array(served.subwords.table)
            return FittedSubwords(fitted_to, *arrays)
    return None


def write_assets(folder: str, words: SavedWords, fitted: FittedSubwords | None) -> None:
    """Writes the vocabulary and the subwords where Keras will add them to the archive."""
    try:
        Path(folder, VOCABULARY).write_text(words.as_json(), "ascii")
        arrays = [np.array(fitted.fitted_to), fitted.vectors, fitted.table] if fitted else []
        for name, array in zip(FIT_ASSETS, arrays, strict=False):
            with open(Path(folder, name), "wb") as file:
                write_npy(file, array)
    except OSError as error:  # Keras has chosen the temporary folder, which may be another disk.
        raise OSError(error.errno, error.strerror, folder) from error


def read_assets(folder: str, words: int, width: int) -> tuple[SavedWords, FittedSubwords | None]:
    """Reads what Keras's own loader has unpacked."""
    paths = [Path(folder, name) for name in FIT_ASSETS]
    with naming_damage("the model"), ExitStack() as files:
        saved = json.loads(Path(folder, VOCABULARY).read_bytes())
        vocabulary = SavedWords.checked("the model", saved, words, width)
        if not any(map(Path.exists, paths)):
            return vocabulary, None
        opened = ((files.enter_context(each.open("rb")), each.stat().st_size) for each in paths)
        return vocabulary, FittedSubwords.read(starmap(StoredArray, opened), words, width)


@contextmanager
def local_copy(path: PathLike, *suffixes: str) -> Iterator[str]:
    """Yields the path, or for a URL a copy of its file, which can be checked."""
    if is_local(name := os.path.expanduser(path)):
        yield name
        return
    with _using_url(name, *suffixes), scratch_folder() as folder:
        suffix = next(each for each in suffixes if name.endswith(each))
        copy(name, file := os.path.join(folder, f"model{suffix}"))
        yield file


@contextmanager
def _using_url(url: str, *suffixes: str) -> Iterator[None]:
    """Lets only these kinds of file have a URL, and names the URL in errors.

    For other kinds, Keras would make a local folder such as "gs:", or copy only one of the files.
    """
    if not url.endswith(suffixes):
        raise InputError(f"a URL must name a single {' or '.join(suffixes)} file, got {url!r}")
    try:
        yield
    except (tf.errors.OpError, OSError, ValueError) as error:
        reason = " ".join(str(error).split()) or type(error).__name__
        raise InputError(f"cannot use {url!r}: {reason}") from error


@contextmanager
def safe_path(path: PathLike, suffix: str, may_replace: bool) -> Iterator[PathLike]:
    """Yields where Keras is to write. For one local file, that is a draft to replace it."""
    name = os.path.expanduser(path)
    is_hub_folder = name.startswith("hf://") and not name.endswith((".h5", ".hdf5"))
    if not (is_local(name) or is_hub_folder):
        with _using_url(name, suffix):
            yield path
    elif may_replace and is_local(name) and name.endswith((".keras", ".h5")):
        with replacing(name) as draft:
            yield draft
    else:  # A folder, or a file that Keras asks about before it replaces it.
        yield path


def _streamed_file(path: PathLike, options: dict[str, Any], *suffixes: str) -> str:
    """Returns the file that tables on disk go to or from, without being loaded on the way."""
    name = os.path.expanduser(path)
    if not (is_local(name) and name.endswith(suffixes)) or any(options.values()):
        raise InputError(ON_DISK)
    return name


def stream_out(
    weights: Weights,
    path: PathLike,
    suffix: str,
    overwrite: bool,
    options: dict[str, Any],
    write: Callable[[Path], None],
) -> None:
    """Lets Keras `write` the weights or the unzipped model, and then adds the tables' rows."""
    if os.path.exists(name := _streamed_file(path, options, suffix)) and not overwrite:
        raise InputError(f"{name!r} exists; replace it with overwrite=True")
    with replacing(name) as draft:
        written = draft.parent / "unzipped" if suffix == ".keras" else draft
        weights.layer.saves_without_rows = True
        try:
            write(written)
        finally:
            weights.layer.saves_without_rows = False
        with h5py.File(written / WEIGHTS_MEMBER if written.is_dir() else written, "r+") as file:
            for index, table in enumerate(weights.read()[:2]):
                del file[key := f"{TABLES_GROUP}/{index}"]
                copy_rows(table, file.create_dataset(key, table.shape, table.dtype))
        if written.is_dir():
            with zipfile.ZipFile(draft, "w") as archive:
                for member in sorted(filter(Path.is_file, written.rglob("*"))):
                    archive.write(member, member.relative_to(written))
                    member.unlink()


def stream_in(weights: Weights, path: PathLike, options: dict[str, Any]) -> None:
    """Loads tables on disk, a slice of rows at a time."""
    name = _streamed_file(path, options, ".keras", ".weights.h5")
    with naming_damage(name), reading(name), _weights_in(name) as file:
        try:
            weights.write(tables_in(file))
        except InputError as error:
            raise InputError(f"cannot load the weights in {name!r}: {error}") from error


@contextmanager
def checked_weights(path: PathLike) -> Iterator[str]:
    """Yields a path for Keras's `load_weights`, whose older versions follow links."""
    with local_copy(path, ".keras", ".weights.h5") as name:
        if name.endswith((".keras", ".h5")) and os.path.isfile(name):
            with _weights_in(name):
                pass
        yield name


@contextmanager
def _weights_in(path: str) -> Iterator[Any]:
    if path.endswith(".keras"):
        with open_archive(path) as archive:
            check_members(archive)
            with open_weights(archive, path) as file:
                yield file
    else:
        with open(path, "rb") as stream, open_hdf5(path, stream) as file:
            yield file
