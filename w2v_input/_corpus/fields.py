"""Takes texts out of files and Python values, and checks them.

A file holds prose, a table, JSON Lines, or candidate lists. The last are lines such as
`7 | 12, 905, 33`: an id, and then a list of ids. A lookup table's lines have numbers instead.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from numbers import Integral, Number
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._io.errors import InputError, check_choice, warn
from .files import as_chunks, decode, decode_file, first_surrogate, whole_lines
from .frames import (
    JSON_START,
    as_list,
    find_sources,
    has_any,
    is_parquet,
    read_frame,
    read_json_lines,
)
from .options import ReadingOptions, Summary
from .tables import Kind, Row, Table, as_cell, csv, is_missing, read_table

_SUFFIX = re.compile(
    r"\.(?:(?P<csv>csv|tsv)|(?P<jsonl>jsonl?|ndjson))(?:\.(?:gz|bz2|xz|zst))?$", re.I
)
_JSON = re.compile(JSON_START.pattern + r'|\[\s*"[^"\n]*"\s*,\s*"')
# A header is short names with no space beside the separator. Prose does not begin so.
_NAME = r'(?:"[^"\n]{0,40}"|[\w#][\w .()/%#?-]{0,39}(?<! ))'
_HEADER = re.compile(rf"{_NAME}?(?:[,;]+{_NAME})+[,;]*")
_ROWS_BEYOND_CHANCE = 20
_HALF_AN_EMOJI = re.compile("[\ud800-\udbff]")  # What JavaScript leaves when it shortens a text.

_ID = r"[+-]?[0-9]+"
_NUMBER = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_IDS_ONLY = re.compile(rf"\s*{_ID}\s*\|[0-9\s,+-]*(?:\|\s*)?")
_EMPTY_LIST = re.compile(rf"\s*{_ID}\s*\|[\s,]*")
_DECORATION = str.maketrans("\"'[]", "    ")  # From a spreadsheet, and from printing a list.
_CHUNK_CHARACTERS = 1 << 20
_INT64 = np.iinfo(np.int64)


def read_documents(names: Iterable[str], options: ReadingOptions) -> Iterator[str]:
    """Yields a text for each line or record of some files, even if it is empty."""
    check_choice("format", options.format, ("auto", "text", "csv", "tsv", "jsonl"))
    if options.format == "text" and options.wanted:
        raise InputError("--field has no use with --format text")
    for source in find_sources(names):
        for name, content, _ in source.contents():
            format, texts = _texts_in(name, content, options, Summary(name), keeps_empty=True)
            yield from whole_lines(texts) if format in ("text", "candidates") else texts


def read_text(
    name: str, stream: Any, options: ReadingOptions, summary: Summary
) -> tuple[str, Iterator[str]]:
    """Returns a file's format, and its text in chunks. Each chosen field becomes a line."""
    format, texts = _texts_in(name, stream, options, summary, keeps_empty=False)
    if format == "candidates":
        texts = _pairs(name, texts)
    return format, texts if format == "text" else as_chunks(texts)


def _texts_in(
    name: str, file: Any, options: ReadingOptions, summary: Summary, keeps_empty: bool
) -> tuple[str, Iterator[str]]:
    """Returns a file's format, and its chosen fields, or for "text" and "candidates" its chunks."""
    if is_parquet(file):
        return "parquet", column_texts(read_frame(name, file, options), summary)
    chunks = decode(name, file, options.encoding, options.errors)
    head = next(chunks, "")
    chunks = chain([head], chunks)
    start = head.lstrip()
    format = _recognise(name, start, options) if options.format == "auto" else options.format
    if format in ("text", "candidates"):
        return format, chunks
    if not start and not file.peek():  # A blank file has no columns to look for.
        return format, iter([])
    if not options.wanted:
        kind = "JSON Lines" if format == "jsonl" else "CSV"
        line = start.partition("\n")[0]
        formats = "text" if keeps_empty else "text, baskets or edges"
        raise InputError(
            f"{name!r} looks like {kind} (it begins {line!r:.60}); name the field that holds the "
            f"text with --field, or give --format {formats}"
        )
    if format == "jsonl":
        return format, column_texts(read_json_lines(name, chunks, options), summary)
    of_texts = Kind(_is_numbered_header, rows="texts", keeps_empty=keeps_empty)
    return format, column_texts(read_table(name, chunks, options, of_texts), summary)


def _is_numbered_header(rows: Sequence[Row]) -> bool:
    """Whether the first row is 0, 1, 2 and so on: pandas' header for columns without names."""
    line, cells = rows[0]
    numbers = cells if cells[0] else cells[1:]
    return line == 1 and numbers == list(map(str, range(len(numbers))))


def _recognise(name: str, head: str, options: ReadingOptions) -> str:
    """Returns the format of a file with this name and this beginning."""
    if _JSON.match(head):
        return "jsonl"
    if suffix := _SUFFIX.search(name):
        return str(suffix.lastgroup)
    if options.wanted or options.separator or options.header is not None:
        return "csv"
    lines = filter(str.strip, head.translate(_DECORATION).split("\n"))
    are_ids = list(map(_IDS_ONLY.fullmatch, islice(lines, _ROWS_BEYOND_CHANCE)))
    # Not by the first line alone: a title or a bad line there must be reported, not read as prose.
    if any(are_ids[:2]) or 2 * sum(map(bool, are_ids)) >= len(are_ids) > 0:
        return "candidates"
    return "csv" if _looks_like_csv(head[:50_000].splitlines()) else "text"


def _looks_like_csv(lines: list[str]) -> bool:
    """Whether the rows have one width: two under a header, or more than prose has by chance."""
    if not (lines and re.search(r"[,;]\S", lines[0])):
        return False
    enough = 2 if _HEADER.fullmatch(lines[0]) else _ROWS_BEYOND_CHANCE
    for separator in ",;":
        widths = [len(row) for row in csv.reader(lines, delimiter=separator) if row]
        if len(widths) >= enough and widths[0] > 1 and widths.count(widths[0]) > 0.9 * len(widths):
            return True
    return False


def column_texts(table: Table, summary: Summary) -> Iterator[str]:
    """Yields the texts in the chosen columns."""
    summary.layouts[table.describe()] += 1
    chosen, count, missing = table.columns, 0, 0
    width = max(len(table.header or table.first_row), max(chosen, default=0) + 1)
    for line, cells in table.rows:
        if len(cells) != width and (len(cells) < width or any(map(str.strip, cells[width:]))):
            raise InputError(
                f"{table.place(line)} has {len(cells)} fields instead of {width}; text that holds "
                "the separator or a line end needs quotes; if quotes are mere text, give "
                "--format tsv"
            )
        for index in chosen:
            if table.separator:  # Decoding has checked such a cell.
                yield cells[index]
            else:
                count += 1
                missing += is_missing(cells[index])
                yield checked_text(cells[index], table.place(line))
    summary.left_out["missing texts"] += missing
    if table.layout and 2 * missing > count:  # The other lines may have another key.
        warn(f"{missing:,} of the {count:,} texts of {table.name!r} are missing")


def checked_text(text: object, place: str) -> str:
    """Returns the text as reading it from a file would give it. A missing one is empty."""
    if isinstance(text, bytes):
        text = _decoded(text, place)
    if not isinstance(text, str):
        if is_missing(text):
            return ""
        raise InputError(f"{place} must hold text, and has {text!r:.60}")
    text = _HALF_AN_EMOJI.sub(" ", text)
    if (index := first_surrogate(text)) is not None:
        raise InputError(f"{place} holds {text[index]!r}, which is no character; mend it")
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "")


def _decoded(data: bytes, place: str) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise InputError(f"{place} is not valid utf-8: {data!r:.60}; decode it first") from error


def checked_tokens(sentence: Any, number: int, is_basket: bool) -> list[str]:
    """Returns a sentence's strings or integers as strings. A basket may mix them, with gaps."""
    is_whole = isinstance(sentence, str | bytes | Mapping) or has_any(sentence, "columns")
    if is_whole or not isinstance(sentence, Iterable):
        advice = "; split it first" if isinstance(sentence, str) else ""
        raise InputError(
            f"sentence {number} must be a list of tokens, got {sentence!r:.60}{advice}"
        )
    as_lists = "OSTUf" if is_basket else "OSTU"  # Objects and strings, and floats with gaps.
    if isinstance(sentence, np.ndarray) and sentence.dtype.kind not in as_lists:
        if sentence.dtype.kind not in "iu" or sentence.shape[1:] not in ((), (1,)):
            raise InputError(
                f"an array of tokens must hold one integer id a row, but sentence {number} has "
                f"{sentence.dtype} of shape {sentence.shape}"
            )
        return list(map(str, sentence.ravel().tolist()))
    tokens = sentence if type(sentence) is list else as_list(sentence)
    kinds = set(map(type, tokens))
    if all(issubclass(kind, str) for kind in kinds):
        return tokens
    if kinds == {bytes}:
        if not is_basket and 2 * sum(b" " in token for token in tokens) > len(tokens) + 1:
            raise InputError(
                f"sentence {number} seems to be a batch of texts, as in {tokens[0]!r:.60}; give "
                "the tf.data.Dataset itself, or if these are tokens, decode them"
            )
        return [_decoded(token, f"sentence {number}") for token in tokens]
    if all(issubclass(kind, Integral) and kind is not bool for kind in kinds):
        return list(map(str, tokens))
    if is_basket and all(isinstance(each, str | Number) or is_missing(each) for each in tokens):
        return list(map(as_cell, tokens))
    wrong = min(tokens, key=lambda token: (isinstance(token, str), isinstance(token, Integral)))
    raise InputError(
        f"tokens must be strings, or all be integers, but sentence {number} holds {wrong!r:.60}"
    )


class IdLines(NamedTuple):
    name: str
    numbers: NDArray[np.int64]  # The line numbers, from 1.
    ids: NDArray[np.int64]
    lengths: NDArray[np.int64]
    items: NDArray  # The lists, concatenated.


def read_id_lines(path: str, encoding: str, *, of_ids: bool) -> Iterator[IdLines]:
    """Yields a file's lines in batches. The lists hold int64 if `of_ids`, and else float64."""
    for name, chunks in decode_file(path, encoding, "replace"):
        yield from _parse_id_lines(name, chunks, of_ids)


def _pairs(name: str, chunks: Iterable[str]) -> Iterator[str]:
    """Yields a line for each pair, so that candidates are not neighbours."""
    for lines in _parse_id_lines(name, chunks, of_ids=True):
        targets = lines.ids.repeat(lines.lengths).tolist()
        yield "\n".join(map("{} {}".format, targets, lines.items.tolist()))


def _parse_id_lines(name: str, chunks: Iterable[str], of_ids: bool) -> Iterator[IdLines]:
    item, example = (_ID, "7 | 12, 905, 33") if of_ids else (_NUMBER, "7 | 0.5, -1.25, 3e-4")
    # Commas or spaces, never both: "0,5 0,25" and "1,200 1,300" would be misread.
    items = rf"{item}(?:(?:\s*,\s*{item})+|(?:\s+{item})+)?"
    pattern = re.compile(rf"\s*({_ID})\s*\|\s*({items})[\s,]*")
    pending: list[tuple[int, str, str]] = []
    size = 0
    plain = (chunk.translate(_DECORATION) for chunk in chunks)
    for number, line in enumerate(whole_lines(plain), 1):
        if match := pattern.fullmatch(line):
            pending.append((number, match[1], match[2]))
            size += len(line)
        elif _EMPTY_LIST.fullmatch(line):
            raise InputError(f"line {number} of {name!r} has an empty list: {line.strip()!r:.60}")
        elif line.replace(",", "").strip():
            raise InputError(
                f"line {number} of {name!r} is malformed: {line.strip()!r:.60}; a line is like "
                f"{example!r}, with commas between all of its items or none"
            )
        if size >= _CHUNK_CHARACTERS:
            yield _as_arrays(name, pending, of_ids)
            pending, size = [], 0
    if pending:
        yield _as_arrays(name, pending, of_ids)


def _as_arrays(name: str, pending: list[tuple[int, str, str]], of_ids: bool) -> IdLines:
    numbers, ids, lists = zip(*pending, strict=True)
    items = " ".join(lists).replace(",", " ")
    if not (items.isascii() and items.isprintable()):  # Other white space becomes plain spaces.
        items = " ".join(items.split())
    lines = IdLines(
        name,
        np.array(numbers),
        np.fromstring(" ".join(ids), np.int64, sep=" "),
        np.array([each.count(",") + 1 if "," in each else len(each.split()) for each in lists]),
        np.fromstring(items, np.int64 if of_ids else np.float64, sep=" "),
    )
    # NumPy clamps what does not fit.
    if any(np.isin(each, [_INT64.min, _INT64.max]).any() for each in (lines.ids, lines.items)):
        for number, head, listed in pending:
            for each in re.findall(_ID, f"{head} {listed}" if of_ids else head):
                if len(each.lstrip("+-0")) > 20 or not _INT64.min <= int(each) <= _INT64.max:
                    raise InputError(f"line {number} of {name!r} has an id past int64: {each:.30}")
    return lines
