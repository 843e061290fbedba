"""Takes the text out of one field of a CSV or a JSON Lines file."""

import csv
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from .._errors import InputError
from .decoding import first_surrogate

FORMATS = ("auto", "text", "csv", "jsonl")

_SUFFIX = re.compile(r"\.(?:(?P<csv>csv|tsv)|(?P<jsonl>jsonl?|ndjson))(?:\.(?:gz|bz2|xz))?$", re.I)
_JSON_OBJECT = re.compile(r'\s*\[?\s*\{\s*"[^"\n]*"\s*:')
# Short names with no space beside the separator, which prose does not begin with.
_NAME = r'(?:"[^"\n]{0,40}"|\w[\w .-]{0,39}(?<! ))'
_HEADER = re.compile(rf"{_NAME}?(?:[,;]+{_NAME})+[,;]*")
_DIALECTS: list[dict[str, Any]] = [
    *({"delimiter": each} for each in ",;\t|"),
    {"delimiter": "\t", "quoting": csv.QUOTE_NONE},
]
_ONE_A_LINE = "JSON Lines has one on each line, as `jq -c '.[]'` writes an array"
_SAMPLE_ROWS = 200
_MAX_TITLE_ROWS = 20
_MAX_CELL = 2**31 - 1
_BATCH_CHARACTERS = 1 << 16


def select_text(name: str, chunks: Iterator[str], format: str, field: str | None) -> Iterator[str]:
    """Prose as it is, and of a table the field's text, with a line end after each record."""
    head = next(chunks, "")
    chunks = itertools.chain([head], chunks)
    if format == "auto":
        format = _recognise(name, head, field)
    if format == "text" or not head:
        return chunks
    if field is None:
        kind = "CSV" if format == "csv" else "JSON Lines"
        raise InputError(
            f"{name!r} looks like {kind} (it begins {_first_line(head)!r:.60}); name the "
            "field that holds the text with --field, or read it as prose with --format text"
        )
    lines = _lines(chunks)
    texts = (
        _csv_texts(name, head, lines, field) if format == "csv" else _json_texts(name, lines, field)
    )
    return _batched(texts)


def _recognise(name: str, head: str, field: str | None) -> str:
    if _JSON_OBJECT.match(head):
        return "jsonl"
    if suffix := _SUFFIX.search(name):
        return str(suffix.lastgroup)
    if field is not None:
        return "csv"
    if _HEADER.fullmatch(_first_line(head)):
        for dialect in _DIALECTS[:2]:
            rows = _sample(head, dialect)
            if len(rows) > 1 and len(rows[0]) > 1 and _share_of_width(rows, len(rows[0])) > 0.9:
                return "csv"
    return "text"


def _json_texts(name: str, lines: Iterable[str], field: str) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        if line.isspace():
            continue
        place = f"line {number} of {name!r}"
        try:
            record = json.loads(line, strict=False)
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", error)
            raise InputError(
                f"{place} is not a whole JSON object: {reason}; {_ONE_A_LINE}"
            ) from error
        if not isinstance(record, dict):
            raise InputError(f"{place} is not a JSON object; {_ONE_A_LINE}")
        if field not in record:
            raise InputError(f"{place} has no field {field!r}, only {list(record)!r:.200}")
        text = "" if record[field] is None else record[field]
        if not isinstance(text, str) or first_surrogate(text) is not None:
            raise InputError(f"the field {field!r} must hold text, but {place} has {text!r:.60}")
        yield text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "")


class _Table(NamedTuple):
    fit: float  # The share of the sampled rows that are as wide as the header.
    width: int
    column: int
    rows_above: int  # Titles and the header.
    dialect: dict[str, Any]


def _csv_texts(name: str, head: str, lines: Iterable[str], field: str) -> Iterator[str]:
    tables = filter(None, (_find_column(head, dialect, field) for dialect in _DIALECTS))
    table = max(tables, key=lambda each: (each.width > 1, each.fit, each.width), default=None)
    if table is None:
        raise InputError(
            f"{name!r} has no column {field!r}: it begins {_first_line(head)!r:.200}; "
            "if it has no header, give the column's number, from 1"
        )
    reader, line = _reader(lines, table.dialect), 1
    try:
        for row in itertools.islice(filter(_has_text, reader), table.rows_above, None):
            if len(row) <= table.column or _has_text(row[table.width :]):
                raise InputError(
                    f"line {reader.line_num} of {name!r} has {len(row)} fields instead of "
                    f"{table.width}; text that holds a {table.dialect['delimiter']!r} needs quotes"
                )
            yield row[table.column]
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"the quotes in {name!r} do not pair up, from line {line} on: {error}"
        ) from error


def _find_column(head: str, dialect: dict[str, Any], field: str) -> _Table | None:
    rows = _sample(head, dialect)
    for index, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        names = [cell.strip().casefold() for cell in row]
        if field.strip().casefold() in names and not field.isdecimal():
            column = row.index(field) if field in row else names.index(field.strip().casefold())
            return _Table(
                _share_of_width(rows[index:], len(row)), len(row), column, index + 1, dialect
            )
    width = len(rows[0]) if rows else 0
    if field in map(str, range(1, width + 1)):
        return _Table(_share_of_width(rows, width), width, int(field) - 1, 0, dialect)
    return None


def _sample(head: str, dialect: dict[str, Any]) -> list[list[str]]:
    """The first rows. A row that cannot be parsed ends them, as one with no fields."""
    rows: list[list[str]] = []
    lines = io.StringIO(head)
    try:
        rows.extend(itertools.islice(filter(_has_text, _reader(lines, dialect)), _SAMPLE_ROWS))
    except csv.Error:
        if lines.read(1):
            rows.append([])
    return rows


def _reader(lines: Iterable[str], dialect: dict[str, Any]) -> Any:
    csv.field_size_limit(_MAX_CELL)  # The default would refuse a cell that holds a book.
    return csv.reader(lines, strict=True, skipinitialspace=True, **dialect)


def _first_line(text: str) -> str:
    return text.lstrip().partition("\n")[0]


def _has_text(cells: list[str]) -> bool:
    return any(map(str.strip, cells))


def _share_of_width(rows: list[list[str]], width: int) -> float:
    return sum(len(row) == width for row in rows) / len(rows)


def _lines(chunks: Iterable[str]) -> Iterator[str]:
    pending: list[str] = []
    for chunk in chunks:
        *whole, rest = chunk.split("\n")
        for line in whole:
            yield "".join([*pending, line, "\n"])
            pending = []
        pending.append(rest)
    yield "".join([*pending, "\n"])


def _batched(texts: Iterable[str]) -> Iterator[str]:
    batch = io.StringIO()
    for text in texts:
        if batch.write(text + "\n") and batch.tell() >= _BATCH_CHARACTERS:
            batch.seek(0)
            while chunk := batch.read(_BATCH_CHARACTERS):
                yield chunk
            batch = io.StringIO()
    yield batch.getvalue()
