"""Finds a corpus's files.

Opens compressed files and zip archives, which are recognised by their content.

Decodes bytes into text, and regroups text as lines or chunks.

Memory-maps and writes `.npy` files that do not fit in memory.
"""

import codecs
import glob
import io
import json
import math
import os
import re
import sys
import unicodedata
import zipfile
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from xopen import xopen

from .._io.errors import MAX_PATH, InputError, check_choice
from .._io.files import PathLike
from .._io.folders import is_output, own_entries
from .._io.process import retry_on_parser_race

STANDARD_INPUT = Path("-")
_SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".jsonl", ".gz", ".bz2", ".xz", ".zip", ".parquet")
_NOT_TEXT = {"__MACOSX", "Thumbs.db", "desktop.ini"}  # Hidden on the systems that write them.


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _NOT_TEXT


def is_file_name(value: object) -> bool:
    """Whether a value ends like a text file's name, or names or matches something that exists."""
    name = os.path.expanduser(value) if isinstance(value, str | os.PathLike) else ""
    return name.lower().endswith(_SUFFIXES) or os.path.exists(name) or bool(_matches(name))


def find_files(
    names: Iterable[PathLike], output: Path | None = None, advice: str = ""
) -> list[Path]:
    """Expands files, folders and globs, in a fixed order.

    Folders are read to any depth. Left out are hidden entries, the folder `output`, and whatever
    else this package has written. `advice` ends the error for a name that matches nothing.
    """
    output = output and output.resolve()

    @cache
    def ours_in(folder: Path) -> set[str]:
        entries = os.listdir(folder)
        is_in_output = output and folder.resolve().is_relative_to(output)
        return {*entries} if is_in_output else own_entries(entries)

    files = []
    for name in map(os.path.expanduser, names):
        if name == "-":
            files.append(STANDARD_INPUT)
            continue
        if os.path.isdir(name) and is_output(os.listdir(name)):
            raise InputError(f"{name!r} holds output of w2v_input, whole or not; give the text")
        if os.path.exists(name):
            # "./-" is a file, and Path would drop its dot.
            matches = [Path(name).absolute() if Path(name) == STANDARD_INPUT else Path(name)]
        elif matches := _matches(name):
            matches = [match for match in matches if match.name not in ours_in(match.parent)]
        else:
            advice = "; a URL must be downloaded first" if re.match(r"\w+://", name) else advice
            raise InputError(f"no such file or folder: {name!r:.200}{advice}")
        # A recursive glob matches both a folder and the files in it.
        found = dict.fromkeys(file for match in matches for file in _walk(match, ours_in))
        if not found:
            raise InputError(f"there are no files to read in {name!r}")
        files += list(found)
    return files


def file_name(file: Path) -> str:
    return "standard input" if file == STANDARD_INPUT else str(file)


def _matches(pattern: str) -> list[Path]:
    if "\0" in pattern or len(pattern) > MAX_PATH:  # A text, on which `glob` would fail.
        return []
    return list(map(Path, sorted(glob.glob(pattern, recursive=True))))


def _walk(path: Path, ours_in: Callable[[Path], set[str]]) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for child in sorted(path.iterdir()):
        leads_back_up = child.is_symlink() and path.resolve().is_relative_to(child.resolve())
        if not (is_hidden(child.name) or child.name in ours_in(path) or leads_back_up):
            yield from _walk(child, ours_in)


@contextmanager
def naming_errors(name: str) -> Iterator[None]:
    """Turns errors in reading or decompressing into an `InputError` that names the file."""
    try:
        yield
    except (InputError, MemoryError, Warning):
        raise
    except Exception as error:
        reason = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise InputError(f"cannot read {name!r}: {reason or 'it is cut short'}") from error


class _Stream(io.BufferedReader):
    """A buffer whose `peek` waits until it is full. A pipe's own shows only what has arrived."""

    name = None  # Or xopen would trust a suffix over the content.

    def close(self) -> None:
        """Leaves the underlying stream open for its owner: it may be standard input."""

    def _dealloc_warn(self, file: object) -> None:
        """Does nothing, or a discarded text wrapper would report the stream as unclosed."""


def open_file(file: Path) -> AbstractContextManager[Any]:
    with naming_errors(file_name(file)):
        return nullcontext(sys.stdin.buffer) if file == STANDARD_INPUT else file.open("rb")


def unpack(name: str, file: Any) -> Generator[tuple[str, io.BufferedReader], None, None]:
    """Yields the name and decompressed stream of each file inside. Only a zip has several."""
    stream = _Stream(file)
    # With threads, xopen runs programs such as xz, and may miss their errors.
    with naming_errors(name), xopen(stream, "rb", threads=0) as opened:
        plain: Any = opened
        if plain is not stream:
            with suppress(AttributeError):  # bz2 and lzma take a damaged stream for the end.
                plain._buffer.raw._trailing_error = ()
            yield from unpack(name, plain)
        elif stream.peek().startswith((b"PK\3\4", b"PK\5\6")):
            if not stream.seekable():
                raise OSError("a zip file cannot come from a pipe, or be compressed again")
            archive = zipfile.ZipFile(stream)
            for parts in sorted(each.split("/") for each in archive.namelist()):  # As in a folder.
                if parts[-1] and not any(is_hidden(part) for part in parts if part != "."):
                    yield from unpack("/".join([name, *parts]), archive.open("/".join(parts)))
        elif stream.peek().startswith((b"ustar\0", b"ustar  \0"), 257):
            raise OSError("it is a tar archive; unpack it, and give the folder")
        else:
            yield name, stream


def is_packed(path: str) -> bool:
    """Whether a file is compressed or a zip, so that its bytes cannot be read in place."""
    with open(path, "rb") as file, closing(unpack(path, file)) as streams:
        return next((stream.raw is not file for _, stream in streams), True)


_CHUNK_BYTES = 1 << 19  # Large, as each hand-over between threads waits for the GIL.
_CHUNK_CHARACTERS = 1 << 16
_MANY_MARKS = re.compile(r"[^\w\s\0-\x7f]{64,}")  # To `re`, no combining mark is a letter.


def check_encoding(name: str, encoding: str) -> str:
    try:
        "a".encode(encoding).decode(encoding, "replace")
    except (LookupError, TypeError, ValueError):
        raise InputError(f"{name} must name a text encoding, got {encoding!r:.60}") from None
    return encoding


def check_errors(name: str, errors: str) -> str:
    return check_choice(name, errors, ("strict", "replace", "ignore", "backslashreplace"))


def encoding_of(head: bytes, encoding: str) -> str:
    """Returns the encoding of a file that begins so. A byte-order mark overrides `encoding`."""
    found = json.detect_encoding(head[:4])
    is_marked = found in ("utf-8-sig", "utf-16", "utf-32")
    return found.removesuffix("-sig") if is_marked or encoding == "utf-8" else encoding


def decode(name: str, stream: io.BufferedReader, encoding: str, errors: str) -> Iterator[str]:
    """Yields text in chunks of bounded size, with a line feed for every line end."""
    if stream.peek().startswith(b"SQLite format 3\0"):
        raise InputError(f"{name!r} is a database; open a store with SequenceStore")
    encoding, line = encoding_of(stream.peek(), encoding), 1
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(errors), True)
    with naming_errors(name):
        try:
            while data := stream.read(_CHUNK_BYTES):
                chunk = decoder.decode(data, final=not stream.peek())
                line += chunk.count("\n")
                yield chunk.replace("\ufeff", "")  # Joined files have marks in the middle.
        except UnicodeDecodeError as error:
            line += error.object.count(b"\n", 0, error.start)
            raise InputError(
                f"line {line} of {name!r} is not valid {encoding}; for a few stray bytes, give "
                "--errors ignore (errors='ignore'); for a whole file in another encoding, name "
                "that, as in --encoding cp1252; leave out a file that is not text"
            ) from error


def decode_file(path: str, encoding: str, errors: str) -> Iterator[tuple[str, Iterator[str]]]:
    """Yields the name and the decoded chunks of each text in a file."""
    with naming_errors(path), open(path, "rb") as file:
        for name, stream in unpack(path, file):
            yield name, decode(name, stream, encoding, errors)


def whole_lines(chunks: Iterable[str]) -> Iterator[str]:
    """Regroups chunks of text into lines, each of which ends in a line feed."""
    pending: list[str] = []
    for chunk in chunks:
        whole, end, rest = chunk.rpartition("\n")
        if end:
            yield from io.StringIO("".join([*pending, whole, end]))
            pending = []
        pending.append(rest)
    yield "".join([*pending, "\n"])


def as_chunks(texts: Iterable[str]) -> Iterator[str]:
    """Joins texts, a line each, and cuts them into chunks of bounded size."""
    batch = io.StringIO()
    for text in texts:
        batch.write(text + "\n")
        if batch.tell() >= _CHUNK_CHARACTERS:
            batch.seek(0)
            while chunk := batch.read(_CHUNK_CHARACTERS):
                yield chunk
            batch = io.StringIO()
    yield batch.getvalue()


def normalize(text: str) -> str:
    """Returns text in lower case and NFC, as the default tokenizer spells it."""
    text = composed(text.lower())
    if "\u0307" in text:  # Python lowers the Turkish İ to an i with a second dot.
        text = composed(re.sub("(?<=i)\u0307+", "", text))
    return text


def composed(text: str) -> str:
    """Returns text in NFC. Long runs of marks are sorted first: Python takes quadratic time."""
    if unicodedata.is_normalized("NFC", text):
        return text
    return unicodedata.normalize("NFC", _MANY_MARKS.sub(_in_canonical_order, text))


def _in_canonical_order(marks: re.Match[str]) -> str:
    parts = "".join(unicodedata.normalize("NFD", mark) for mark in marks[0])
    runs = groupby(parts, lambda part: unicodedata.combining(part) > 0)
    return "".join(part for _, run in runs for part in sorted(run, key=unicodedata.combining))


def first_surrogate(text: str) -> int | None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        return error.start
    return None


def has_capitals(words: Iterable[str]) -> bool:
    """Whether a vocabulary keeps them. Markers such as "<UNK>" and "[PAD]" do not count."""
    return any(word != word.lower() and word[0].isalnum() for word in words)


_MAX_EMPTY_SIZE = 1 << 28


def map_npy(path: str) -> np.memmap:
    with naming_errors(path), open(path, "rb") as file:
        head = file.read(len(np.lib.format.MAGIC_PREFIX))
    if head != np.lib.format.MAGIC_PREFIX:
        advice = "; unzip it" if head.startswith(b"PK") else ""
        raise InputError(f"{path!r} is not a .npy file{advice}")
    try:
        return retry_on_parser_race(lambda: _map(path))
    except Exception as error:  # A damaged header raises whatever Python's parser does.
        cause = "it is cut short" if "greater than file size" in str(error) else error
        raise InputError(f"cannot read {path!r}: {cause}") from error


def _map(path: str) -> np.memmap:
    npy = np.lib.format
    with open(path, "rb") as file:
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
    # NumPy can crash on a negative size. And the file's size does not bound empty rows.
    is_empty = not dtype.itemsize * math.prod(shape)
    if any(size < 0 or (is_empty and size > _MAX_EMPTY_SIZE) for size in shape):
        raise ValueError(f"its header is damaged, and gives the shape {shape}")
    with np.errstate(over="raise"):
        return npy.open_memmap(path, "r")


class NpyWriter:
    """Writes a `.npy` file slice by slice. NumPy pads the header, so the row count can grow."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.rows = file, 0

    def write(self, array: NDArray) -> None:
        is_first, self.rows = self._file.tell() == 0, self.rows + len(array)
        self._header = {
            "descr": np.lib.format.dtype_to_descr(array.dtype),
            "fortran_order": False,
            "shape": (self.rows, *array.shape[1:]),
        }
        if is_first:
            np.lib.format.write_array_header_1_0(self._file, self._header)
        self._file.write(np.ascontiguousarray(array).data)

    def finish(self) -> None:
        self._file.seek(0)
        np.lib.format.write_array_header_1_0(self._file, self._header)
        self._file.flush()
