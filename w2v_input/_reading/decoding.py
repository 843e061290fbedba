"""Decodes bytes into text, and regroups text as lines or chunks."""

import codecs
import io
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import groupby

from .._util.errors import InputError, check_choice
from .unpacking import naming_errors, unpack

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
