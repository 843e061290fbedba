"""Baskets: sets of items, each of which is a context of all the others."""

import itertools
import re
from collections.abc import Iterable, Iterator

from .._errors import InputError
from .names import Row

_ROWS_TO_JUDGE = 200
_NUMBERED = re.compile(r"(\D*)(\d{1,9})")
_BASKET_ID = re.compile(
    r"(basket|cart|customer|invoice|member|order|playlist|session|transaction|user)"
    r"[ _]?(id|no|number)",
    re.IGNORECASE,
)


def as_sentences(baskets: Iterable[Iterable[str]]) -> Iterator[list[str]]:
    """Sorted, so that the order of the items changes nothing. One item alone says nothing."""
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


def baskets_in(name: str, rows: Iterator[Row]) -> Iterator[list[str]]:
    head = [row.cells for row in itertools.islice(rows, _ROWS_TO_JUDGE)]
    # Lines of one cell may be titles.
    first, *others = [cells for cells in head if len(cells) > 1] or [[]]
    if others and {*first}.isdisjoint(itertools.chain(*others)):
        if column := next(filter(_BASKET_ID.fullmatch, first), None):
            raise InputError(
                f"{name!r} has a column {column!r}, but a line must be one whole basket and "
                "nothing else; group the items first, as in "
                f"stage(frame.groupby({column!r})[ITEM].agg(list), ..., format='baskets')"
            )
        if _are_numbered(first):
            head.remove(first)
    yield from head
    yield from (row.cells for row in rows)


def _are_numbered(names: list[str]) -> bool:
    """As in a header: "Item 1", "Item 2" and so on."""
    match = _NUMBERED.fullmatch(names[0])
    start = int(match[2]) if match else -1
    return bool(match and start <= 1) and all(
        name == f"{names[0][: -len(str(start))]}{number}"
        for number, name in enumerate(names, start)
    )
