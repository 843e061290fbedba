"""From a file's name to its content: finding, unpacking, decoding and normalizing.

Compressed files and zip archives are recognised by their content. Text travels
in chunks of bounded size, since a line may have any length. `.npy` files are
mapped, and written in slices.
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
_OF_SPARK = re.compile(r"_(SUCCESS|temporary|(common_|spark_)?metadata|(committed|started)_\w+)")
_TABLE_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi"}
_DOCUMENT = re.compile(r"\.(docx|xlsx|pptx|od[tsp]|epub|pdf|rtf)$", re.I)
_CHUNK_BYTES = 1_000_000  # Large, as each hand-over between threads waits for the GIL.
_CHUNK_CHARACTERS = 1 << 16
_MANY_MARKS = re.compile(r"[^\w\s\0-\x7f]{64,}")  # In `re`, \w has no combining marks.
_MAX_EMPTY_SIZE = 1 << 28  # The longest axis of an array that has no bytes.


def is_file_name(value: object) -> bool:
    """Whether a value ends like a text file's name, or names or matches something that exists."""
    name = os.path.expanduser(value) if isinstance(value, str | os.PathLike) else ""
    return name.lower().endswith(_SUFFIXES) or os.path.exists(name) or bool(_matches(name))


def find_files(
    names: Iterable[PathLike], output: PathLike | None = None, advice: str = ""
) -> list[Path]:
    """Expands files, folders and globs, in a fixed order.

    Folders are read to any depth. Left out are hidden entries, Spark's markers, the folder
    `output`, and whatever else this package has written. `advice` ends the error for no match.
    """

    @cache
    def ours_in(folder: Path) -> set[str]:
        """Returns the entries that this package has written."""
        entries = os.listdir(folder)
        if log := next((name for name in entries if name in _TABLE_LOGS), None):
            raise InputError(
                f"{str(folder)!r} is a {_TABLE_LOGS[log]} table, whose files also hold deleted "
                "rows; read it with its own library, and give the frame"
            )
        is_in_output = output and folder.resolve().is_relative_to(Path(output).resolve())
        return {*entries} if is_in_output else own_entries(entries)

    files = []
    for given in names:
        if not isinstance(given, str | os.PathLike):
            raise InputError(f"the corpus has a {type(given).__name__} among paths{advice}")
        name = os.path.expanduser(given)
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
        files += found
    return files


def file_name(file: Path) -> str:
    return "standard input" if file == STANDARD_INPUT else str(file)


def _matches(pattern: str) -> list[Path]:
    if "\0" in pattern or len(pattern) > MAX_PATH:  # A text, on which `glob` would fail.
        return []
    paths = map(Path, sorted(glob.glob(pattern, recursive=True)))
    named = {*Path(pattern).parts}
    return [path for path in paths if not any(map(_OF_SPARK.fullmatch, {*path.parts} - named))]


def _walk(path: Path, ours_in: Callable[[Path], set[str]]) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for child in sorted(path.iterdir()):
        leads_back_up = child.is_symlink() and path.resolve().is_relative_to(child.resolve())
        if not (_is_hidden(child.name) or child.name in ours_in(path) or leads_back_up):
            yield from _walk(child, ours_in)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _NOT_TEXT or bool(_OF_SPARK.fullmatch(name))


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


class _Borrowed(io.RawIOBase):
    """A file that stays open when this is closed, as standard input must.

    It has no name, since xopen would trust a suffix over the content.
    """

    def __init__(self, file: Any) -> None:
        self.file = file
        for method in ("readable", "readinto", "seekable", "seek", "tell"):
            setattr(self, method, getattr(file, method))


def open_file(file: Path) -> AbstractContextManager[Any]:
    with naming_errors(file_name(file)):
        return nullcontext(sys.stdin.buffer) if file == STANDARD_INPUT else file.open("rb")


def unpack(name: str, file: Any) -> Generator[tuple[str, io.BufferedReader], None, None]:
    """Yields the name and decompressed stream of each file inside. Only a zip has several."""
    # This buffer's `peek` waits until it is full. A pipe's own shows only what has arrived.
    stream = io.BufferedReader(_Borrowed(file))
    # With threads, xopen runs programs such as xz, and may miss their errors.
    with naming_errors(name), xopen(stream, "rb", threads=0) as opened:
        plain: Any = opened
        if suffix := _DOCUMENT.search(name):
            raise OSError(f"a {suffix[0]} file is no plain text; save it as text or CSV")
        if plain is not stream:
            # bz2 and lzma take a damaged later stream for the end of the file.
            # Only this private attribute makes them raise.
            with suppress(AttributeError):
                plain._buffer.raw._trailing_error = ()
            yield from unpack(name, plain)
        elif stream.peek().startswith((b"PK\3\4", b"PK\5\6")):
            if not stream.seekable():
                raise OSError("a zip file cannot come from a pipe, or be compressed again")
            archive = zipfile.ZipFile(stream)
            if {"[Content_Types].xml", "mimetype"} & {*archive.namelist()}:
                raise OSError("it is an office document or a book; save it as text or CSV")
            for parts in sorted(each.split("/") for each in archive.namelist()):  # As in a folder.
                if parts[-1] and not any(_is_hidden(part) for part in parts if part != "."):
                    yield from unpack("/".join([name, *parts]), archive.open("/".join(parts)))
        elif stream.peek().startswith((b"ustar\0", b"ustar  \0"), 257):
            raise OSError("it is a tar archive; unpack it, and give the folder")
        else:
            yield name, stream


def is_packed(path: str) -> bool:
    """Whether a file is compressed or a zip, so that its bytes cannot be read in place."""
    with open(path, "rb") as file, closing(unpack(path, file)) as streams:
        raws: Iterator[Any] = (stream.raw for _, stream in streams)
        return next((raw.file is not file for raw in raws), True)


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
    encoding = encoding_of(stream.peek(), encoding)
    line = 1
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(errors), True)
    with naming_errors(name):
        try:
            while data := stream.read(_CHUNK_BYTES):
                chunk = decoder.decode(data, final=not stream.peek())
                line += chunk.count("\n")
                yield chunk.replace("\ufeff", "")  # Concatenated files have several such marks.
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
    if last := "".join(pending):
        yield last + "\n"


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
    """Returns the first position that UTF-8 cannot encode, if any."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        return error.start
    return None


def has_capitals(words: Iterable[str]) -> bool:
    """Whether any word has a capital. Markers such as "<UNK>" and "[PAD]" do not count."""
    return any(word != word.lower() and word[0].isalnum() for word in words)


def map_npy(path: str) -> np.memmap:
    try:
        return retry_on_parser_race(lambda: _map(path))
    except Exception as error:  # A damaged header raises whatever Python's parser does.
        raise InputError(f"cannot read {path!r}: {getattr(error, 'strerror', error)}") from error


def _map(path: str) -> np.memmap:
    """Checks the header against the file, and then maps it."""
    npy = np.lib.format
    with open(path, "rb") as file:
        if not file.peek().startswith(npy.MAGIC_PREFIX):
            advice = "; unzip it" if file.peek().startswith(b"PK") else ""
            raise ValueError(f"it is not a .npy file{advice}")
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
        held = os.fstat(file.fileno()).st_size - file.tell()
    # NumPy can crash on a negative size. And the file's size does not bound empty rows.
    needed = dtype.itemsize * math.prod(shape)
    if any(size < 0 or (not needed and size > _MAX_EMPTY_SIZE) for size in shape):
        raise ValueError(f"its header is damaged, and gives the shape {shape}")
    if held < needed and not dtype.hasobject:  # Those are pickled, and NumPy says so.
        raise ValueError("it is cut short")
    with np.errstate(over="raise"):
        return npy.open_memmap(path, "r")


class NpyWriter:
    """Writes a `.npy` file slice by slice. NumPy pads the header, so the row count can grow."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.rows = file, 0

    def write(self, array: NDArray) -> None:
        self.rows += len(array)
        self._header = {
            "descr": np.lib.format.dtype_to_descr(array.dtype),
            "fortran_order": False,
            "shape": (self.rows, *array.shape[1:]),
        }
        if self._file.tell() == 0:
            np.lib.format.write_array_header_1_0(self._file, self._header)
        self._file.write(np.ascontiguousarray(array).data)

    def finish(self) -> None:
        self._file.seek(0)
        np.lib.format.write_array_header_1_0(self._file, self._header)
        self._file.flush()
