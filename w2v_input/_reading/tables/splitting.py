"""Splits text such as CSV into rows of cells, and detects how it is written."""

import io
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec, module_from_spec
from operator import methodcaller
from typing import Any, Literal, NamedTuple

from ..._util.errors import InputError, warn
from .cells import as_ids, find_name
from .table import Row

MAX_TITLES = 20
SPACES = " "  # As a separator: any amount of white space.
ONE_COLUMN = "\x1f"  # A separator that no text has.
_SEPARATORS = "\t;,|"  # The later ones are also punctuation, so an earlier one wins a tie.
_SPACED_LINES_FOR_EACH = 3  # Beyond that, the other separator may be a mere part of some names.
_SAY_WHICH = "say which with --separator (separator)"


def _own_csv() -> Any:
    """Returns a copy of the C module behind `csv`, whose limit on a cell is ours alone."""
    spec: Any = find_spec("_csv")
    spec.loader.exec_module(module := module_from_spec(spec))
    module.field_size_limit(2**31 - 1)  # The default would refuse a cell that holds a book.
    return module


csv = _own_csv()


class Kind(NamedTuple):
    """What the rows of one kind of table are like."""

    is_header: Callable[[Sequence[Row]], bool] = lambda rows: False  # Asked of the first of them.
    clean: Callable[[str], str] = str  # Takes comments out of a line.
    # "texts" are kept as written. "lists" have any length, "records" have columns, and
    # "questions" all have one length.
    rows: Literal["texts", "lists", "records", "questions"] = "lists"
    keeps_empty: bool = False  # Whether a row of empty cells counts. A blank line never does.


def split_rows(
    name: str, lines: Iterable[str], separator: str, kind: Kind, **dialect: Any
) -> Iterator[Row]:
    """Yields the rows that are not empty. Only in a strict dialect may a cell span lines."""
    lines, are_texts = map(kind.clean, lines), kind.rows == "texts"
    if separator == SPACES:
        lines = (" ".join(line.split()) for line in lines)
    elif len(separator) > 1:
        lines, separator = map(methodcaller("replace", separator, ONE_COLUMN), lines), ONE_COLUMN
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True, **dialect), 1
    try:
        for cells in reader:
            if reader.line_num > line and not dialect["strict"]:
                raise csv.Error("a cell may span lines only with --columns (columns)")
            if reader.line_num > line and not are_texts and "\t" in "".join(cells):
                raise csv.Error("one cell holds several rows")
            is_filled = any(map(str.strip, cells)) if are_texts else (cells := as_ids(cells))
            if is_filled or (cells and kind.keeps_empty):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        advice = "; if quotes are mere text, give --format tsv" * are_texts * (separator == "\t")
        raise InputError(
            f"the quotes in {name!r} do not pair up, from line {line} on: {error}{advice}"
        ) from error


def detect_separator(name: str, head: str, names: list[str], kind: Kind) -> str:
    """Returns the separator that most lines hold, among those that set a column's name apart."""
    top = head.lstrip("\n").split("\n", MAX_TITLES)[:MAX_TITLES]
    named = [rf'"?{re.escape(each)}"?' for each in names]
    rows = ((each, line.split(each)) for each in _SEPARATORS for line in top if each in line)
    apart = [each for each, cells in rows if find_name(cells, *named) is not None]
    if not apart and find_name(top, *named) is not None:
        return ONE_COLUMN
    bare = re.sub(r'"[^"]*"' if kind.rows == "texts" else r'"[^"\n]*"', "_", head)
    lines = [kind.clean(line).strip() for line in bare.split("\n")]
    needed = 2 if kind.rows == "questions" else 1
    uses = {each: sum(line.count(each) >= needed for line in lines) for each in _SEPARATORS}
    if apart:
        return max(apart, key=uses.__getitem__)
    best, rival, *_ = sorted(uses, key=uses.__getitem__, reverse=True)
    if kind.rows == "texts" and best not in bare.lstrip("\n").partition("\n")[0]:
        return ONE_COLUMN
    # Spaces come last, since names have them.
    if _SPACED_LINES_FOR_EACH * uses[best] <= sum(" " in x and best not in x for x in lines):
        if uses[best] and kind.rows != "questions":
            raise InputError(f"{name!r} could be separated by spaces or by {best!r}; {_SAY_WHICH}")
        return SPACES
    is_doubtful = kind.rows == "lists" or (kind.rows == "texts" and best != "\t")
    if is_doubtful and uses[rival] == uses[best]:
        warn(f"{name!r} is split at {best!r}, but could be at {rival!r}; {_SAY_WHICH}")
    return best


def detect_quoting(head: str, separator: str, kind: Kind) -> dict[str, Any]:
    """Returns how cells are quoted: as usual, as Spark does it, or, between tabs, not at all."""
    ways: list[dict[str, Any]] = [{}, {"escapechar": "\\"}]
    if separator in ("\t", ONE_COLUMN):
        ways.append({"quoting": csv.QUOTE_NONE})
    for way in ways:
        lines = io.StringIO(head + "\n\n")
        with suppress(InputError):
            deque(split_rows("", lines, separator, kind, strict=True, **way), maxlen=0)
            return way
        if not lines.read(1) and len(head) > 100_000:  # The head ends inside a cell.
            return way
    return {}
