"""Decodes bytes into text, and reports the line on which that fails."""

import codecs
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator

from .._util.errors import InputError
from .unpacking import naming_errors, unpack

_CHUNK_CHARACTERS = 1 << 19  # Large, as each hand-over between threads waits for the GIL.
# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_BYTE_ORDER_MARKS = {
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
    (codecs.BOM_UTF8,): "utf-8",
}
_CONTROL = re.compile(r"[\x01-\x07\x0e-\x19\x7f]")
_MAX_CONTROL_SHARE = 0.02  # Random bytes have 8%.

# No text holds a lone surrogate, so one can mark the place of bytes that do not decode.
_MARK_ERRORS = "w2v_input.mark"
codecs.register_error(_MARK_ERRORS, lambda error: ("\udcff", error.end))


def check_encoding(name: str, encoding: str) -> str:
    try:
        "a".encode(encoding).decode(encoding, _MARK_ERRORS)
    except (LookupError, TypeError, ValueError):
        raise InputError(f"{name} must name a text encoding, got {encoding!r:.60}") from None
    return encoding


def marked_encoding(head: bytes) -> str | None:
    """Returns the encoding that a byte-order mark declares, or None."""
    return next((e for marks, e in _BYTE_ORDER_MARKS.items() if head.startswith(marks)), None)


def decode(name: str, stream: io.BufferedReader, encoding: str) -> Iterator[str]:
    """Yields text in chunks of bounded size, with a line feed for every line end."""
    head, line, is_first = stream.peek(4), 1, True
    marked = marked_encoding(head)
    if head and not marked and codecs.lookup(encoding).name in ("utf-16", "utf-32"):
        raise InputError(
            f"{name!r} has no byte-order mark, so give --encoding {encoding}-le or -be"
        )
    text = io.TextIOWrapper(stream, marked or encoding, errors=_MARK_ERRORS)
    detector = _Utf8Detector(text.encoding)
    with naming_errors(name):
        while chunk := text.read(_CHUNK_CHARACTERS):
            _refuse_binary(name, chunk, line, is_first)
            if (place := first_surrogate(chunk)) is not None:
                line += chunk.count("\n", 0, place)
                advice = (
                    "its byte-order mark says that it is, so mend or remove that line"
                    if marked
                    else "name the file's encoding, as in --encoding cp1252"
                )
                raise InputError(f"line {line} of {name!r} is not valid {text.encoding}; {advice}")
            line, is_first = line + chunk.count("\n"), False
            detector.update(chunk)
            yield chunk.replace("\ufeff", "")  # Joined files have marks in the middle.
    if detector.is_confirmed:
        raise InputError(
            f"{name!r} is UTF-8, which --encoding {encoding} would garble; leave that option out, "
            "or save all the files in one encoding"
        )


def decode_file(path: str, encoding: str) -> Iterator[tuple[str, Iterator[str]]]:
    """Yields the name and the decoded chunks of each text in a file. Only a zip has several."""
    with naming_errors(path), open(path, "rb") as file:
        for name, stream in unpack(path, file):
            yield name, decode(name, stream, encoding)


def whole_lines(chunks: Iterable[str]) -> Iterator[str]:
    """Regroups chunks of text into lines, each of which ends in a line feed."""
    pending: list[str] = []
    for chunk in chunks:
        *whole, rest = chunk.split("\n")
        for line in whole:
            yield "".join([*pending, line, "\n"])
            pending = []
        pending.append(rest)
    yield "".join([*pending, "\n"])


class _Utf8Detector:
    """Detects UTF-8 read as another encoding, whose own text is hardly ever valid UTF-8."""

    def __init__(self, encoding: str) -> None:
        self._encoding, self._decoder = encoding, codecs.getincrementaldecoder("utf-8")()
        self._is_possible = not codecs.lookup(encoding).name.startswith("utf")
        self.is_confirmed = False

    def update(self, chunk: str) -> None:
        if self._is_possible:
            try:
                as_utf8 = self._decoder.decode(chunk.encode(self._encoding))
                self.is_confirmed |= not as_utf8.isascii()
            except UnicodeError:
                self._is_possible = self.is_confirmed = False


def first_surrogate(text: str) -> int | None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        return error.start
    return None


def _refuse_binary(name: str, chunk: str, first_line: int, is_first: bool) -> None:
    if is_first and chunk.startswith("SQLite format 3\0"):
        raise InputError(f"{name!r} is a database, not text; open a store with SequenceStore")
    if "\0" in chunk:
        line = first_line + chunk.count("\n", 0, chunk.index("\0"))
        raise InputError(
            f"{name!r} is binary, not text: line {line} holds a NUL byte; leave it out, or "
            "if it is UTF-16 with no byte-order mark, give --encoding utf-16-le"
        )
    if is_first and (
        chunk.startswith("%PDF-")
        or len(_CONTROL.findall(chunk)) > 2 + _MAX_CONTROL_SHARE * len(chunk)
    ):
        raise InputError(f"{name!r} is binary, not text; leave it out")


def normalize(text: str) -> str:
    """Returns text in lower case and NFC, as the default tokenizer spells it."""
    return unicodedata.normalize("NFC", text.lower())
