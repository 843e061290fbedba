"""What a cell means: an id, a number, or nothing."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

# As pandas writes a column of integers that once had a gap. Zeros in front show that it is text.
_AS_FLOAT = re.compile(r"-?(?:(?:0|[1-9][0-9]{0,40})(?:\.0+|,0)|[0-9](?:\.[0-9]+)?e\+[1-9][0-9])")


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
        cells = [unicodedata.normalize("NFC", cell).replace("\xa0", " ") for cell in cells]
    if ".0" in text or ",0" in text or "e+" in text:
        whole = {x: f"{Decimal(x.replace(',', '.')):.0f}" for x in cells if _AS_FLOAT.fullmatch(x)}
        cells = [whole.get(cell, cell) for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def as_number(cell: str) -> float | None:
    """Parses a number, reading a comma as a decimal point. Returns None if it is not one."""
    try:
        return float(cell.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return None


def are_numbered(cells: Sequence[str]) -> bool:
    """Whether cells count up from 0 or 1, alone or after a name: "Item 1", "Item 2" and so on."""
    ranges = (range(start, start + len(cells)) for start in (0, 1))
    return len(cells) > 1 and any([*cells] == [f"{cells[0][:-1]}{n}" for n in r] for r in ranges)


def find_name(cells: Sequence[str], pattern: str) -> int | None:
    """Returns the position of the first cell that matches, in any letter case."""
    return next((i for i, x in enumerate(cells) if re.fullmatch(pattern, x.strip(), re.I)), None)
