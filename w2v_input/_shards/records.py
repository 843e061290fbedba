"""Writes TFRecord files without TensorFlow, whose import takes longer than most shards do."""

import hashlib
import struct
from collections.abc import Iterable

import google_crc32c

from .._util.storage.paths import join, opened
from .manifest import File


def write_records(folder: str, name: str, records: Iterable[bytes]) -> File:
    """Writes each record after its length. Both are followed by their checksum."""
    digest, size = hashlib.sha256(), 0
    with opened(join(folder, name), "wb") as file:
        for record in records:
            length = struct.pack("<Q", len(record))
            for part in (length + _masked_crc(length), record, _masked_crc(record)):
                file.write(part)
                digest.update(part)
                size += len(part)
    return File(name, size, digest.hexdigest())


def _masked_crc(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
