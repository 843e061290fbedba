"""The `.keras` file of a `Word2Vec`, as a file."""

import json
import os
import zipfile
import zlib
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from .._errors import InputError
from .._storage.files import replacing
from .._storage.folders import finish_replacing
from .._storage.paths import is_local
from .._text.corpus import PathLike

PACKAGE = "w2v_input"
DAMAGE = (OSError, ValueError, LookupError, EOFError, RuntimeError, zlib.error, zipfile.BadZipFile)


def read_member(path: str, name: str) -> Any:
    """A JSON file in the archive, or None if it cannot be had."""
    try:
        with zipfile.ZipFile(path) as archive:
            return json.loads(archive.read(name))
    except DAMAGE:
        return None


def add_member(path: str, name: str, content: object) -> None:
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(name, json.dumps(content, indent=1))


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
