"""The file formats of the original word2vec, and GloVe's.

Both of word2vec's begin with the line `V D`. Each word then has a space and D floats, as bytes or
as text. GloVe's is the text format without that line.
"""

import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._corpus.files import check_encoding, encoding_of, first_surrogate
from .._io.arrays import copy_rows, release, row_slices
from .._io.errors import InputError, check_choice, check_integer, warn
from .._io.process import in_lists
from .contents import Contents

_BINARY_HEADER = re.compile(rb"(\d{1,12}) (\d{1,12}) ?\r?\n")
_TEXT_HEADER = re.compile(r"(\d{1,12})[ \t]+(\d{1,12})")
_ENDS_IN_NUMBER = re.compile(rb"[ \t][-+.,]?\d[-+.,\deE]*[ \t\r]*$")
_NOT_BLANK = re.compile(rb"\S")
_MORE_OF_WORD = re.compile(rb"[^\0-\x1f]{0,80} ")
_BLANKS = " \t\r\n"  # Other white space can be a word.
_FIELD = re.compile(r"[^ \t]+")
_WHOLE = re.compile(r"[-+]?[0-9]+")
_CUT = "is cut short or damaged"
_LINES_TO_JUDGE = 20
_CHUNK_VALUES = 1 << 18


@dataclass(frozen=True)
class LoadOptions:
    """The options of `Vectors.load`."""

    limit: int | None
    encoding: str
    unicode_errors: str

    def __post_init__(self) -> None:
        if self.limit is not None:
            check_integer("limit", self.limit)
        check_encoding("encoding", self.encoding)
        check_choice("unicode_errors", self.unicode_errors, ("strict", "replace", "ignore"))

    def decoded(self, name: str, spellings: Iterable[bytes]) -> list[str]:
        words: list[str] = []
        try:
            words.extend(each.decode(self.encoding, self.unicode_errors) for each in spellings)
        except UnicodeError as error:
            raise self.undecodable(f"word {len(words) + 1:,} of {name!r}") from error
        return words

    def undecodable(self, place: str) -> InputError:
        return InputError(
            f"{place} is not valid {self.encoding}; name the encoding, as in --encoding cp1252, "
            "or if words are cut in mid-character, give --unicode-errors replace"
        )


class _Line(NamedTuple):
    number: int
    text: str
    is_ended: bool


class RowsInFile:
    """A binary file's vectors, read when indexed. The words between them rule out a plain array."""

    ndim, dtype = 2, np.dtype(np.float32)

    def __init__(self, data: NDArray[np.uint8], offsets: NDArray[np.int64], width: int) -> None:
        self._data, self._offsets = data, offsets
        self.shape = len(offsets), width
        starts = max(0, len(data) - 4 * width + 1)
        self._from_each_byte: NDArray = np.ndarray((starts, width), "<f4", data, strides=(1, 4))

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, rows: Any) -> NDArray[np.float32]:
        if isinstance(rows, tuple):
            raise InputError("mapped vectors give whole rows; index those, or use np.asarray first")
        found = np.array(self._from_each_byte[self._offsets[rows]], np.float32)
        release(self._data)
        return found

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        whole = np.empty(self.shape, dtype or self.dtype)
        copy_rows(self, whole)
        return whole

    def __reduce__(self) -> tuple:
        """Pickles as an array. The view from each byte would take `4 * width` times the file."""
        return np.asarray, (np.asarray(self),)

    def only(self, rows: Sequence[int]) -> "RowsInFile":
        return RowsInFile(self._data, self._offsets[rows], self.shape[1])


def write_binary(file: IO[bytes], contents: Contents) -> None:
    file.write(b"%d %d\n" % contents.vectors.shape)
    for words, vectors in contents.pieces():
        for word, vector in zip(words, vectors.astype("<f4", copy=False), strict=True):
            file.write(b"%s %s\n" % (word.encode(), vector.tobytes()))


def is_binary(head: bytes) -> bool:
    """Tells word2vec's binary format from its text, in which the lines end in a number."""
    header = _BINARY_HEADER.match(head)
    if not header:
        return False
    lines = [line for line in head[header.end() :].split(b"\n") if line.strip()][:_LINES_TO_JUDGE]
    # The head may end anywhere in a line, and a long line may be all that it holds.
    written = sum(bool(_ENDS_IN_NUMBER.search(line.rstrip(b" -+"))) for line in lines)
    return 2 * written <= len(lines)


def read_binary(name: str, file: IO[bytes], options: LoadOptions) -> Contents:
    """Leaves the vectors memory-mapped, so `file` must be a real file."""
    data: NDArray = np.memmap(file, np.uint8, "r")
    text: Any = data.base
    header: Any = _BINARY_HEADER.match(text)
    promised, width = int(header[1]), int(header[2])
    count = min(promised, options.limit or promised)
    misfit = InputError(
        f"{name!r} is cut short or damaged: its first line promises {promised:,} words of "
        f"{width:,} dimensions, and the rest is not that in word2vec's binary or text format"
    )
    if not width or (1 + 4 * width) * count > len(data):
        raise misfit

    words = []
    offsets = np.empty(count, np.int64)
    position, size = header.end(), 4 * width
    has_line_ends = text[-1:] == b"\n"
    for rows in row_slices(np.broadcast_to(0, (count, width))):  # To release the pages read.
        for row in range(rows.start, rows.stop):
            space = text.find(b" ", position)
            if space < 0:
                raise misfit
            if not (has_line_ends and text[space + 1 + size : space + 2 + size] == b"\n"):
                space = _end_of_word(text, space, width)
            words.append(text[position:space].lstrip(b"\n"))
            offsets[row] = space + 1
            position = space + 1 + size
        release(data)
    if position > len(data) or (count == promised and _NOT_BLANK.search(text, position)):
        raise misfit
    # Decoded last, or a damaged file would be reported as having the wrong encoding.
    return Contents(options.decoded(name, words), RowsInFile(data, offsets, width))


def _end_of_word(text: Any, space: int, width: int) -> int:
    """Returns the space before the vector. gensim writes a word's own spaces as they are."""

    def holds_vector(after: int) -> bool:  # Misaligned floats are huge or tiny.
        values = text[after + 1 : after + 1 + 4 * width]
        if len(values) < 4 * width:
            return False
        sizes = np.abs(np.frombuffer(values, "<f4"))
        return bool(np.all((sizes == 0) | ((sizes > 1e-15) & (sizes < 1e6))))

    more = _MORE_OF_WORD.match(text, space + 1)
    if not more:
        return space
    spaces = (at for at in range(space, more.end()) if text[at] == ord(" "))
    return next(filter(holds_vector, spaces), space)


def format_rows(vectors: NDArray, separator: str) -> Iterator[str]:
    """Formats each vector as text, with the nine digits that restore a float32 exactly."""
    template = separator.join(["%.9g"] * vectors.shape[1])
    return (template % tuple(row) for row in vectors.tolist())


def write_text(file: IO[bytes], contents: Contents) -> None:
    file.write(b"%d %d\n" % contents.vectors.shape)
    for words, vectors in contents.pieces():
        for word, row in zip(words, format_rows(vectors, " "), strict=True):
            file.write(f"{word} {row}\n".encode())


def read_text(name: str, stream: io.BufferedReader, options: LoadOptions) -> Contents:
    lines = _lines(name, stream, options)
    first = next(lines, None)
    if first is None:
        raise InputError(f"{name!r} is empty")
    if header := _TEXT_HEADER.fullmatch(first.text):
        promised, width = int(header[1]), int(header[2])
    else:
        start = [first, *itertools.islice(lines, 1)]
        promised, width = None, _glove_width(name, first.text, start[-1].text)
        lines = itertools.chain(start, lines)

    lines = itertools.islice(lines, options.limit)
    words: list[str] = []
    data = bytearray()  # It grows in place, where joining chunks would take twice the memory.
    last = first
    for chunk in in_lists(lines, 1 + _CHUNK_VALUES // (1 + width)):
        names, numbers = zip(*(_split(name, line, width) for line in chunk), strict=True)
        words += names
        last = chunk[-1]
        data += _parsed(name, chunk, numbers).data

    if promised is not None and len(words) != min(promised, options.limit or promised):
        raise InputError(
            f"{name!r} is {'cut short' if len(words) < promised else 'damaged'}: its first line "
            f"promises {promised:,} words, and it has {len(words):,}"
        )
    if not last.is_ended:
        warn(f"{name!r} has no line end after its last number, so it may be cut short")
    return Contents(words, np.frombuffer(data, np.float32).reshape(len(words), width))


def _lines(name: str, stream: io.BufferedReader, options: LoadOptions) -> Iterator[_Line]:
    encoding = encoding_of(stream.peek(), options.encoding)
    errors = "surrogateescape" if options.unicode_errors == "strict" else options.unicode_errors
    try:
        for number, line in enumerate(io.TextIOWrapper(stream, encoding, errors, newline="\n"), 1):
            text = line.removeprefix("\ufeff" * (number == 1)).rstrip(_BLANKS)
            is_ended = line.endswith("\n")
            if not text.isascii() and first_surrogate(text) is not None:
                if not is_ended:
                    raise UnicodeError
                raise options.undecodable(f"line {number:,} of {name!r}")
            if text:
                yield _Line(number, text, is_ended)
    except UnicodeError as error:
        raise InputError(f"{name!r} is cut short, or is not a vector file in {encoding}") from error


def _glove_width(name: str, line: str, next_line: str) -> int:
    """Finds the vector size, even if the first word has spaces."""
    word, *values = _FIELD.findall(line)
    extra = len(values) + 1 - len(_FIELD.findall(next_line))
    if 0 < extra < len(values) and _are_word_parts(values, extra):
        values = values[extra:]
    has_no_word = "." in word and _is_number(word)
    if has_no_word or not values or not all(map(_is_number, values)):
        raise InputError(
            f"{name!r} is not a vector file: it begins {line!r:.60}, where word2vec's formats "
            "have two sizes, and GloVe's has a word and its numbers"
        )
    return len(values)


def _split(name: str, line: _Line, width: int) -> tuple[str, str]:
    """Splits a line into its word and the text of its `width` numbers."""
    word, _, numbers = line.text.partition(" ")
    if numbers.count(" ") == width - 1 and "\t" not in numbers and "  " not in line.text:
        return word, numbers

    fields = list(_FIELD.finditer(line.text))
    extra = len(fields) - 1 - width
    if not width or extra < 0 or not _are_word_parts([each[0] for each in fields[1:]], extra):
        fault = "is damaged, or has a word with a space and a number" if extra > 0 else _CUT
        raise InputError(
            f"{name!r} {fault}: line {line.number:,} has {len(fields) - 1:,} values after "
            f"its word, instead of {width:,}"
        )
    return line.text[: fields[extra].end()], " ".join(each[0] for each in fields[extra + 1 :])


def _are_word_parts(fields: list[str], extra: int) -> bool:
    """Whether the first `extra` fields are the rest of a word, as gensim and GloVe write one.

    A number among them suggests a row that is too long. The exception is a whole number, as in
    "area 51", before values that are not whole.
    """
    numbers = [each for each in fields[:extra] if _is_number(each)]
    are_whole = all(map(_WHOLE.fullmatch, numbers))
    return not numbers or (are_whole and not any(map(_WHOLE.fullmatch, fields[extra:])))


def _parsed(name: str, chunk: Sequence[_Line], rows: Sequence[str]) -> NDArray[np.float32]:
    """Parses many lines at once, or names the one at fault."""
    values = _parse_if_finite(rows)
    if values is not None:
        return values
    at = next(i for i, row in enumerate(rows) if _parse_if_finite([row]) is None)
    value = next(each for each in rows[at].split(" ") if _parse_if_finite([each]) is None)
    raise InputError(f"{name!r} {_CUT}: line {chunk[at].number:,} has {value!r:.30} for a number")


def _parse_if_finite(rows: Iterable[str]) -> NDArray[np.float32] | None:
    try:
        values = np.loadtxt(rows, np.float32, comments=None, delimiter=" ", ndmin=2)
    except ValueError:
        return None
    return values if np.isfinite(values).all() else None


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
