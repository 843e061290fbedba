"""A table: its header, the columns in use, and its rows."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from ..._util.errors import InputError, warn
from .cells import find_name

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
