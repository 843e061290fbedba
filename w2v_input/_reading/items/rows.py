"""Reads lines of names, which may hold spaces: the items of baskets, and the ends of edges."""

import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..._util.errors import InputError
from ..cells import SEPARATORS, SPACES, split_cells
from ..decoding import whole_lines

ROWS_TO_JUDGE = 200  # The rows that are read to decide whether the first is a header.

_QUOTED = re.compile(r'"[^"\n]*"')
_SEPARATOR_HINT = re.compile(r"sep=(.)\n")  # A first line for Excel.
_BRACKETED = re.compile(r'\s*(\[\s*(\n|[\["\'{])|(\[.*\]|\{.*\}),? *(\n|\Z))')
_SPACED_LINES_FOR_EACH = 3  # Beyond that, the other separator may be a mere part of some names.


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_rows(
    name: str, chunks: Iterator[str], separator: str | None, clean: Callable[[str], str] = str
) -> Iterator[Row]:
    """Yields the rows that are not empty after `clean`. By default it detects the separator."""
    head = next(chunks, "")
    if _BRACKETED.match(head):
        raise InputError(
            f"{name!r} looks like JSON or printed lists; save it as bare names between commas, "
            "or in Python give stage the lists"
        )
    if hint := _SEPARATOR_HINT.match(head):
        head, separator = head[hint.end() - 1 :], separator or hint[1]
    separator = separator or _detect_separator(name, [clean(line) for line in head.split("\n")])
    for number, line in enumerate(whole_lines(itertools.chain([head], chunks)), 1):
        text = unicodedata.normalize("NFC", clean(line)).replace("\xa0", " ")
        cells = split_cells(text, separator)
        if cells is None:
            raise InputError(
                f"the quotes on line {number:,} of {name!r} do not pair up: {line.strip()!r:.60}"
            )
        if cells:
            yield Row(number, cells)


def are_numbered(names: list[str]) -> bool:
    """Whether names count up like a header's: "Item 1", "Item 2" and so on."""
    return len(names) > 1 and any(
        names == [f"{names[0][:-1]}{number}" for number in range(start, start + len(names))]
        for start in (0, 1)
    )


def _detect_separator(name: str, lines: list[str]) -> str:
    """Returns the separator that most lines hold. Spaces come last, since names have them."""
    bare = [_QUOTED.sub("_", line).strip() for line in lines]
    uses = {each: sum(each in line for line in bare) for each in f"{SEPARATORS}|"}
    best = max(uses, key=uses.__getitem__)
    if uses[best] and _SPACED_LINES_FOR_EACH * uses[best] <= sum(
        " " in line and best not in line for line in bare
    ):
        raise InputError(
            f"{name!r} could be separated by spaces, or by {best!r}, which few of its lines have; "
            "say which with --separator"
        )
    return best if uses[best] else SPACES
