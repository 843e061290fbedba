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
from .splitting import MAX_TITLES, ONE_COLUMN, Kind, detect_quoting, detect_separator, split_rows
from .table import RANGE, SAMPLE_ROWS, Row, Table

_SEPARATOR_HINT = re.compile(r'sep=([^"\n])\n')  # A first line for Excel.
_BRACKETED = re.compile(r'\[\s*(\n|[\["\'{])|(\[.*\]|\{.*\}),? *(\n|\Z)')


def read_table(name: str, chunks: Iterator[str], options: ReadingOptions, kind: Kind) -> Table:
    head, is_bare = next(chunks, ""), options.format == "tsv"
    names = [each.strip() for each in options.wanted if not RANGE.fullmatch(each)]
    if kind.rows in ("lists", "records") and _BRACKETED.match(head.lstrip()):
        raise InputError(f"{name!r} looks like JSON or printed lists; in Python, give the lists")
    if hint := _SEPARATOR_HINT.match(head):
        head = head[hint.end() - 1 :]
    separator = options.separator or (hint[1] if hint else "\t" * is_bare)
    separator = separator or detect_separator(name, head, names, kind)
    dialect = {"quoting": csv.QUOTE_NONE} if is_bare else {}
    if options.wanted and not is_bare:
        dialect = detect_quoting(head, separator, kind)
    lines = whole_lines(chain([head], chunks))
    rows = split_rows(name, lines, separator, kind, strict=bool(options.wanted), **dialect)

    first = list(islice(rows, SAMPLE_ROWS))
    titles, has_header = _find_top(first, names, options.header, kind) if first else (0, False)
    rows = chain(first[titles:], rows)
    line, header = next(rows) if has_header else (0, [])
    if has_header is None:
        rows = _warning_of_a_possible_header(name, rows)
    elif header and as_number(header[-1]) is None:
        rows = (row for row in rows if row[1] != first[titles][1])  # Joined files repeat it.
        is_short = {len(cells) - 1 for _, cells in first[titles + 1 :]} == {len(header)}
        if is_short and "".join(head.split("\n")[line - 1 : line]).startswith(('"', " ")):
            header = ["", *header]  # R leaves out the cell above its row names.
    layout = f"separator {separator!r}, " * (separator != ONE_COLUMN)
    layout += (
        f"header on line {line}" if line else "no header" + f", {titles} titles" * (titles > 0)
    )
    return Table(name, header, rows, options.wanted, layout)


def _find_top(
    rows: Sequence[Row], names: list[str], header: bool | None, kind: Kind
) -> tuple[int, bool | None]:
    """Returns the count of title rows, and whether a header follows. None is "perhaps"."""
    table = [cells for _, cells in rows]
    top = table[:MAX_TITLES]
    for index, cells in enumerate([] if header is False else top):
        if names and None not in (find_name(cells, re.escape(name)) for name in names):
            return index, True
        if not names and kind.is_header(rows[index:]) and _are_titles(top[:index], table[index:]):
            return index, True
    usual = mode(map(len, table))
    fits = [len(cells) == usual if kind.rows == "questions" else len(cells) > 1 for cells in top]
    titles = fits.index(True) if any(fits) else 0
    if names or header is False or kind.rows == "texts":
        return titles, bool(names) if header is None else header
    found = _has_form_of_header(table[titles], table[titles + 1 :], kind)
    if header:  # Unless this is data, and the header went as a title or a comment.
        return titles, found is not False or rows[titles][0] == 1
    return titles, found


def _are_titles(above: list[list[str]], rest: list[list[str]]) -> bool:
    """Whether rows are unlike the table under them, in their count of cells and in their names."""
    *titles, header = ([cell for cell in cells if cell] for cells in [*above, rest[0]])
    return len(header) not in map(len, titles) and {*chain(*titles)}.isdisjoint(chain(*rest[1:]))


def _has_form_of_header(first: list[str], below: list[list[str]], kind: Kind) -> bool | None:
    """Whether names never recur, and are numbered or above numbers. None is the former alone."""
    below = [cells for cells in below if cells != first and len(cells) > 1]
    if first[:2] == ["", "0"] and are_numbered(first[1:]):  # pandas' index has no name.
        return True
    if not (cells := {*chain(*below)} - {""}) or not cells.isdisjoint(first):
        return False
    if len(first) >= max(map(len, below)) and (are_numbered(first) or are_numbered(first[1:])):
        # "person1, person2" heads a list of names, but may be a row among "person3" and "person4".
        alike = re.compile(rf"{re.escape(first[1][:-1])}\d+")
        return None if all(map(alike.fullmatch, cells)) else True
    if any(as_number(cell) is not None for cell in first):
        return False
    columns = list(zip(*below, strict=False))[: 1 if kind.rows == "lists" else len(first)]
    is_above_numbers = len(below) > 1 and any(None not in map(as_number, x) for x in columns)
    return True if is_above_numbers else None


def _warning_of_a_possible_header(name: str, rows: Iterator[Row]) -> Iterator[Row]:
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
