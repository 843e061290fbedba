"""Opens compressed files and zip archives, which are recognised by their content."""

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

from .._util.errors import InputError
from .files import is_hidden

_HEAD_BYTES, _READ_BYTES = 512, 1 << 16
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": lambda file: _JoinedStreams(file, bz2.BZ2Decompressor),
    rb"\xfd7zXZ\x00": lambda file: _JoinedStreams(file, lzma.LZMADecompressor),
}
_ZIP = rb"PK(\x03\x04|\x05\x06)"
_TAR = rb"(?s).{257}ustar[\0 ]+\0?0*\0"
_DOCUMENT_MEMBERS = {"[Content_Types].xml", "mimetype"}  # Word, Excel, OpenDocument and EPUB.
# RuntimeError is zipfile's for a password, and for a method that it does not have.
_DAMAGE = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_MAX_DEPTH = 8


@contextmanager
def naming_errors(name: str) -> Iterator[None]:
    """Turns errors in reading or decompressing into an `InputError` that names the file."""
    try:
        yield
    except _DAMAGE as error:
        reason = getattr(error, "strerror", None) or str(error) or "it is cut short"
        raise InputError(f"cannot read {name!r}: {reason}") from error


class _PeekableStream(io.BufferedReader):
    """A buffer whose `peek` waits until it is full. A pipe's own shows only what has arrived."""

    def close(self) -> None:
        """Leaves the underlying stream open for its owner: it may be standard input."""

    def _dealloc_warn(self, file: object) -> None:
        """Does nothing, or a discarded text wrapper would report the stream as unclosed."""


class _JoinedStreams(io.RawIOBase):
    """Decompresses concatenated streams. `bz2.open` and `lzma.open` hide damage after the first."""

    def __init__(self, file: IO[bytes], new_decompressor: Callable[[], Any]) -> None:
        self._file, self._new_decompressor = file, new_decompressor
        self._decompressor = new_decompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        """Fills the whole buffer, so that `peek` sees past a short first stream."""
        size = 0
        while size < len(buffer) and (packed := self._next_input()) is not None:
            plain = self._decompressor.decompress(packed, len(buffer) - size)
            buffer[size : size + len(plain)] = plain
            size += len(plain)
        return size

    def _next_input(self) -> bytes | None:
        if not self._decompressor.eof:
            if not self._decompressor.needs_input:
                return b""
            if packed := self._file.read(_READ_BYTES):
                return packed
            raise EOFError
        packed = self._decompressor.unused_data
        while not (packed := packed.lstrip(b"\0")):  # Padding may stand between streams.
            if not (packed := self._file.read(_READ_BYTES)):
                return None
        self._decompressor = self._new_decompressor()
        return packed


def is_compressed(head: bytes) -> bool:
    return any(re.match(mark, head) for mark in (*_DECOMPRESSORS, _ZIP))


def unpack(name: str, file: Any, depth: int = 0) -> Iterator[tuple[str, io.BufferedReader]]:
    """Yields the name and decompressed stream of each file inside. Only a zip file has several."""
    if depth > _MAX_DEPTH:
        raise InputError(f"{name!r} is packed more than {_MAX_DEPTH} times over")
    stream = _PeekableStream(file)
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
        raise InputError(
            f"{name!r} is a zip file, so it cannot come from a pipe or be compressed again"
        )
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
