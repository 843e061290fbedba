"""The options that say how a corpus is read, and the summary of what was read.

`--help` imports this module, so it must not need Numba.
"""

import copy
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from math import inf
from numbers import Integral
from typing import Annotated, Any

from .._io.errors import MAX_IDS, InputError, check_bool, check_choice, check_number
from .._io.files import PathLike
from .._io.options import Options, within
from .files import check_encoding, check_errors

Corpus = PathLike | Iterable[Any]
Tokenizer = str | Callable[[str], Iterable[str]]

USUAL_THRESHOLD = 0.4
USUAL_WALKS = 40
MAX_WALK_LENGTH = 1 << 18
_TEXT_FORMATS = ("auto", "text", "csv", "tsv", "jsonl", "candidates", "documents")
_GRAPH_FORMATS = ("edges", "adjacency")
_LOG_FORMATS = ("events", "histories")
_FORMATS = (*_TEXT_FORMATS, "baskets", *_LOG_FORMATS, *_GRAPH_FORMATS)
_TIME_FORMAT = r"%s|[^%\0]*(%[aAbBdfHIjmMpSyYzZ%][^%\0]*)+"


class FileNames(list[str]):
    """A corpus from the command line, whose strings are never texts."""


def in_order(values: Any) -> Any:
    """Sorts a set, whose own order would give other vectors in each process."""
    is_set = isinstance(values, set | frozenset)
    return sorted(values, key=lambda each: str(in_order(each))) if is_set else values


def check_tokenizer(name: str, value: Any) -> Tokenizer:
    return value if callable(value) else check_choice(name, value, ("words", "whitespace"))


def _check_field(name: str, value: object) -> object:
    if not isinstance(value, str | int):
        raise InputError(f"{name} must be one name or number, got {value!r:.60}")
    return value


def _check_columns(name: str, value: Any) -> list[str]:
    columns = [value] if isinstance(value, str) or not isinstance(value, Iterable) else [*value]
    is_unordered = isinstance(value, set | frozenset) and len(columns) > 1
    if is_unordered or not columns or not all(isinstance(x, str | Integral) for x in columns):
        raise InputError(f"{name} must be a list of names or of numbers, got {value!r:.60}")
    return list(map(str, columns))


def _check_time(name: str, value: Any) -> object:
    if isinstance(value, list | tuple) and len(value) in (1, 2):  # A date's and a clock's.
        return [_check_field(name, each) for each in value]
    return _check_field(name, value)


def _check_time_format(name: str, value: object) -> object:
    if not (isinstance(value, str) and re.fullmatch(_TIME_FORMAT, value)):
        raise InputError(f"{name} must be such as '%d.%m.%Y %H:%M', got {value!r:.60}")
    return value


def _check_separator(name: str, value: object) -> object:
    if not isinstance(value, str) or not value or {*value} & {*'"\n\r'}:
        raise InputError(f"{name} must be such as ';' or '::', with no quote, got {value!r:.60}")
    return value


def _check_phrases(name: str, value: object) -> bool:
    if isinstance(value, Iterable | os.PathLike):
        raise InputError(f"{name} must be True or False; give your own as add_phrases")
    return check_bool(name, value)


@dataclass(kw_only=True)
class ReadingOptions(Options):
    """Reading the corpus"""

    format: Annotated[str, partial(check_choice, choices=_FORMATS)] = "auto"
    """What the corpus holds. "auto" tells "text", "csv", "tsv", "jsonl" and "candidates" files
    apart. "baskets" are sets of items. "events" have a row for each event, and "histories" a row
    of items for each user, oldest first. A graph is "edges", or "adjacency" for a node and its
    neighbours in each row. In Python, "documents" are texts."""
    field: Annotated[str | int | None, _check_field] = None
    """The column, or the JSON Lines key, that holds the text."""
    tokenizer: Annotated[Tokenizer, check_tokenizer] = "words"
    """How to cut text into tokens. "words" takes lower-cased Unicode words, and "whitespace" keeps
    tokens as written. In Python it may be a function from a line of text to its tokens."""
    encoding: Annotated[str, check_encoding] = "utf-8"
    """The encoding of files that have no byte-order mark."""
    errors: Annotated[str, check_errors] = "strict"
    """What to do with bytes that do not decode, as in Python's open: "strict" stops, and "ignore",
    "replace" and "backslashreplace" go on."""
    separator: Annotated[str | None, _check_separator] = None
    """What stands between the cells of a table. By default a file's first lines decide."""
    header: Annotated[bool | None, check_bool] = None
    """Whether a table's first row names its columns. By default a file's first lines decide."""
    columns: Annotated[Sequence[str | int] | str | None, _check_columns] = None
    """The columns to read, by name or by number from 1: those of the texts, those of a basket's
    items, or an edge's source, target and weight. "2-4" and "2-" are ranges."""
    user: Annotated[str | int | None, _check_field] = None
    """The column of an event's user, or of its order or session."""
    item: Annotated[str | int | None, _check_field] = None
    """The column of an event's item."""
    time: Annotated[Sequence[str | int] | str | int | None, _check_time] = None
    """The column of an event's number or date. With it the model learns what comes next, and
    without it a user's items are a basket. For a date and a clock in two columns, give both: repeat
    the flag, or in Python give a list."""
    weight: Annotated[str | int | None, _check_field] = None
    """The column of an event's quantity or rating. Rows with 0 or less, such as returns, are left
    out. In a basket, a heavier item counts for more."""
    dayfirst: Annotated[bool | None, check_bool] = None
    """Whether a date such as 03/04/2024 has the day first. By default the other dates decide."""
    time_format: Annotated[str | None, _check_time_format] = None
    """The form of dates that are not recognised, in the codes of strptime, such as %Y%m%d. %s
    says that the times are numbers."""
    gap: Annotated[float | None, within(0, inf, check_number)] = None
    """A longer pause between a user's events starts a new session. It is in seconds for dates, and
    otherwise in the unit of the times."""
    bipartite: Annotated[bool | None, check_bool] = None
    """Whether a graph has two sides, such as users and items. A node's name then starts with that
    of its column, as in "user:7". By default only for a matrix that is not square."""
    directed: bool = False
    """Follow a graph's edges from source to target only."""
    walks: Annotated[int | None, within(1, MAX_IDS)] = None
    """The random walks from each node. By default {USUAL_WALKS}, and fewer in a large graph."""
    walk_length: Annotated[int, within(2, MAX_WALK_LENGTH)] = 40
    """The nodes in a random walk."""
    p: Annotated[float, within(1e-6, 1e6, check_number)] = 1.0
    """node2vec's return parameter: a step back to the last node is 1 / p times as likely."""
    q: Annotated[float, within(1e-6, 1e6, check_number)] = 1.0
    """node2vec's in-out parameter: a step to a node that is no neighbour of the last one is 1 / q
    times as likely. Under 1 a walk goes far, and over 1 it stays near."""

    @property
    def is_text(self) -> bool:
        return self.format in _TEXT_FORMATS

    @property
    def is_graph(self) -> bool:
        return self.format in _GRAPH_FORMATS

    @property
    def is_log(self) -> bool:
        return self.format in _LOG_FORMATS

    @property
    def is_ordered(self) -> bool:
        return self.format == "histories" or self.time is not None

    @property
    def event_columns(self) -> dict[str, str]:
        """The column that was named for each role in an event, such as "user"."""
        time, clock = [*self.time, None][:2] if isinstance(self.time, list) else (self.time, None)
        named = {"user": self.user, "item": self.item, "time": time, "clock": clock}
        named["weight"] = self.weight
        return {role: str(column) for role, column in named.items() if column is not None}

    @property
    def wanted(self) -> list[str]:
        """The columns that the options name, whichever the format."""
        if self.format == "events":
            return list(self.event_columns.values())
        if self.field is not None:
            return [str(self.field)]
        return list(map(str, self.columns or []))

    def reading_settings(self) -> dict[str, Any]:
        """Returns what a manifest records of how the tokens were made."""
        if self.is_graph:
            names = "format", "directed", "walks", "walk_length", "p", "q"
            return {name: getattr(self, name) for name in names}
        if self.format == "events":
            return {"format": self.format, "ordered": self.is_ordered, "gap": self.gap}
        if not self.is_text:
            return {"format": self.format}
        return {"tokenizer": "callable" if callable(self.tokenizer) else self.tokenizer}


@dataclass(kw_only=True)
class PhraseOptions(Options):
    """Joining phrases"""

    phrases: Annotated[bool, _check_phrases] = False
    """Find collocations of two to four words, and make each one word, such as new_york."""
    phrase_threshold: Annotated[float, within(0, 1, check_number)] = USUAL_THRESHOLD
    """The score that a collocation needs, from 0 to 1: its normalized pointwise mutual
    information. A higher one finds fewer."""
    add_phrases: PathLike | Iterable[str | Sequence[str]] | None = None
    """Phrases of your own, which are joined with or without `phrases`: a file with one on each
    line. In Python it may be a list, of texts or of lists of tokens."""


class Summary:
    """Counts of what a corpus held, for the line that `stage` and `train` log."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.layouts = Counter[str]()
        self.has_dates = False  # Whether a log's times are seconds since 1970.
        self.found, self.left_out = Counter[str](), Counter[str]()  # By unit, such as "edges".
        self._before = Counter[str](), Counter[str]()

    def begin_pass(self) -> None:
        """Forgets what an earlier pass over the same corpus has counted."""
        self.found, self.left_out = (each.copy() for each in self._before)

    def carried_over(self) -> "Summary":
        """Returns a summary whose passes begin with these counts."""
        later = copy.copy(self)
        later._before = self.found, self.left_out
        return later

    def omissions(self) -> str:
        return f"left out {_listed(self.left_out) or 'nothing'}"

    def line(self, first_words: list[str]) -> str:
        layouts = f" ({'; '.join(self.layouts):.300})" if self.layouts else ""
        shown = [word if len(word) <= 30 else f"{word[:30]}..." for word in first_words]
        first = ", ".join(map(repr, shown))
        found = _listed(self.found)
        return f"read {self.source}{layouts}: {found}; {self.omissions()}; first {first}"


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
