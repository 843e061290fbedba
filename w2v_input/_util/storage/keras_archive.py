"""Reads the files in a `.keras` archive, and adds to them, without importing Keras."""

import io
import json
import os
import zipfile
import zlib
from typing import Any

from ..errors import InputError
from .files import PathLike
from .folders import finish_replacing
from .names import MODEL, VOCABULARY

VOCABULARY_MEMBER = f"assets/{VOCABULARY}"
WEIGHTS_MEMBER, TABLES_GROUP = "model.weights.h5", "layers/tables/vars"
PACKAGE = "w2v_input"
DAMAGE = (OSError, ValueError, LookupError, EOFError, RuntimeError, zlib.error, zipfile.BadZipFile)


def read_member(path: str, name: str) -> Any:
    """Returns a JSON file of the archive, parsed, or None if it is missing or unreadable."""
    try:
        with zipfile.ZipFile(path) as archive:
            return json.loads(archive.read(name))
    except DAMAGE:
        return None


def read_tables(path: str) -> list[Any]:
    """Returns a model's word table and its context table."""
    import h5py  # Only now, since most commands have no use for it.

    try:
        with zipfile.ZipFile(path) as archive:  # HDF5 seeks, which is slow in there.
            weights = io.BytesIO(archive.read(WEIGHTS_MEMBER))
        with h5py.File(weights) as file:
            return [file[f"{TABLES_GROUP}/{index}"][:] for index in range(2)]
    except DAMAGE as error:
        raise InputError(f"cannot load the weights in {path!r}: {error}") from error


def add_member(path: str, name: str, content: object) -> None:
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(name, json.dumps(content, indent=1))


def model_file(path: PathLike) -> str:
    """Returns the path itself, or for a folder that `train` wrote, the model file in it."""
    name = os.path.expanduser(path)
    return os.path.join(name, MODEL) if os.path.isdir(name) else name


def is_saved_model(path: str) -> bool:
    config = read_member(path, "config.json")
    return isinstance(config, dict) and config.get("registered_name") == f"{PACKAGE}>Word2Vec"


def check_saved_model(path: str) -> None:
    if not os.path.exists(path):
        finish_replacing(os.path.dirname(path) or os.curdir)
    if not os.path.exists(path):
        raise InputError(f"{path!r} is missing")
    if not is_saved_model(path):
        raise InputError(f"{path!r} is damaged, or is not the .keras file of a Word2Vec")
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                with archive.open(member) as file:
                    while file.read(1 << 20):  # Its checksum is checked at its end.
                        pass
    except DAMAGE as error:
        raise InputError(f"{path!r} is damaged: {error}") from error
