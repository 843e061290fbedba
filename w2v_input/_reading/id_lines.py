"""Reads lines such as `7 | 12, 905, 33`: an id, and after it a list of ids or of numbers."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._util.errors import InputError
from .decoding import decode_file, whole_lines

_ID = r"[+-]?[0-9]+"
_NUMBER = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_CHUNK_CHARACTERS = 1 << 20
_INT64 = np.iinfo(np.int64)


def _line_pattern(item: str) -> re.Pattern[str]:
    # Commas or spaces, never both: "0,5 0,25" and "1,200 1,300" would be misread.
    items = rf"{item}(?:(?:\s*,\s*{item})+|(?:\s+{item})+)?"
    return re.compile(rf"\s*({_ID})\s*\|\s*({items})[\s,]*")


_ID_LINE, _NUMBER_LINE = _line_pattern(_ID), _line_pattern(_NUMBER)
_IDS_ONLY = re.compile(rf"\s*{_ID}\s*\|[0-9\s,+-]*")
_EMPTY_LIST = re.compile(rf"\s*{_ID}\s*\|[\s,]*")
_DECORATION = str.maketrans("\"'[]", "    ")  # From a spreadsheet, and from printing a list.


class IdLines(NamedTuple):
    name: str
    numbers: NDArray[np.int64]  # The line numbers, from 1.
    ids: NDArray[np.int64]
    lengths: NDArray[np.int64]
    items: NDArray  # The lists, concatenated.


def looks_like_candidates(head: str) -> bool:
    """Whether either of the first two lines is an id list. The parser reports a bad first one."""
    lines = filter(str.strip, head.translate(_DECORATION).split("\n"))
    return any(map(_IDS_ONLY.fullmatch, islice(lines, 2)))


def read_id_lines(path: str, encoding: str, *, of_ids: bool) -> Iterator[IdLines]:
    for name, chunks in decode_file(path, encoding, "replace"):
        yield from parse_id_lines(name, chunks, of_ids=of_ids)


def parse_id_lines(name: str, chunks: Iterable[str], *, of_ids: bool) -> Iterator[IdLines]:
    """Yields the parsed lines in chunks. The lists hold int64 if `of_ids`, and else float64."""
    parse = (_ID_LINE if of_ids else _NUMBER_LINE).fullmatch
    pending: list[tuple[int, str, str]] = []
    size = 0
    plain = (chunk.translate(_DECORATION) for chunk in chunks)
    for number, line in enumerate(whole_lines(plain), 1):
        if match := parse(line):
            pending.append((number, match[1], match[2]))
            size += len(line)
        elif line.replace(",", "").strip():
            raise InputError(f"line {number} of {name!r} {_fault(line, of_ids)}")
        if size >= _CHUNK_CHARACTERS:
            yield _as_arrays(name, pending, of_ids)
            pending, size = [], 0
    if pending:
        yield _as_arrays(name, pending, of_ids)


def _fault(line: str, of_ids: bool) -> str:
    if _EMPTY_LIST.fullmatch(line):
        return f"has an empty list: {line.strip()!r:.60}"
    example = "7 | 12, 905, 33" if of_ids else "7 | 0.5, -1.25, 3e-4"
    return (
        f"is malformed: {line.strip()!r:.60}; a line is like {example!r}, with commas between "
        "all of its items or none"
    )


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
            for each in re.findall(_ID, f"{head} {listed * of_ids}"):
                if len(each.lstrip("+-0")) > 20 or not _INT64.min <= int(each) <= _INT64.max:
                    raise InputError(f"line {number} of {name!r} has an id past int64: {each:.30}")
    return lines
