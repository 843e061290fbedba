"""Reads one column of a CSV or a TSV file."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from .._util.errors import InputError

Dialect = dict[str, Any]

_COMMAS, _SEMICOLONS, _TABS, _BARS = ({"delimiter": each} for each in ",;\t|")
_BARE_TABS: Dialect = _TABS | {"quoting": csv.QUOTE_NONE}
_ESCAPED_QUOTES: Dialect = _COMMAS | {"escapechar": "\\"}  # As Spark and MySQL write them.
# Of two that fit equally well, the earlier is taken.
_DIALECTS = [_COMMAS, _SEMICOLONS, _TABS, _BARS, _BARE_TABS, _ESCAPED_QUOTES]

# Short names with no space beside the separator, which prose does not begin with.
_NAME = r'(?:"[^"\n]{0,40}"|[\w#][\w .()/%#?-]{0,39}(?<! ))'
_HEADER = re.compile(rf"{_NAME}?(?:[,;]+{_NAME})+[,;]*")
_TIGHT_SEPARATOR = re.compile(r"[,;]\S")
_ROWS_BEYOND_CHANCE = 20
_SAMPLE_ROWS = 200
_MAX_TITLE_ROWS = 20
_MAX_CELL = 2**31 - 1


class _CsvLayout(NamedTuple):
    fit: float  # The share of the sampled rows that are as wide as the header.
    width: int
    column: int
    rows_above: int  # Titles and the header.
    dialect: Dialect


def first_line(text: str) -> str:
    return text.lstrip().partition("\n")[0]


def looks_like_csv(head: str) -> bool:
    """Whether the rows have one width: a few under a header, or more than prose has by chance."""
    if not _TIGHT_SEPARATOR.search(first := first_line(head)):
        return False
    enough = 2 if _HEADER.fullmatch(first) else _ROWS_BEYOND_CHANCE
    return any(
        len(rows) >= enough and len(rows[0]) > 1 and _share_of_width(rows, len(rows[0])) > 0.9
        for rows in (_first_rows(head, dialect) for dialect in (_COMMAS, _SEMICOLONS))
    )


def column_texts(
    name: str, head: str, lines: Iterable[str], field: str, *, is_bare_tsv: bool
) -> Iterator[str]:
    """Yields the cells of column `field`. The dialect is detected from `head`, the file's start."""
    layout = _best_layout(name, head, field, [_BARE_TABS] if is_bare_tsv else _DIALECTS)
    delimiter = layout.dialect["delimiter"]
    tsv_advice = "; if quotes are mere text there, give --format tsv" * (layout.dialect is _TABS)
    reader, line = _reader(lines, layout.dialect), 1
    try:
        for row in itertools.islice(filter(_has_text, reader), layout.rows_above, None):
            if len(row) < layout.width or _has_text(row[layout.width :]):
                raise InputError(
                    f"line {reader.line_num} of {name!r} has {len(row)} fields instead of "
                    f"{layout.width}; text that holds a {delimiter!r} or a line end needs quotes"
                    + tsv_advice
                )
            yield row[layout.column]
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"the quotes in {name!r} do not pair up, from line {line} on: {error}{tsv_advice}"
        ) from error


def _best_layout(name: str, head: str, field: str, dialects: list[Dialect]) -> _CsvLayout:
    def merit(layout: _CsvLayout) -> tuple[bool, float, bool]:
        is_tabbed = layout.dialect["delimiter"] == "\t"  # The others are also punctuation.
        return layout.width > 1, layout.fit, layout.width > 1 and is_tabbed

    layouts = [layout for dialect in dialects if (layout := _find_column(head, dialect, field))]
    if not layouts:
        raise InputError(
            f"{name!r} has no column {field!r:.60}: it begins {first_line(head)!r:.200}; "
            "if it has no header, give the column's number, from 1"
        )
    best = max(layouts, key=merit)
    rivals = {layout.dialect["delimiter"] for layout in layouts if merit(layout) == merit(best)}
    if best.width > 1 and len(rivals) > 1:
        raise InputError(
            f"{name!r} could be separated by {' or by '.join(map(repr, sorted(rivals)))}; "
            "give it a header, and the column's name as --field"
        )
    return best


def _find_column(head: str, dialect: Dialect, field: str) -> _CsvLayout | None:
    rows, wanted = _first_rows(head, dialect), field.strip().casefold()
    for index, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        names = [cell.strip().casefold() for cell in row]
        if wanted in names and (not field.isdecimal() or _is_numbered_header(row)):
            column = row.index(field) if field in row else names.index(wanted)
            fit = _share_of_width(rows[index:], len(row))
            return _CsvLayout(fit, len(row), column, index + 1, dialect)
    width = len(rows[0]) if rows else 0
    if field in map(str, range(1, width + 1)):
        return _CsvLayout(_share_of_width(rows, width), width, int(field) - 1, 0, dialect)
    return None


def _is_numbered_header(row: list[str]) -> bool:
    """Whether a row is 0, 1, 2 and so on: pandas's header for columns that have no names."""
    numbers = row if row[0] else row[1:]
    return numbers == list(map(str, range(len(numbers))))


def _first_rows(head: str, dialect: Dialect) -> list[list[str]]:
    """Parses the first rows. One that cannot be parsed ends them, and is returned as empty."""
    rows: list[list[str]] = []
    lines = io.StringIO(head)
    try:
        rows.extend(itertools.islice(filter(_has_text, _reader(lines, dialect)), _SAMPLE_ROWS))
    except csv.Error:
        if lines.read(1):
            rows.append([])
    return rows


def _reader(lines: Iterable[str], dialect: Dialect) -> Any:
    csv.field_size_limit(_MAX_CELL)  # The default would refuse a cell that holds a book.
    return csv.reader(lines, strict=True, skipinitialspace=True, **dialect)


def _has_text(cells: list[str]) -> bool:
    return any(map(str.strip, cells))


def _share_of_width(rows: list[list[str]], width: int) -> float:
    return sum(len(row) == width for row in rows) / len(rows)
