"""Opens what a file holds. Compression is recognised by content."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from .._errors import InputError
from .files import is_hidden

_HEAD_BYTES = 512
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_ZIP = rb"PK(\x03\x04|\x05\x06)"
_TAR = rb"(?s).{257}ustar[\0 ]+\0?0*\0"
_DOCUMENT_MEMBERS = {"[Content_Types].xml", "mimetype"}  # Word, Excel, OpenDocument and EPUB.
# RuntimeError is zipfile's for a password, and for a method that it does not have.
_DAMAGE = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_MAX_DEPTH = 8


@contextmanager
def naming_errors(name: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        reason = getattr(error, "strerror", None) or str(error) or "it is cut short"
        raise InputError(f"cannot read {name!r}: {reason}") from error


class _Borrowed(io.BufferedReader):
    """A second buffer. It is filled whole, where a pipe's own shows only what has arrived."""

    def close(self) -> None:
        """The source is its owner's to close: it may be standard input."""


def unpack(name: str, source: Any, depth: int = 0) -> Iterator[tuple[str, io.BufferedReader]]:
    """The plain streams in a file, with their names. Only a zip file has several."""
    if depth > _MAX_DEPTH:
        raise InputError(f"{name!r} is packed more than {_MAX_DEPTH} times over")
    stream = _Borrowed(source)
    with naming_errors(name):
        head = stream.peek(_HEAD_BYTES)
        decompress = next((d for m, d in _DECOMPRESSORS.items() if re.match(m, head)), None)
        if decompress is not None:
            yield from unpack(name, decompress(stream), depth + 1)
        elif re.match(_ZIP, head):
            yield from _members(name, stream, depth)
        elif re.match(_TAR, head):
            raise InputError(f"{name!r} is a tar archive; unpack it, and give the folder")
        else:
            yield name, stream


def _members(name: str, stream: IO[bytes], depth: int) -> Iterator[tuple[str, io.BufferedReader]]:
    if not stream.seekable():
        raise InputError(f"{name!r} is a zip file, which cannot be read from a pipe; give its path")
    try:
        archive = zipfile.ZipFile(stream)
        if _DOCUMENT_MEMBERS & {*archive.namelist()}:
            raise InputError(f"{name!r} is a document or a workbook; save it as plain text or CSV")
        # In the order of the unpacked folder.
        for member in sorted(archive.infolist(), key=lambda each: each.filename.split("/")):
            parts = [part for part in member.filename.split("/") if part != "."]
            if not member.is_dir() and not any(map(is_hidden, parts)):
                yield from unpack(f"{name}/{member.filename}", archive.open(member), depth + 1)
    except InputError:
        raise
    except (ValueError, IndexError) as error:  # Offsets and names that make no sense.
        raise zipfile.BadZipFile(error) from error
