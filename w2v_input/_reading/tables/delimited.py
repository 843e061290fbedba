"""Reads a table from text such as CSV, and finds its titles and its header."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from statistics import mode

from ..._util.errors import InputError, warn
from ..decoding import whole_lines
from ..options import ReadingOptions
from .cells import are_numbered, as_number, find_name
from .splitting import ONE_COLUMN, Kind, detect_quoting, detect_separator, split_rows
from .table import RANGE, SAMPLE_ROWS, Row, Table

_MAX_TITLES = 20
_SEPARATOR_HINT = re.compile(r'sep=([^"\n])\n')  # A first line for Excel.
_BRACKETED = re.compile(r'\[\s*(\n|[\["\'{])|(\[.*\]|\{.*\}),? *(\n|\Z)')


def read_table(name: str, chunks: Iterator[str], options: ReadingOptions, kind: Kind) -> Table:
    head, is_bare = next(chunks, ""), options.format == "tsv"
    names = [each.strip() for each in options.wanted if not RANGE.fullmatch(each)]
    if not (kind.is_prose or kind.is_even) and _BRACKETED.match(head.lstrip()):
        raise InputError(f"{name!r} looks like JSON or printed lists; in Python, give the lists")
    if hint := _SEPARATOR_HINT.match(head):
        head = head[hint.end() - 1 :]
    separator = options.separator or (hint[1] if hint else "\t" * is_bare)
    separator = separator or detect_separator(name, head, names, kind)
    quoting = detect_quoting(head, separator, kind) if kind.is_prose else {}
    quoting = {"quoting": csv.QUOTE_NONE} if is_bare else quoting
    lines = whole_lines(chain([head], chunks))
    rows = split_rows(
        name, lines, kind, delimiter=separator, strict=bool(options.wanted), **quoting
    )

    first = list(islice(rows, SAMPLE_ROWS))
    titles, has_header = _find_top(first, names, options.header, kind) if first else (0, False)
    rows = chain(first[titles:], rows)
    line, header = next(rows) if has_header else (0, [])
    if has_header is None:
        rows = _doubting_the_first(name, rows)
    elif header and not kind.is_prose and as_number(header[-1]) is None:
        rows = (row for row in rows if row[1] != first[titles][1])  # Joined files repeat it.
        below = [cells for _, cells in first[titles + 1 :]]
        if {*map(len, below)} == {len(header) + 1} and are_numbered([each[0] for each in below]):
            header = ["", *header]  # R leaves out the cell above its row numbers.
    layout = f"separator {separator!r}, " * (separator != ONE_COLUMN)
    layout += (
        f"header on line {line}" if line else "no header" + f", {titles} titles" * (titles > 0)
    )
    return Table(name, header, rows, options.wanted, layout)


def _find_top(
    rows: Sequence[Row], names: list[str], header: bool | None, kind: Kind
) -> tuple[int, bool | None]:
    """Returns the count of title rows, and whether a header follows. None is "perhaps"."""
    top, widths = [cells for _, cells in rows[:_MAX_TITLES]], [len(cells) for _, cells in rows]
    filled = [sum(map(bool, cells)) for cells in top]  # A title has not as many as the header.
    for index, cells in enumerate(top * (header is not False)):
        if names:
            if all(find_name(cells, re.escape(name)) is not None for name in names):
                return index, True
        elif filled[index] not in filled[:index] and kind.is_header(rows[index:]):
            return index, True
    fits = [width == mode(widths) if kind.is_even else width > 1 for width in widths[: len(top)]]
    titles = fits.index(True) if any(fits) else 0
    if header is not None or names or kind.is_prose:
        return titles, bool(names) if header is None else header
    return titles, _is_header(top[titles], [cells for _, cells in rows[titles + 1 :]], kind)


def _is_header(first: list[str], below: list[list[str]], kind: Kind) -> bool | None:
    """Detects a header by its form: names that never recur, and are numbered or above numbers."""
    below = [cells for cells in below if cells != first and len(cells) > 1]
    if first[:2] == ["", "0"] and are_numbered(first[1:]):  # pandas' index has no name.
        return True
    if not (cells := {*chain(*below)} - {""}) or not cells.isdisjoint(first):
        return False
    if len(first) >= max(map(len, below)) and (are_numbered(first) or are_numbered(first[1:])):
        # "person1, person2" heads a list of names, but may be a row among "person3" and "person4".
        return not all(re.fullmatch(rf"{re.escape(first[1][:-1])}\d+", x) for x in cells) or None
    if any(as_number(cell) is not None for cell in first):
        return False
    columns = list(zip(*below, strict=False))[: 1 if kind.is_ragged else len(first)]
    return (len(below) > 1 and any(None not in map(as_number, each) for each in columns)) or None


def _doubting_the_first(name: str, rows: Iterator[Row]) -> Iterator[Row]:
    """Yields the rows, and warns if no name of the first one comes again."""
    line, first = row = next(rows)
    yield row
    for row in rows:
        yield row
        if row[1] != first and not {*filter(None, first)}.isdisjoint(row[1]):
            return (yield from rows)
    warn(
        f"line {line} of {name!r} is read as data, though it may be a header: {first!r:.80}; "
        "say which with --header or --no-header (header=True or False)"
    )
