"""What a cell means: an id, a number, or nothing.

A table: its header, the columns in use, and its rows.

Reads a table from a pandas DataFrame or a Parquet file, whose cells have types.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import chain, islice
from sys import maxsize
from typing import Any

import numpy as np

from .._io.errors import InputError, importing_extra, warn
from .files import composed, naming_errors
from .options import ReadingOptions

# Whole numbers as pandas, NumPy and R write floats. Zeros in front show that it is text.
_AS_FLOAT = re.compile(r"-?(?:(?:0|[1-9][0-9]{0,40})(?:\.0+|,0)|[0-9](?:\.[0-9]+)?e\+[0-9]{2})")
_TICKS = {"0", "1", "true", "false", "t", "f", "yes", "no", "x", "?"}


def is_missing(value: object) -> bool:
    """Whether a value is None, NaN, or pandas' NA or NaT."""
    is_nan = isinstance(value, float | np.floating) and value != value
    return is_nan or type(value).__name__ in ("NoneType", "NAType", "NaTType")


def as_cell(value: object) -> str:
    """Spells a Python value as a file would have it. A whole number has no decimal point."""
    if isinstance(value, float | np.floating) and value == value:
        return str(int(value) if value.is_integer() else float(value))
    return "" if is_missing(value) else str(value)


def as_ids(cells: list[str]) -> list[str]:
    """Returns a row up to its last text: stripped, in NFC, and with "2" for "2.0"."""
    text, cells = "\t".join(cells), list(map(str.strip, cells))
    if not text.isascii():
        cells = [composed(cell).replace("\xa0", " ") for cell in cells]
    if ".0" in text or ",0" in text or "e+" in text:
        cells = [_whole(cell) if _AS_FLOAT.fullmatch(cell) else cell for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _whole(cell: str) -> str:
    number = Decimal(cell.replace(",", "."))
    return str(int(number)) if number == int(number) else cell


def as_number(cell: str) -> float | None:
    """Parses a number, reading a comma as a decimal point. Returns None if it is not one."""
    try:
        return float(cell.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return None


def as_weight(cell: str) -> float | None:
    """Like `as_number`, but an empty cell is 1, and True and False are 1 and 0."""
    return as_number({"": "1", "True": "1", "False": "0"}.get(cell, cell))


def are_numbered(cells: Sequence[str]) -> bool:
    """Whether cells count up from 0 or 1, alone or after a name: "Item 1", "Item 2" and so on."""
    ranges = (range(start, start + len(cells)) for start in (0, 1))
    return len(cells) > 1 and any([*cells] == [f"{cells[0][:-1]}{n}" for n in r] for r in ranges)


def find_name(cells: Sequence[str], *patterns: str) -> int | None:
    """Returns the position of a cell that matches in any letter case, by the earliest pattern."""
    matches = ((i, re.fullmatch(p, x.strip(), re.I)) for p in patterns for i, x in enumerate(cells))
    return next((index for index, match in matches if match), None)


def are_ticks(rows: Sequence[list[str]]) -> bool:
    """Whether rows hold marks or counts after their first cell, as a matrix does, and no names."""
    cells = [cell.lower() for row in rows for cell in row[1:] if cell]
    are_counts = len({*map(len, rows)}) == 1 and 2 * cells.count("0") > len(cells)
    return bool(cells) and (are_counts or {*cells} <= _TICKS)


Row = tuple[int, list[str]]  # Its line, and its cells.

SAMPLE_ROWS = 200  # They decide how a table is read.
RANGE = re.compile(r"([0-9]{1,9})(-([0-9]{1,9})?)?")


class Table:
    """Rows that can be read once. `sample` holds the cells of the first ones."""

    def __init__(
        self, name: str, header: list[str], rows: Iterable[Row], wanted: Sequence[str], layout: str
    ) -> None:
        """`layout` says in words how a text file is written, and is empty for other tables."""
        self.name, self.header, self.layout = name, header, layout
        first = list(islice(rows := iter(rows), SAMPLE_ROWS))
        self.sample, self.rows = [cells for _, cells in first], chain(first, rows)
        self.first_row = self.sample[0] if self.sample else []
        self.width = len(header or max(self.sample, key=len, default=[]))
        # Numbers are taken for names only if all of them are, as in a DataFrame without names.
        are_names = all(find_name(header, re.escape(each)) is not None for each in wanted)
        self.parts = [self._find(each, are_names) for each in wanted if self.width]
        if are_names and len(wanted) > 1 and "0" in header and "0" not in wanted:
            warn(f"{wanted} are taken for names in {name!r}; give positions as a range, like 1-2")

    @property
    def columns(self) -> list[int]:
        return [index for part in self.parts for index in range(self.width)[part]]

    def picked(self) -> Iterator[list[str]]:
        """Yields each row's cells in the columns in use, which by default are all."""
        if not self.parts:
            return (cells for _, cells in self.rows)
        return ([cell for part in self.parts for cell in cells[part]] for _, cells in self.rows)

    def place(self, number: int) -> str:
        return f"{'line' if self.layout else 'row'} {number:,} of {self.name!r}"

    def describe(self) -> str:
        labels = [f"{self.header[i]!r:.40}" if self.header else str(i + 1) for i in self.columns]
        more = " and on" * any(part.stop is None for part in self.parts)
        columns = f"columns {', '.join(labels[: 1 if more else 9])}{more}" if labels else ""
        return ", ".join(filter(None, [self.layout, columns or "all columns"]))

    def _find(self, column: str, is_name: bool) -> slice:
        if not is_name and (span := RANGE.fullmatch(column)):
            first, last = int(span[1]), int(span[3] or span[1])
            if 0 < first <= min(self.width, last):
                return slice(first - 1, None if span[2] == "-" else last)
        index = find_name(self.header, re.escape(column.strip()))
        if index is None or self.header.count(column) > 1:
            has = f"the columns {self.header!r:.200}" if self.header else f"{self.width} columns"
            raise InputError(
                f"{self.name!r} has {'no' if index is None else 'more than one'} column "
                f"{column!r:.60}: it has {has}; give a column's name, or its number from 1"
            )
        index = self.header.index(column) if column in self.header else index
        return slice(index, index + 1)


PARQUET_MARK = b"PAR1\x15"  # With the first byte of what follows, since PAR1 is also a gene.
_SPELLED_BY_STR = {"int", "str", "date", "datetime", "Timestamp"}


def read_frame(name: str, source: Any, options: ReadingOptions) -> Table:
    """Reads the chosen columns of a DataFrame or a Parquet stream. Texts stay Python values."""
    if not (is_frame := hasattr(source, "itertuples")):
        with naming_errors(name), importing_extra("parquet", f"reading {name!r}"):
            from pyarrow.parquet import ParquetFile

            source = ParquetFile(source)
    labels = source.columns if is_frame else source.schema_arrow.names
    header = [str(label) for label in labels if not str(label).startswith("__index_level_")]
    if options.is_text and not (options.wanted and header):
        raise InputError(f"field (--field) must name the texts of {name!r}: {header!r:.200}")
    chosen = Table(name, header, [], options.wanted, "").columns or list(range(len(header)))
    header = [header[index] for index in chosen]

    def stored_rows() -> Iterator[Any]:
        with naming_errors(name):
            for batch in source.iter_batches(1 << 12, columns=[*{*header}]):
                yield from zip(*(batch[each].to_pylist() for each in header), strict=True)

    rows = source.iloc[:, chosen].itertuples(False, None) if is_frame else stored_rows()
    table = Table(name, header, enumerate(rows if options.is_text else map(_ids, rows), 1), [], "")
    table.parts = [slice(0, maxsize)] * bool(options.wanted)
    return table


def _ids(values: Sequence[Any]) -> list[str]:
    """Spells a row. A list in a cell, such as a basket, counts as that many cells."""
    if _SPELLED_BY_STR.issuperset(type(value).__name__ for value in values):  # The usual case.
        return as_ids(list(map(str, values)))
    plain = (value.tolist() if hasattr(value, "tolist") else value for value in values)
    lists = (value if isinstance(value, list | tuple | set) else [value] for value in plain)
    return as_ids([as_cell(value) for each in lists for value in each])
