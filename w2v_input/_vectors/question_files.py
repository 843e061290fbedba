"""Reads test sets of rated word pairs or of analogies."""

import bisect
import math
import re
from collections.abc import Sequence
from functools import partial
from statistics import mode
from typing import Any, NamedTuple

from .._reading.decoding import decode_file
from .._reading.options import ReadingOptions
from .._reading.tables.cells import are_numbered, as_number, find_name
from .._reading.tables.delimited import read_table
from .._reading.tables.splitting import Kind
from .._reading.tables.table import Row, Table
from .._util.errors import InputError, warn
from .._util.storage.files import PathLike
from .._util.storage.paths import local_path

# As in ": capitals", but not a rated pair whose first word is a colon.
_SECTION = re.compile(r'"?:(?:[ \t,;]|(?=\w\w))(?![^\s,;]+[\s,;]+[-\d.,]+\s*$)(.*)')
_WORDS = [rf"(?:w|word|term)[ _]?{number}" for number in "123"]
_ANSWER = r"(?:w|word|term)[ _]?4|expected|answer|target|solution"
_RATING = r"similarity|relatedness|score|rating|human.*"
_ANY_NAME = rf"[a-d][*']?|(?:w|word|term|col|v)[ _]?\w?|{_ANSWER}"
_NO_RATING = r"[-+]?(?:nan|inf\w*)|n/?a|null|none|#.*|\W*"
_ADVICE = "name two words and a rating, or four words, with --columns (columns)"


class Pair(NamedTuple):
    words: Sequence[str]
    rating: float


class Analogy(NamedTuple):
    words: Sequence[str]  # The first is to the second as the third is to the fourth.
    section: str


Questions = list[Pair] | list[Analogy]


def read_questions(path: PathLike, options: ReadingOptions) -> Questions:
    name = str(local_path(path, "a test set"))
    texts = ["".join(chunks) for _, chunks in decode_file(name, options.encoding, options.errors)]
    if len(texts) != 1:
        raise InputError(f"{name!r} must hold one file, and has {len(texts)}; unpack it")
    lines = texts[0].split("\n")
    starts = [number for number, line in enumerate(lines, 1) if _SECTION.match(line)]
    sections = ["", *(lines[number - 1].strip(' \t,;":') for number in starts)]
    kind = Kind(
        partial(_names_columns, min(starts, default=math.inf)), _only_questions, "questions"
    )
    table = read_table(name, iter(texts), options, kind)
    columns = table.columns or (_find_columns(table, bool(starts)) if table.sample else [])
    if len(columns) not in (3, 4):
        raise InputError(
            f"{name!r} holds neither word pairs with a rating, as in 'tiger cat 7.35', nor "
            f"analogies, as in 'man king woman queen': it begins {texts[0].lstrip()!r:.60}; "
            f"if it has them, {_ADVICE}"
        )
    width = max(len(table.header), mode(map(len, table.sample or [[]])))
    named = find_name(table.header, "type|section|category|relation")
    questions, odd = list[Any](), []
    for line, cells in table.rows:
        fits = len(cells) > max(columns) and (len(cells) <= width or width > len(columns))
        words = [cells[index] for index in columns] if fits else [""]
        if len(words) == 4 and all(words):
            own = "" if named is None else "".join(cells[named : named + 1])
            questions.append(Analogy(words, own or sections[bisect.bisect(starts, line)]))
        elif all(words) and (rating := as_number(words[2])) is not None and math.isfinite(rating):
            questions.append(Pair(words[:2], rating))
        else:
            odd.append(line)
    example = f"line {odd[0]:,} is {lines[odd[0] - 1].strip()!r:.60}" if odd else "it has no rows"
    if len(odd) >= len(questions):
        raise InputError(f"most of {name!r} is neither word pairs nor analogies: {example}")
    if odd:
        warn(f"left out {len(odd):,} lines of {name!r} that are not like the others; {example}")
    return questions


def _only_questions(line: str) -> str:
    if _SECTION.match(line) or line.lstrip(' "').startswith("#"):
        return ""
    return re.sub(r'(?<![^\s,;])"([^\s,;]*)', r'"""\1"', line) if line.count('"') % 2 else line


def _names_columns(first_section: float, rows: Sequence[Row]) -> bool:
    (line, first), below = rows[0], [cells for _, cells in rows[1:]]
    has_names = None not in (find_name(first, name) for name in _WORDS[:2])
    if has_names and line < first_section and as_number(first[-1]) is None:
        return True
    if not below or len(first) != mode(map(len, below)) or first_section < math.inf:
        return len(first) == 4 and bool(below) and line < first_section < rows[1][0]
    if ratings := [first[index] for index in _columns_of_numbers(below) if index > 1]:
        is_named = as_number(ratings[0]) is None and find_name(ratings[:1], _NO_RATING) is None
        return is_named or [*filter(None, first)] == ["0", "1", "2"]  # As pandas writes it.
    return are_numbered(first) or None not in (find_name([cell], _ANY_NAME) for cell in first)


def _find_columns(table: Table, has_sections: bool) -> list[int]:
    """Finds the words and the rating by their names, or else by which columns hold numbers."""
    width, numbers = mode(map(len, table.sample)), _columns_of_numbers(table.sample)
    for names in ((*_WORDS, _ANSWER), (*_WORDS[:2], _RATING)):
        found = [index for name in names if (index := find_name(table.header, name)) is not None]
        if len(found) == len(names):
            return found
    rows = [cells for cells in table.sample if len(cells) == width]
    is_indexed = width > 3 and len(rows) > 2 and are_numbered([cells[0] for cells in rows])
    are_ids = all(map(str.isdecimal, rows[-1])) and not is_indexed
    if width == 4 and (has_sections or not numbers or are_ids):
        return [0, 1, 2, 3]
    first = int(is_indexed or (width > 3 and 0 in numbers and 1 not in numbers))
    rated = [index for index in numbers if index >= first + 2]
    if rated and width > first + 3:
        warn(
            f"{table.name!r} has {width} columns; {first + 1} and {first + 2} are taken for the "
            f"words, and {rated[0] + 1} for the rating; to choose, {_ADVICE}"
        )
    return [first, first + 1, *rated[:1]]


def _columns_of_numbers(rows: Sequence[list[str]]) -> list[int]:
    width = mode(map(len, rows))
    columns = enumerate(zip(*(cells for cells in rows if len(cells) == width), strict=True))
    return [i for i, cells in columns if 2 * [*map(as_number, cells)].count(None) <= len(cells)]
