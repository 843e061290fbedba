"""Reads baskets, events or edges from each form in which they come."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

from ..._util.errors import InputError
from ..events.rows import EVENTS, Events, events_in
from ..options import ReadingOptions
from ..summary import Summary
from ..tables.cells import are_ticks, as_cell
from ..tables.delimited import read_table
from ..tables.splitting import SPACES, Kind
from ..tables.table import Row, Table
from .baskets import BASKETS, baskets_in
from .edges import EDGES, Edge, edges_in

Record = list[str] | Events | Edge

_LISTS = Kind(clean=lambda line: "" if line.startswith("#") else line)
_KINDS = {"baskets": BASKETS, "edges": EDGES, "adjacency": _LISTS}
_KINDS |= {"events": EVENTS, "histories": BASKETS}
_BANNER = re.compile(r"\s*%%?MatrixMarket (.*)", re.IGNORECASE)
_ENTRY = ["row", "column", "weight"]
_NUMBERS = re.compile(r"(?:[0-9\s,;:]|->)+")  # As in "1: 2, 3", which has two separators.
_ARROW = re.compile(r"->|:\s|:$")


def records_in(
    table: Table, options: ReadingOptions, summary: Summary, has_sides: bool = False
) -> Iterator[Record]:
    """Yields a table's records. `has_sides` is what its form says of `bipartite`."""
    bipartite = True if has_sides and options.bipartite is None else options.bipartite
    if options.format == "events":
        yield from events_in(table, list(options.event_columns))
    elif options.format in ("baskets", "histories"):
        yield from baskets_in(table)
    elif options.format == "edges" or table.header == _ENTRY:
        yield from edges_in(table, bipartite, summary)
    else:
        yield from _edges_of_lists(table, bool(bipartite), summary)
    if table.sample:
        summary.layouts[table.describe() + ", two sides" * bool(bipartite)] += 1


def _edges_of_lists(table: Table, bipartite: bool, summary: Summary) -> Iterator[Edge]:
    below = table.sample[1:]
    if table.width > 2 and {*map(len, below)} == {table.width} and are_ticks(below):
        raise InputError(f"{table.name!r} is a dense matrix; give scipy.sparse.csr_array of it")
    has_arrows = all(_ARROW.search(cells[0]) for cells in table.sample if cells)
    left, right = ("source:", "target:") if bipartite else ("", "")
    for cells in filter(None, table.picked()):
        if _NUMBERS.fullmatch(text := " ".join(cells)) and cells[0]:
            cells = re.findall("[0-9]+", text) or [""]
        elif has_arrows:
            cells[:1] = map(str.strip, _ARROW.split(cells[0], maxsplit=1))
        neighbours = [cell for cell in cells[1:] if cell and cells[0]]
        summary.left_out["rows that lack a node"] += 0 if neighbours else 1
        yield from ((left + cells[0], right + each, 1.0) for each in neighbours)


def records_in_text(
    name: str, chunks: Iterator[str], options: ReadingOptions, summary: Summary
) -> Iterator[Record]:
    chunks = chain([head := next(chunks, "")], chunks)
    if not (options.is_graph and (banner := _BANNER.match(head))):
        table = read_table(name, chunks, options, _KINDS[options.format])
        return records_in(table, options, summary, options.is_graph and head.startswith("% bip "))
    layout, form = ReadingOptions(separator=SPACES, header=False), banner[1].lower()
    entries = read_table(name, chunks, layout, Kind(clean=lambda x: x.partition("%")[0])).rows
    _, sizes = next(entries, (0, []))
    if "coordinate" not in form or len(sizes) != 3:
        raise InputError(f"{name!r} must be a coordinate matrix, with a line of three sizes")

    def rows() -> Iterator[Row]:
        count = 0
        for count, (line, cells) in enumerate(entries, 1):  # noqa: B007
            yield line, cells
            if "symmetric" in form and options.directed and cells[:1] != cells[1:2]:
                yield line, cells[1::-1] + cells[2:]
        if str(count) != sizes[2]:
            raise InputError(f"{name!r} promises {sizes[2]:.20} entries, and has {count}")

    table = Table(name, _ENTRY, rows(), options.wanted, "Matrix Market")
    return records_in(table, options, summary, sizes[0] != sizes[1])


def edges_in_objects(graph: Any, options: ReadingOptions, summary: Summary) -> Iterator[Record]:
    """Reads tuples, a dict of each node's neighbours, or a sparse matrix."""

    def spelled(number: int, row: Any) -> Row:
        if isinstance(row, str | bytes) or not isinstance(row, Iterable):
            raise InputError(f"row {number} of a graph must be a tuple or a list, got {row!r:.60}")
        if options.format == "adjacency":  # The neighbours may be one collection.
            row = chain(*(x if isinstance(x, list | set | Mapping) else [x] for x in row))
        return number, [as_cell(x.get("weight") if isinstance(x, Mapping) else x) for x in row]

    if is_matrix := hasattr(graph, "tocoo"):
        entries = graph.tocoo()
        graph = zip(entries.row, entries.col, entries.data.astype(float), strict=True)
    elif options.format == "adjacency" and hasattr(graph, "items"):
        graph = (chain([node], spelled(1, others)[1]) for node, others in graph.items())
    rows = (spelled(*each) for each in enumerate(graph, 1))
    table = Table("graph", _ENTRY if is_matrix else [], rows, options.wanted, "")
    return records_in(table, options, summary, is_matrix and len({*entries.shape}) > 1)
