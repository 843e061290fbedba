"""Reads baskets or edges from each form in which they come."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

from ..._util.errors import InputError
from ..options import ReadingOptions
from ..summary import Summary
from ..tables.cells import as_cell
from ..tables.delimited import read_table
from ..tables.splitting import SPACES, Kind
from ..tables.table import Row, Table
from .baskets import BASKETS, baskets_in
from .edges import EDGES, Edge, edges_in

_LISTS = Kind(clean=lambda line: "" if line.startswith("#") else line, is_ragged=True)
_KINDS = {"baskets": BASKETS, "edges": EDGES, "adjacency": _LISTS}
_BANNER = re.compile(r"\s*%%?MatrixMarket (.*)", re.IGNORECASE)
_ENTRY = ["row", "column", "weight"]


def records_in(
    table: Table, options: ReadingOptions, summary: Summary, is_oblong: bool = False
) -> Iterator[list[str] | Edge]:
    bipartite = (is_oblong or None) if options.bipartite is None else options.bipartite
    if options.format == "baskets":
        yield from baskets_in(table)
    elif options.format == "edges" or table.header is _ENTRY:
        yield from edges_in(table, bipartite, summary)
    else:
        left, right = ("source:", "target:") if bipartite else ("", "")
        for node, *others in filter(None, table.picked()):
            summary.left_out["rows that lack a node"] += not (node and others)
            source = left + node.removesuffix(":")
            yield from ((source, right + each, 1.0) for each in others if each and node)
    summary.layouts[table.describe() + ", two sides" * bool(bipartite)] += 1


def records_in_text(
    name: str, chunks: Iterator[str], options: ReadingOptions, summary: Summary
) -> Iterator[list[str] | Edge]:
    chunks = chain([head := next(chunks, "")], chunks)
    if not (options.is_graph and (banner := _BANNER.match(head))):
        return records_in(
            read_table(name, chunks, options, _KINDS[options.format]), options, summary
        )
    sizes_on_top, form = ReadingOptions(separator=SPACES, header=True), banner[1].lower()
    entries = read_table(name, chunks, sizes_on_top, Kind(clean=lambda x: x.partition("%")[0]))
    if "coordinate" not in form or len(sizes := entries.header) != 3:
        raise InputError(f"{name!r} must be a coordinate matrix, with a line of three sizes")

    def rows(count: int = 0) -> Iterator[Row]:
        for count, (line, cells) in enumerate(entries.rows, 1):  # noqa: B007
            yield line, cells
            if "symmetric" in form and options.directed and cells[:1] != cells[1:2]:
                yield line, cells[1::-1] + cells[2:]
        if str(count) != sizes[2]:
            raise InputError(f"{name!r} promises {sizes[2]:.20} entries, and has {count}")

    table = Table(name, _ENTRY, rows(), options.wanted, "Matrix Market")
    return records_in(table, options, summary, sizes[0] != sizes[1])


def edges_of(graph: Any, options: ReadingOptions, summary: Summary) -> Iterator[list[str] | Edge]:
    """Reads tuples, a dict of each node's neighbours, or a sparse matrix."""

    def spelled(number: int, row: Any) -> Row:
        if isinstance(row, str | bytes) or not isinstance(row, Iterable):
            raise InputError(f"row {number} of a graph must be a tuple or a list, got {row!r:.60}")
        return number, [as_cell(x.get("weight") if isinstance(x, Mapping) else x) for x in row]

    if is_matrix := hasattr(graph, "tocoo"):
        entries = graph.tocoo()
        graph = zip(entries.row, entries.col, entries.data.astype(float), strict=True)
    elif isinstance(graph, Mapping) and options.format == "adjacency":
        graph = (chain([node], spelled(1, others)[1]) for node, others in graph.items())
    rows = (spelled(*each) for each in enumerate(graph, 1))
    table = Table("graph", _ENTRY if is_matrix else [], rows, options.wanted, "")
    return records_in(table, options, summary, is_matrix and len({*entries.shape}) > 1)
