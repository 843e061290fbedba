"""Baskets: sets of items, each of which is a context of all the others."""

import itertools
import re
from collections.abc import Iterable, Iterator

from ..._util.errors import InputError
from .rows import ROWS_TO_JUDGE, are_numbered, read_rows

_COLUMN_NAME = re.compile(
    r"(basket|cart|customer|invoice|member|order|playlist|session|transaction|user)"
    r"[ _]?(?P<id>id|no|number)?|t?id|(item|product)s?",
    re.IGNORECASE,
)
_TICKS = {"", "0", "1", "0.0", "1.0", "true", "false", "t", "f", "yes", "no", "x", "?"}


def as_sentences(baskets: Iterable[Iterable[str]]) -> Iterator[list[str]]:
    """Yields each basket of two or more items, sorted so that their order changes nothing."""
    is_empty = True
    for basket in baskets:
        if len(items := sorted({*basket} - {""})) > 1:
            is_empty = False
            yield items
    if is_empty:
        raise InputError(
            "there are no pairs to learn from: no basket holds two items; a file has a basket a "
            "line, and --separator says what stands between its items"
        )


def baskets_in(name: str, chunks: Iterator[str], separator: str | None) -> Iterator[list[str]]:
    rows = (row.cells for row in read_rows(name, chunks, separator))
    head = list(itertools.islice(rows, ROWS_TO_JUDGE))
    # Lines of one cell may be titles.
    first, *below = [cells for cells in head if len(cells) > 1] or [[]]
    labels = _header_labels(name, first, below) if below else None
    if labels is not None:
        del head[: head.index(first) + 1]
    for cells in itertools.chain(head, rows):
        yield cells[labels:]


def _header_labels(name: str, first: list[str], below: list[list[str]]) -> int | None:
    """Returns how many leading columns are labels or counts, or None if `first` is no header."""
    cells = {*itertools.chain(*below)} - {""}
    is_widest = len(first) >= max(map(len, below))
    # pandas numbers both columns and rows, so only the empty corner shows that it is a header.
    if is_widest and first[:2] == ["", "0"] and are_numbered(first[1:]):
        return 1
    if not cells.isdisjoint(first):
        return None
    are_ids = all(map(str.isdecimal, cells.union(first)))
    for labels in (0, 1):
        if is_widest and not are_ids and are_numbered(first[labels:]):
            return labels
    is_rectangular = {*map(len, below)} == {len(first)}
    for column in first:
        if (match := _COLUMN_NAME.fullmatch(column)) and (match["id"] or is_rectangular):
            raise InputError(
                f"{name!r} has a column {column!r}, but a line must be one whole basket and "
                "nothing else; group the items first, as in "
                "stage(frame.groupby(ID)[ITEM].agg(list), ..., format='baskets')"
            )
    if is_widest and {cell.lower() for row in below for cell in row[1:]} <= _TICKS:
        raise InputError(f"{name!r} has a column for each item; list each basket's items instead")
    return None
