"""Reads test sets of rated word pairs or of analogies, and detects their separator."""

import itertools
import math
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .._reading.cells import SEPARATORS, SPACES, as_number, split_cells
from .._reading.decoding import decode_file, whole_lines
from .._util.errors import InputError, warn
from .._util.storage.files import PathLike

_SECTION = re.compile(r'"?:(?:[ \t,;]+"?|(?=\w\w))(.*?)[\s,;"]*')
_NO_RATING = re.compile(r"[-+]?(nan|inf\w*)|n/?a|null|none|#.*|\W*", re.IGNORECASE)
_COLUMN_NAME = re.compile(
    r"[a-d][*']?|(w|word|term|col|v)[ _]?\w?|\d|expected|answer|target|solution", re.IGNORECASE
)


class Pair(NamedTuple):
    words: Sequence[str]
    rating: float


class Analogy(NamedTuple):
    words: Sequence[str]  # The first is to the second as the third is to the fourth.
    section: str


Questions = list[Pair] | list[Analogy]


class _Row(NamedTuple):
    line: int
    cells: list[str]
    section: str


class _Attempt(NamedTuple):
    """The result of parsing a file with one candidate separator."""

    items: Questions
    left_out: list[int]  # The numbers of the invalid lines. Titles and the header do not count.
    warning: str = ""


def read_questions(path: PathLike, encoding: str) -> Questions:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"a test set must be a file's path, got {path!r:.60}")
    name = str(Path(path).expanduser())
    texts = ["".join(chunks) for _, chunks in decode_file(name, encoding)]
    if len(texts) != 1:
        raise InputError(f"{name!r} must hold one file, and has {len(texts)}; unpack it")
    lines = list(whole_lines(texts))
    attempts = [_attempt(lines, separator) for separator in SEPARATORS + SPACES]
    # Allow one fewer than the most: a wrong separator may take the header for a question.
    enough = max(1, max(len(each.items) for each in attempts) - 1)
    best = next((each for each in attempts if len(each.items) >= enough), attempts[0])
    invalid = best.left_out
    if len(best.items) <= len(invalid) or not best.items:
        raise InputError(
            f"{name!r} holds neither word pairs, as in 'tiger cat 7.35', nor analogies, as in "
            f"'man king woman queen'; it begins {texts[0].lstrip()!r:.60}"
        )
    if invalid:
        warn(
            f"left out {len(invalid):,} of the lines of {name!r}, which are not like the others; "
            f"line {invalid[0]:,} is {lines[invalid[0] - 1].strip()!r:.60}"
        )
    if best.warning:
        warn(f"{name!r} {best.warning}")
    return best.items


def _attempt(lines: Sequence[str], separator: str) -> _Attempt:
    rows, section = [], ""
    for number, line in enumerate(lines, 1):
        if (cells := split_cells(line, separator)) is None:  # A quotation mark can be a word.
            cells = [cell.strip() for cell in line.strip().split(separator)]
        is_rated = len(cells) == 3 and as_number(cells[2]) is not None
        if (heading := _SECTION.fullmatch(line)) and not is_rated:
            section = heading[1]
        elif cells and not cells[0].startswith("#"):
            rows.append(_Row(number, cells, section))
    [(width, _)] = Counter(len(row.cells) for row in rows).most_common(1) or [(0, 0)]
    columns = list(zip(*(row.cells for row in rows if len(row.cells) == width), strict=True))
    numeric = [i for i, column in enumerate(columns) if _is_mostly_numbers(column)]
    are_ids = len(numeric) == width and all(columns[i][-1].isdecimal() for i in numeric)
    is_indexed = width > 3 and _counts_up(columns[0])
    if width == 4 and (section or not numeric or (are_ids and not is_indexed)):
        return _analogies(rows)
    first = int(is_indexed or (width > 3 and 0 in numeric and 1 not in numeric))
    if not (rated := [i for i in numeric if i >= first + 2]):
        return _Attempt([], [])
    warning = (
        f"has {width} columns; {first + 1} and {first + 2} are taken for the words, and "
        f"{rated[0] + 1} for the rating"
    )
    return _pairs(rows, width, first, rated[0])._replace(warning=warning * (width > first + 3))


def _pairs(rows: Sequence[_Row], width: int, first: int, rated: int) -> _Attempt:
    def fits(cells: list[str]) -> bool:
        return len(cells) == width or (width > 3 and len(cells) > rated)

    body = list(itertools.dropwhile(lambda row: not fits(row.cells), rows))  # Below any titles.
    top = body[0].cells
    is_named = as_number(top[rated]) is None and not _NO_RATING.fullmatch(top[rated])
    has_header = is_named or [*filter(None, top)] == ["0", "1", "2"]  # As pandas writes it.
    pairs, left_out = [], []
    for line, cells, _ in body[has_header:]:
        words, rating = cells[first : first + 2], as_number(cells[rated]) if fits(cells) else None
        if rating is not None and math.isfinite(rating) and all(words):
            pairs.append(Pair(words, rating))
        else:
            left_out.append(line)
    return _Attempt(pairs, left_out)


def _analogies(rows: Sequence[_Row]) -> _Attempt:
    def fits(row: _Row) -> bool:
        return len(row.cells) == 4 and all(row.cells)

    body = list(itertools.dropwhile(lambda row: not (fits(row) or row.section), rows))
    if body and not body[0].section:
        is_above_sections = len(body) > 1 and body[1].section
        if is_above_sections or all(map(_COLUMN_NAME.fullmatch, body[0].cells)):
            del body[0]
    analogies = [Analogy(row.cells, row.section) for row in body if fits(row)]
    return _Attempt(analogies, [row.line for row in body if not fits(row)])


def _counts_up(column: Sequence[str]) -> bool:
    """Whether a column holds row numbers, from 0 or 1, perhaps under a header."""
    numbers = list(column[not column[0].isdecimal() :])
    ranges = ([str(i) for i in range(start, start + len(numbers))] for start in (0, 1))
    return len(numbers) > 2 and numbers in ranges


def _is_mostly_numbers(column: Sequence[str]) -> bool:
    return 2 * sum(as_number(cell) is not None for cell in column) >= len(column)
