"""Splits text such as CSV into rows of cells, and detects how it is written."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from ..._util.errors import InputError, warn
from .cells import as_ids
from .table import SAMPLE_ROWS, Row

SPACES = " "  # As a separator: any amount of white space.
ONE_COLUMN = "\x1f"  # A separator that no text has.
_SEPARATORS = "\t;,|"  # The later ones are also punctuation, so an earlier one wins a tie.
_SPACED_LINES_FOR_EACH = 3  # Beyond that, the other separator may be a mere part of some names.
_SAY_WHICH = "say which with --separator (separator)"


class Kind(NamedTuple):
    """What the rows of one kind of table are like."""

    is_header: Callable[[Sequence[Row]], bool] = lambda rows: False  # Asked of the first of them.
    clean: Callable[[str], str] = str  # Takes comments out of a line.
    is_prose: bool = False  # Cells are texts, and else ids.
    is_ragged: bool = False  # Rows are lists, of any length.
    is_even: bool = False  # Rows have one width, of at least three.


def split_rows(name: str, lines: Iterable[str], kind: Kind, **dialect: Any) -> Iterator[Row]:
    """Yields the rows that are not empty. Only in a strict dialect may a cell span lines."""
    csv.field_size_limit(2**31 - 1)  # The default would refuse a cell that holds a book.
    lines = map(kind.clean, lines)
    if dialect["delimiter"] == SPACES:
        lines = (" ".join(line.split()) for line in lines)
    reader, line = csv.reader(lines, skipinitialspace=True, **dialect), 1
    try:
        for cells in reader:
            if reader.line_num > line and not dialect["strict"]:
                raise csv.Error("a cell may span lines only with --columns (columns)")
            if any(map(str.strip, cells)) if kind.is_prose else (cells := as_ids(cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        advice = "; if quotes are mere text there, give --format tsv" * kind.is_prose
        raise InputError(
            f"the quotes in {name!r} do not pair up, from line {line} on: {error}{advice}"
        ) from error


def detect_separator(name: str, head: str, names: list[str], kind: Kind) -> str:
    """Returns the separator beside a column's name, or else the one that most lines hold."""
    beside = rf'([{_SEPARATORS}]|^)[ "]*{re.escape("".join(names[:1]))}[ "]*([{_SEPARATORS}]|$)'
    if names and (found := re.search(beside, head, re.IGNORECASE | re.MULTILINE)):
        return found[1] or found[2] or ONE_COLUMN
    bare = re.sub(r'"[^"]*"' if kind.is_prose else r'"[^"\n]*"', "_", head)
    lines = [*filter(None, (kind.clean(line).strip() for line in bare.split("\n")))]
    uses = {each: sum(x.count(each) > kind.is_even for x in lines) for each in _SEPARATORS}
    best, rival, *_ = sorted(uses, key=uses.__getitem__, reverse=True)
    if kind.is_prose and best not in bare.lstrip("\n").partition("\n")[0]:
        return ONE_COLUMN
    # Spaces come last, since names have them.
    if _SPACED_LINES_FOR_EACH * uses[best] <= sum(" " in x and best not in x for x in lines):
        if uses[best] and not kind.is_even:
            raise InputError(f"{name!r} could be separated by spaces or by {best!r}; {_SAY_WHICH}")
        return SPACES
    if uses[rival] == uses[best] and (kind.is_ragged or (kind.is_prose and best != "\t")):
        warn(f"{name!r} is split at {best!r}, but could be at {rival!r}; {_SAY_WHICH}")
    return best


def detect_quoting(head: str, separator: str, kind: Kind) -> dict[str, Any]:
    """Returns how texts are quoted: as usual, as Spark does it, or, between tabs, not at all."""
    ways: list[dict[str, Any]] = [{}, {"escapechar": "\\"}, {"quoting": csv.QUOTE_NONE}]
    for way in ways[: 2 + (separator in ("\t", ONE_COLUMN))]:
        lines = io.StringIO(head + "\n\n")
        with suppress(InputError):
            rows = split_rows("", lines, kind, delimiter=separator, strict=True, **way)
            _ = list(islice(rows, SAMPLE_ROWS))
            return way
        if not lines.read(1) and len(head) > 100_000:  # The head ends inside a cell.
            return way
    return {}
