"""Scores vectors on files of rated word pairs or analogies, by gensim's rules."""

import bisect
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from statistics import mode
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._corpus.files import decode_file
from .._corpus.options import ReadingOptions
from .._corpus.tables import Kind, Row, Table, are_numbered, as_number, find_name, read_table
from .._io.errors import InputError, warn
from .._io.files import PathLike
from .._io.paths import local_path
from .contents import checked_finite, unit
from .queries import NO_ROW, best_rows, checked_limit

USUAL_RESTRICTION = 300_000
_GUESSES = 5  # gensim looks no further for a word that is not in the question.
# As in ": capitals", but not a rated pair whose first word is a colon.
_SECTION = re.compile(r'"?:(?:[ \t,;]|(?=\w\w))(?![^\s,;]+[\s,;]+[-\d.,]+\s*$)(.*)')
_WORDS = [rf"(?:w|word|term)[ _]?{number}" for number in "123"]
_ANSWER = r"(?:w|word|term)[ _]?4|expected|answer|target|solution"
_RATING = r"similarity|relatedness|score|rating|simlex999|human.*"
_ANY_NAME = rf"[a-d][*']?|(?:w|word|term|col|v)[ _]?\w?|{_ANSWER}"
_NO_RATING = r"[-+]?(?:nan|inf\w*)|n/?a|null|none|#.*|\W*"
_ADVICE = "name two words and a rating, or four words, with --columns (columns)"


class Question(NamedTuple):
    """Two words with a rating, or an analogy: word 1 is to word 2 as word 3 is to word 4."""

    words: Sequence[str]
    rating: float = math.nan
    section: str = ""


def read_questions(path: PathLike, options: ReadingOptions) -> list[Question]:
    """Reads a test set, and warns of the lines that it leaves out."""
    name = str(local_path(path, "a test set"))
    texts = ["".join(chunks) for _, chunks in decode_file(name, options.encoding, options.errors)]
    if len(texts) != 1:
        raise InputError(f"{name!r} must hold one file, and has {len(texts)}; unpack it")

    lines = texts[0].split("\n")
    starts = [number for number, line in enumerate(lines, 1) if _SECTION.match(line)]
    sections = ["", *(lines[number - 1].strip(' \t,;":') for number in starts)]
    is_header = partial(_is_header, min(starts, default=math.inf))
    table = read_table(name, iter(texts), options, Kind(is_header, _only_questions, "questions"))
    columns = table.columns or (_find_columns(table, bool(starts)) if table.sample else [])
    if len(columns) not in (3, 4):
        raise InputError(
            f"{name!r} holds neither word pairs with a rating, as in 'tiger cat 7.35', nor "
            f"analogies, as in 'man king woman queen': it begins {texts[0].lstrip()!r:.60}; "
            f"if it has them, {_ADVICE}"
        )

    width = max(len(table.header), mode(map(len, table.sample or [[]])))
    section_column = find_name(table.header, "type|section|category|relation")
    questions, odd = [], []
    for line, cells in table.rows:
        fits = len(cells) > max(columns) and (len(cells) <= width or width > len(columns))
        words = [cells[index] for index in columns] if fits else [""]
        if len(words) == 4 and all(words):
            section = sections[bisect.bisect(starts, line)]
            if section_column is not None and section_column < len(cells):
                section = cells[section_column] or section
            questions.append(Question(words, section=section))
        elif all(words) and (rating := as_number(words[2])) is not None and math.isfinite(rating):
            questions.append(Question(words[:2], rating))
        else:
            odd.append(line)

    example = f"line {odd[0]:,} is {lines[odd[0] - 1].strip()!r:.60}" if odd else "it has no rows"
    if len(odd) >= len(questions):
        raise InputError(f"most of {name!r} is neither word pairs nor analogies: {example}")
    if odd:
        warn(f"left out {len(odd):,} lines of {name!r} that are not like the others; {example}")
    return questions


def _only_questions(line: str) -> str:
    """Blanks a title or a comment, and escapes a lone quote."""
    if _SECTION.match(line) or line.lstrip(' "').startswith("#"):
        return ""
    if line.count('"') % 2:
        return re.sub(r'(?<![^\s,;])"([^\s,;]*)', r'"""\1"', line)
    return line


def _is_header(first_section: float, rows: Sequence[Row]) -> bool:
    """Whether the first row names the columns. `first_section` is the line of the first title."""
    line, first = rows[0]
    below = [cells for _, cells in rows[1:]]
    has_names = None not in (find_name(first, name) for name in _WORDS[:2])
    if has_names and line < first_section and as_number(first[-1]) is None:
        return True
    if not below or len(first) != mode(map(len, below)) or first_section < math.inf:
        # A title or a question, unless it has four names and stands alone above the first section.
        return len(first) == 4 and bool(below) and line < first_section < rows[1][0]
    ratings = [first[index] for index in _columns_of_numbers(below) if index > 1]
    if ratings:
        is_named = as_number(ratings[0]) is None and find_name(ratings[:1], _NO_RATING) is None
        return is_named or [*filter(None, first)] == ["0", "1", "2"]  # As pandas writes it.
    return are_numbered(first) or None not in (find_name([cell], _ANY_NAME) for cell in first)


def _find_columns(table: Table, has_sections: bool) -> list[int]:
    """Finds the words and the rating by their names, or else by which columns hold numbers."""
    for names in ((*_WORDS, _ANSWER), (*_WORDS[:2], _RATING)):
        found: list[Any] = [find_name(table.header, name) for name in names]
        if None not in found:
            return found

    width = mode(map(len, table.sample))
    numbers = _columns_of_numbers(table.sample)
    rows = [cells for cells in table.sample if len(cells) == width]
    is_indexed = width > 3 and len(rows) > 2 and are_numbered([cells[0] for cells in rows])
    are_ids = all(map(str.isdecimal, rows[-1])) and not is_indexed
    if width == 4 and (has_sections or not numbers or are_ids):
        return [0, 1, 2, 3]

    # The words come first, or after a column of row numbers.
    first = int(is_indexed or (width > 3 and 0 in numbers and 1 not in numbers))
    rated = [index for index in numbers if index >= first + 2]
    if rated and width > first + 3:
        raise InputError(f"{table.name!r} has {width} columns; {_ADVICE}")
    return [first, first + 1, *rated[:1]]


def _columns_of_numbers(rows: Sequence[list[str]]) -> list[int]:
    """Returns the columns that hold mostly numbers."""
    width = mode(map(len, rows))
    columns = enumerate(zip(*(cells for cells in rows if len(cells) == width), strict=True))
    return [i for i, cells in columns if 2 * [*map(as_number, cells)].count(None) <= len(cells)]


@dataclass(frozen=True)
class Score:
    """The result of evaluating on one test set. `value` is NaN if too few questions are covered."""

    metric: str  # "spearman" or "accuracy".
    value: float
    covered: int  # The questions whose words are all known. Only they count in the value.
    total: int
    pearson: float | None = None
    sections: Mapping[str, "Score"] = field(default_factory=dict, repr=False)

    @property
    def coverage(self) -> float:
        """The fraction of the questions whose words are all in the vocabulary."""
        return self.covered / self.total


class Scorer:
    """Scores one set of vectors on any number of test sets."""

    def __init__(
        self, words: Sequence[str], vectors: Any, restrict_vocab: int | None, case_insensitive: bool
    ) -> None:
        self._words = words[: checked_limit(restrict_vocab, len(words))]
        self._vectors = vectors
        self._fold = str.upper if case_insensitive else str
        self._rows: dict[str, int] = {}
        # For each word, the first row with the same word after case folding.
        firsts = [self._rows.setdefault(self._fold(w), row) for row, w in enumerate(self._words)]
        self._first_alike = np.array([*firsts, NO_ROW])  # The index `NO_ROW` gives `NO_ROW`.

    def score(self, questions: Sequence[Question]) -> Score:
        words, ratings, sections = zip(*questions, strict=True)
        rows = np.array([[self._rows.get(self._fold(w), NO_ROW) for w in own] for own in words])
        is_covered = rows.min(axis=1) > NO_ROW
        rows = rows[is_covered]
        if rows.shape[1] == 2:  # Rated pairs.
            rated = np.array(ratings)[is_covered]
            cosines = np.einsum("ij,ij->i", self._units[rows[:, 0]], self._units[rows[:, 1]])
            spearman = _pearson(_ranks(rated), _ranks(cosines))
            pearson = _pearson(rated, cosines)
            return Score("spearman", spearman, len(rows), len(questions), pearson)

        is_right = np.zeros(len(questions), bool)
        is_right[is_covered] = self._answers(rows[:, :3]) == rows[:, 3]
        members = defaultdict(list)
        for index, section in enumerate(sections):
            members[section].append(index)
        members.pop("", None)
        parts = {name: _accuracy(is_right[own], is_covered[own]) for name, own in members.items()}
        return replace(_accuracy(is_right, is_covered), sections=parts)

    @cached_property
    def _units(self) -> NDArray[np.float32]:
        return unit(checked_finite(self._words, self._vectors[: len(self._words)]))

    def _answers(self, asked: NDArray) -> NDArray:
        """Answers each row a, b, c: the word nearest to b + c - a that is none of them."""
        units = self._units
        a, b, c = asked.T
        skipped = np.array([np.arange(asked.size) // 3, asked.ravel()])
        queries = units[b] + units[c] - units[a]
        guesses, _ = best_rows(queries, units, _GUESSES, skipped, len(units))

        answers = a  # Each is replaced by the next guess, until it is no word of its question.
        for guess in self._first_alike[guesses].T:
            is_in_question = (answers[:, np.newaxis] == asked).any(axis=1)
            answers = np.where(is_in_question, guess, answers)
        return answers


def _accuracy(is_right: NDArray, is_covered: NDArray) -> Score:
    covered = int(is_covered.sum())
    value = int(is_right.sum()) / covered if covered else math.nan
    return Score("accuracy", value, covered, len(is_covered))


def _ranks(values: NDArray) -> NDArray:
    """Returns the rank of each value. Ties share their mean rank."""
    _, group, sizes = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(sizes) - (sizes - 1) / 2)[group]


def _pearson(first: NDArray, second: NDArray) -> float:
    if len(first) < 2 or not np.ptp(first) or not np.ptp(second):
        return math.nan
    return float(np.corrcoef(first, second)[0, 1])
