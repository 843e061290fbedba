"""Finds, checks and safely replaces the `.keras` file of a `Word2Vec`."""

import os
import zipfile
from contextlib import AbstractContextManager, nullcontext

from .._util.errors import InputError
from .._util.storage.files import PathLike, replacing
from .._util.storage.folders import finish_replacing
from .._util.storage.keras_archive import DAMAGE, read_member
from .._util.storage.names import MODEL
from .._util.storage.paths import is_local

PACKAGE = "w2v_input"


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


def safe_path(path: PathLike, may_replace: bool) -> AbstractContextManager[PathLike]:
    """Yields a draft for Keras to write, or `path` itself for a folder, a URL or its prompt."""
    name = os.path.expanduser(path)
    if may_replace and is_local(name) and name.endswith((".keras", ".h5")):
        return replacing(name)
    return nullcontext(path)
