"""Checks the paths that sources are given. They lock and memory-map files, so all must be local."""

import os
import re

from .._util.errors import MAX_PATH, InputError
from .._util.storage.paths import is_local

_COLLAPSED_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:[/\\]")  # `Path("gs://b")` is `gs:/b`.


def local_path(name: str, path: object) -> str:
    """Returns the argument `name` as a string with `~` expanded. Refuses a URL."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"{name} must be a path, got a {type(path).__name__}")
    text = os.fsdecode(path)
    if "\0" in text or len(text) > MAX_PATH:
        raise InputError(f"{name} must be a path, got {text!r:.60}")
    if not is_local(text) or _COLLAPSED_URL.match(text):
        raise InputError(f"{name} must be on a local disk, got the URL {text!r:.200}")
    return os.path.expanduser(text)
