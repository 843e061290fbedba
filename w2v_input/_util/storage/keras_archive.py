"""Reads and adds the JSON files in a `.keras` archive, without importing Keras."""

import json
import zipfile
import zlib
from typing import Any

from .names import VOCABULARY

VOCABULARY_MEMBER = f"assets/{VOCABULARY}"
DAMAGE = (OSError, ValueError, LookupError, EOFError, RuntimeError, zlib.error, zipfile.BadZipFile)


def read_member(path: str, name: str) -> Any:
    """Returns a JSON file of the archive, parsed, or None if it is missing or unreadable."""
    try:
        with zipfile.ZipFile(path) as archive:
            return json.loads(archive.read(name))
    except DAMAGE:
        return None


def add_member(path: str, name: str, content: object) -> None:
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(name, json.dumps(content, indent=1))
