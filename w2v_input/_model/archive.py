"""The `.keras` file of a `Word2Vec`, as a file."""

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
    """The path itself, unless it is a folder that `train` wrote."""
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
    """Where Keras should write. Folders and remote files are left to it, as is asking the user."""
    name = os.path.expanduser(path)
    if may_replace and is_local(name) and name.endswith((".keras", ".h5")):
        return replacing(name)
    return nullcontext(path)
