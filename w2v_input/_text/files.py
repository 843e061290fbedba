"""Finds a corpus's files and decodes them."""

import bz2
import codecs
import glob
import gzip
import io
import lzma
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from .._errors import InputError

_CHUNK_CHARACTERS = 1 << 16
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_BYTE_ORDER_MARKS = {
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
    (codecs.BOM_UTF8,): "utf-8-sig",
}


def find_files(sources: Iterable[str | os.PathLike[str]], skip: Path | None = None) -> list[Path]:
    """Expands files, folders and globs, in a fixed order.

    Folders are read to any depth, without hidden entries and without the folder `skip`.
    """
    files = []
    for source in sources:
        name = os.path.expanduser(source)
        matches = [name] if os.path.exists(name) else sorted(glob.glob(name, recursive=True))
        if not matches:
            raise InputError(f"no such file or folder: {name!r}")
        # A recursive glob matches both a folder and the files in it.
        found = dict.fromkeys(file for match in matches for file in _walk(Path(match), skip))
        if not found:
            raise InputError(f"there are no files to read in {name!r}")
        files += list(found)
    return files


def _walk(path: Path, skip: Path | None) -> Iterator[Path]:
    if skip is not None and path.resolve().is_relative_to(skip.resolve()):
        return
    if not path.is_dir():
        yield path
        return
    for child in sorted(path.iterdir()):
        leads_back_up = child.is_symlink() and path.resolve().is_relative_to(child.resolve())
        if not child.name.startswith(".") and not leads_back_up:
            yield from _walk(child, skip)


def check_encoding(encoding: str) -> None:
    try:
        "".encode(encoding)
    except (LookupError, TypeError):
        raise InputError(f"encoding must name a text encoding, got {encoding!r}") from None


def read_text(path: Path, encoding: str, on_bytes: Callable[[int], object]) -> Iterator[str]:
    """Yields a file's text in chunks of bounded size, every line end turned into a line feed.

    Compression and byte-order marks are recognised by content. `on_bytes` hears how far
    each read has advanced in the file.
    """
    line, position = 1, 0
    try:
        with path.open("rb") as raw, _decoded(raw, encoding) as text:
            while chunk := text.read(_CHUNK_CHARACTERS):
                _refuse_non_text(chunk, path, line, text.encoding)
                line += chunk.count("\n")
                if raw.seekable():
                    on_bytes(raw.tell() - position)
                    position = raw.tell()
                yield chunk
    except (OSError, EOFError, UnicodeError, zlib.error, lzma.LZMAError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {str(path)!r}: {reason}") from error


def _decoded(raw: io.BufferedReader, encoding: str) -> io.TextIOWrapper:
    stream = raw
    for magic, decompress in _DECOMPRESSORS.items():
        if re.match(magic, raw.peek(10)):
            stream = decompress(raw)
            break
    head = stream.peek(4)
    encoding = next(
        (e for marks, e in _BYTE_ORDER_MARKS.items() if head.startswith(marks)), encoding
    )
    # Undecodable bytes become lone surrogates, so that the error can give their line.
    return io.TextIOWrapper(stream, encoding, errors="surrogateescape")


def _refuse_non_text(chunk: str, path: Path, first_line: int, encoding: str) -> None:
    if "\0" in chunk:
        raise InputError(
            f"{str(path)!r} holds NUL bytes, so it is not text; leave it out, or "
            "if it is UTF-16 with no byte-order mark, give --encoding utf-16-le"
        )
    try:
        chunk.encode()
    except UnicodeEncodeError as error:
        line = first_line + chunk.count("\n", 0, error.start)
        raise InputError(
            f"line {line} of {str(path)!r} is not valid {encoding}; "
            "name the file's encoding, as in --encoding cp1252"
        ) from None
