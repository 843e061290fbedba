"""Reads and writes JSON files. A "signed" one holds the SHA-256 of its own content."""

import hashlib
import json
from typing import Any

from .._util.errors import InputError
from .._util.storage.paths import join, opened, reading, remove


def write_json(folder: str, name: str, content: object, indent: int | None) -> None:
    remove(path := join(folder, name))  # ram:// would append, in TensorFlow 2.18.
    # No final newline, so that any truncation makes the JSON invalid.
    with opened(path, "wb") as file:
        file.write(json.dumps(content, indent=indent).encode())


def read_json(folder: str, name: str) -> Any:
    path = join(folder, name)
    with reading(path), opened(path, "rb") as file:
        try:
            return json.loads(file.read())
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path!r} is damaged: {error}") from error


def write_signed(folder: str, name: str, content: dict[str, Any], indent: int | None) -> None:
    write_json(folder, name, content | {"sha256": checksum(content)}, indent)


def read_signed(folder: str, name: str) -> dict[str, Any]:
    return checked(join(folder, name), read_json(folder, name))


def checked(path: str, content: Any) -> dict[str, Any]:
    if not isinstance(content, dict) or content.pop("sha256", None) != checksum(content):
        raise InputError(f"{path!r} is damaged: it does not match its own checksum")
    return content


def checksum(content: object) -> str:
    canonical = json.dumps(content, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()
