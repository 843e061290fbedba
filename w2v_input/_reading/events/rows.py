"""Reads a table with a row for each event, in batches of columns."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice, zip_longest
from math import isfinite
from typing import Any, NamedTuple

from ..._util.errors import InputError
from ..tables.cells import as_weight
from ..tables.splitting import Kind
from ..tables.table import Row, Table

EVENTS = Kind(rows="records")
# Rows are held in small pieces: the garbage collector would scan many, again and again.
_PIECE_ROWS, _PIECES = 128, 1024


class Events(NamedTuple):
    place: Callable[[int], str]  # Names a row, by its number.
    columns: dict[str, list[Any]]  # "number", "user" and "item", and any "time" and "weight".


def events_in(table: Table, roles: Sequence[str]) -> Iterator[Events]:
    """`roles` names the table's columns in use."""
    if table.sample and len({*table.columns}) != len(roles):
        raise InputError(
            f"{', '.join(roles)} must each name one column of its own, and of {table.name!r} "
            f"they name {table.describe()}"
        )
    pieces = iter(lambda: list(islice(table.rows, _PIECE_ROWS)), [])
    while True:
        columns: dict[str, list[Any]] = {name: [] for name in ("number", *roles)}
        for piece in islice(pieces, _PIECES):
            for column, cells in zip(columns.values(), _transposed(table, piece), strict=True):
                column += cells
        if not columns["number"]:
            return
        if "weight" in columns:
            columns["weight"] = _weights(table, columns["number"], columns["weight"])
        yield Events(table.place, columns)


def _transposed(table: Table, piece: list[Row]) -> list[Sequence[Any]]:
    """Returns the rows' numbers, and then the cells of each column in use."""
    numbers, rows = zip(*piece, strict=True)
    cells = list(zip_longest(*rows, fillvalue=""))
    if table.header and len(cells) > table.width:
        number, row = max(piece, key=lambda each: len(each[1]))
        raise InputError(
            f"{table.place(number)} has more cells than its header: {row!r:.120}; an event has "
            "one item, and a cell that holds the separator needs quotes"
        )
    return [numbers, *(cells[i] if i < len(cells) else [""] * len(rows) for i in table.columns)]


def _weights(table: Table, numbers: Sequence[int], cells: Sequence[str]) -> list[float | None]:
    weights = {cell: as_weight(cell) for cell in dict.fromkeys(cells)}
    for cell, weight in weights.items():
        if weight is None or not isfinite(weight):
            place = table.place(numbers[cells.index(cell)])
            raise InputError(f"a weight must be a number, and {place} has {cell!r:.40}")
    return list(map(weights.get, cells))
