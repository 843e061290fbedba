"""What a cell means: an id, a number, or nothing."""

import re
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from ..decoding import composed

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
