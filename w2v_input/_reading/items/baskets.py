"""Baskets: sets of items, each of which is a context of all the others."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from ..._util.errors import InputError, warn
from ..summary import Summary
from ..tables.cells import are_numbered, are_ticks, find_name
from ..tables.splitting import Kind
from ..tables.table import Row, Table

_OWNER = r"basket|cart|customer|invoice|member|order|playlist|receipt|session|transaction|user"
_ID_NAME = rf"(?:{_OWNER})[ _]?(?:id|no|number)"
_LOG_NAME = rf"{_ID_NAME}|{_OWNER}|t?id|\w+_id|(?:item|product)s?"
_IF_EVENTS = (
    "for an event log, with a row for each item, give --format events with --user and --item"
)


def as_sentences(baskets: Iterable[Iterable[str]], summary: Summary) -> Iterator[list[str]]:
    """Yields each basket of two or more items, sorted so that their order changes nothing."""
    for basket in baskets:
        if len(items := sorted({*basket} - {""})) > 1:
            summary.found["baskets"] += 1
            yield items
        else:
            summary.left_out["baskets of under two items"] += 1
    if not summary.found["baskets"]:
        raise InputError(
            "there are no pairs to learn from: no basket holds two items; a row is a basket, with "
            f"--separator between its items; {_IF_EVENTS}"
        )


def baskets_in(table: Table) -> Iterator[list[str]]:
    header, name = table.header, table.name
    if table.parts or are_numbered(header) or len(header) == 1:
        return table.picked()
    is_numbered = are_numbered(header[1:])
    start = 1 if is_numbered or header[:1] == [""] else 0  # After a label, or pandas' index.
    table.parts = [slice(1, None)] if start else []
    rows = [cells[start:] for cells in table.sample if len(cells) > 1]
    if header and not is_numbered and are_ticks(rows):
        raise InputError(f"{name!r} has a column for each item; list each basket's items instead")
    is_labelled = not is_numbered and _has_labels(rows)
    if header and (is_labelled or find_name(header[start:], _LOG_NAME) is not None):
        raise InputError(
            f"{name!r} has the columns {header!r:.120}, so its rows are not baskets; {_IF_EVENTS}. "
            "If each row is a basket after all, name the columns that hold nothing but its items "
            "with --columns, or if the first row is one too, give --no-header"
        )
    if is_labelled:
        warn(
            f"the first or last column of {name!r} is read as items, but may hold ids; name the "
            f"items' columns, as in --columns 2- (columns='2-'), or 1- for all; {_IF_EVENTS}"
        )
    return table.picked()


def _names_columns(rows: Sequence[Row]) -> bool:
    first, *below = [cells for _, cells in rows]
    names = _LOG_NAME if {*map(len, below)} == {len(first)} else _ID_NAME
    is_named = find_name(first, names) is not None or are_ticks(below)
    return is_named and len(first) > 1 and {*first}.isdisjoint(chain(*below))


def _has_labels(rows: list[list[str]]) -> bool:
    """Whether the first column numbers the rows, or it or the last shares nothing with the rest."""
    has_repeats = len({*chain(*rows)}) < 0.8 * sum(map(len, rows))  # Or any column would do.
    return (len(rows) > 3 and are_numbered([row[0] for row in rows])) or any(
        has_repeats and {row[end] for row in rows}.isdisjoint(chain(*(row[rest] for row in rows)))
        for end, rest in ((0, slice(1, None)), (-1, slice(-1)))
    )


BASKETS = Kind(_names_columns)
