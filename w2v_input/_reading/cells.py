"""Splits a line of a CSV-like file into cells."""

import csv

SEPARATORS = "\t;,"  # The later ones are also punctuation, so an earlier one wins a tie.
SPACES = " "  # As a separator: any amount of white space.


def split_cells(line: str, separator: str) -> list[str] | None:
    """Returns stripped, unquoted cells, up to the last one with text. None for an open quote."""
    if '"' not in line:
        cells = line.split(None if separator == SPACES else separator)
    else:
        text = line.replace("\t", " ").strip() if separator == SPACES else line.strip(" \n")
        may_be_open = line.count('"') % 2 == 1
        try:
            cells = next(
                csv.reader([text], delimiter=separator, skipinitialspace=True, strict=may_be_open)
            )
        except csv.Error:
            return None
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def as_number(cell: str) -> float | None:
    """Parses a number, reading a comma as a decimal point. Returns None if it is not one."""
    try:
        return float(cell.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return None
