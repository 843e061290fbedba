"""Reads a table's rows as records: baskets, events or edges.

A table that seems to hold another kind of record is refused, with the option that would read it.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from itertools import chain, islice
from math import isfinite
from operator import itemgetter
from sys import maxsize
from typing import Any, NamedTuple

from .._io.errors import InputError, warn
from .frames import JSON_START, read_json_lines
from .objects import is_list
from .options import ReadingOptions, Summary, in_order
from .tables import (
    MISSING,
    SPACES,
    Kind,
    Row,
    Table,
    are_numbered,
    as_cell,
    as_number,
    find_name,
    is_indicator_matrix,
    read_table,
)

_BATCH_EVENTS = 1 << 17

_OWNER = r"basket|cart|customer|invoice|member|order|playlist|receipt|session|transaction|user"
_ID_NAME = rf"(?:{_OWNER})[ _]?(?:id|no|number)"
_LOG_NAME = rf"{_ID_NAME}|{_OWNER}|t?id|\w+_id|(?:item|product)s?"
_IF_EVENTS = (
    "for an event log, with a row for each item, give --format events with --user and --item"
)

_LIST_IN_A_CELL = re.compile(r"\d+(?: \d+){2,}|[\[({](?:\d+|(['\"]).*\1),.*[\])}]")
_ROWS_TO_JUDGE = 20
_WITH_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(?P<mark>[.,])\d{3}(?:(?P=mark)\d{3})*(?:[.,]\d+)?")
_WEIGHT_WORDS = {"True": 1.0, "False": 0.0} | dict.fromkeys(["", "n/a", *MISSING], 1.0)

_COMMENT = re.compile(r"\s*[#%](\s|$|[#%])")  # "#tag" is a name.
_ATTRIBUTES = re.compile(r"([ \t,;])\{(?:.*'weight': (?:np\.\w+\()?([^,})]+)|'|\}).*")  # networkx
_SOURCE, _TARGET, _WEIGHT = (  # The likelier names first.
    [rf"#?{name}[ _]?(?:node)?[ _]?(?:id|name)?" for name in names.split()]
    for names in (
        "source src from origin start head citing (?:node|id|vertex)_?\\s?1 u row",
        "target dst dest destination to end tail cited (?:node|id|vertex)_?\\s?2 v column",
        "weights? count strength value",
    )
)
_ADVICE = "name or number the source, the target and any weight, as in --columns 1-2 (columns)"
_SECONDS_SINCE_1970 = re.compile(r"[0-9]{9,13}")

_BANNER = re.compile(r"\s*%%?MatrixMarket (.*)", re.IGNORECASE)
_MATRIX_HEADER = ["row", "column", "weight"]
_NUMBERS = re.compile(r"(?:[0-9\s,;:]|->)+")  # As in "1: 2, 3", which has two separators.
_ARROW = re.compile(r"->|:\s|:$")


class Events(NamedTuple):
    place: Callable[[int], str]  # Names a row, by its number.
    columns: dict[str, list[Any]]  # "number", "user" and "item", and any "time" and "weight".


Edge = tuple[str, str, float]
Record = list[str] | Events | Edge


def records_in(
    table: Table, options: ReadingOptions, summary: Summary, has_sides: bool = False
) -> Iterator[Record]:
    """Yields a table's records. `has_sides` is the default for the option `bipartite`."""
    bipartite = True if has_sides and options.bipartite is None else options.bipartite
    if options.format == "events":
        yield from _events_in(table, list(options.event_columns))
    elif options.format in ("baskets", "histories"):
        yield from _baskets_in(table)
    elif options.format == "edges" or table.header == _MATRIX_HEADER:
        yield from _edges_in(table, bipartite, summary)
    else:
        yield from _edges_of_lists(table, bool(bipartite), summary)
    if table.sample:
        sides = ", two sides" if bipartite else ""
        summary.layouts[table.describe() + sides] += 1


def records_in_text(
    name: str, chunks: Iterator[str], options: ReadingOptions, summary: Summary
) -> Iterator[Record]:
    """Reads a text file as a table, as JSON Lines, or as a Matrix Market file."""
    head = next(chunks, "")
    chunks = chain([head], chunks)
    if JSON_START.match(head):
        return records_in(read_json_lines(name, chunks, options), options, summary)
    banner = _BANNER.match(head)
    if not (options.is_graph and banner):
        table = read_table(name, chunks, options, _KINDS[options.format])
        has_sides = options.is_graph and head.startswith("% bip ")  # As KONECT marks it.
        return records_in(table, options, summary, has_sides)

    form = banner[1].lower()
    layout = ReadingOptions(separator=SPACES, header=False)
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

    table = Table(name, _MATRIX_HEADER, rows(), options.wanted, "Matrix Market")
    return records_in(table, options, summary, sizes[0] != sizes[1])


def edges_in_objects(graph: Any, options: ReadingOptions, summary: Summary) -> Iterator[Record]:
    """Reads tuples, a dict of each node's neighbours, or a sparse matrix."""
    is_symmetric = options.format == "edges" and not (options.directed or options.bipartite)

    def spelled(number: int, row: Any) -> Row:
        if is_symmetric and isinstance(row, Set) and len(row) == 2:
            row = in_order(row)
        if isinstance(row, str | bytes | dict | set | frozenset) or not isinstance(row, Iterable):
            raise InputError(f"row {number} of a graph must be a tuple or a list, got {row!r:.60}")
        if options.format == "adjacency":  # The neighbours may be one collection.
            row = [*chain(*(in_order(x) if _is_collection(x) else [x] for x in row))]
            if len({isinstance(node, tuple) for node in row}) > 1:
                raise InputError(
                    f"a tuple in {row!r:.60} may be a node, or a node and its weight; give "
                    '(source, target, weight) with format="edges"'
                )
        return number, [as_cell(x.get("weight") if isinstance(x, Mapping) else x) for x in row]

    is_matrix = hasattr(graph, "tocoo")
    if is_matrix:
        entries = graph.tocoo()
        graph = zip(entries.row, entries.col, entries.data.astype(float), strict=True)
    elif options.format == "adjacency" and hasattr(graph, "items"):
        graph = ((node, *in_order(x)) if is_list(x) else x for node, x in graph.items())
    elif isinstance(graph, dict):  # Iterating would drop its values.
        raise InputError('a dict needs format="adjacency"; give edges as (source, target, weight)')
    rows = (spelled(*each) for each in enumerate(graph, 1))
    table = Table("graph", _MATRIX_HEADER if is_matrix else [], rows, options.wanted, "")
    return records_in(table, options, summary, is_matrix and len({*entries.shape}) > 1)


def _is_collection(cell: Any) -> bool:
    """Whether a cell holds several nodes. A tuple is one node, as in networkx's grids."""
    return isinstance(cell, list | Set | Mapping) or getattr(cell, "ndim", 0) > 0


def _events_in(table: Table, roles: Sequence[str]) -> Iterator[Events]:
    """Yields the events in batches. `roles` names the table's columns in use."""
    columns, width = table.columns, table.width
    if table.sample and not len(columns) == len({*columns}) == len(roles):
        raise InputError(
            f"{', '.join(roles)} must each name one column of its own, and of {table.name!r} "
            f"they name {table.describe()}"
        )
    while table.sample:
        # One flat list: the garbage collector would scan a list for each row, again and again.
        numbers, cells = [], list[str]()
        pick = itemgetter(*columns)
        for number, row in islice(table.rows, _BATCH_EVENTS):
            if len(row) > width and table.header:
                raise InputError(
                    f"{table.place(number)} has more cells than its header: {row!r:.120}; an event "
                    "has one item, and a cell that holds the separator needs quotes"
                )
            numbers.append(number)
            cells += pick(row if len(row) >= width else row + [""] * width)
        if not numbers:
            return
        batch: dict[str, list[Any]] = {role: cells[i :: len(roles)] for i, role in enumerate(roles)}
        if "clock" in batch:
            batch["time"] = list(map(_date_and_clock, batch["time"], batch.pop("clock")))
        if "weight" in batch:
            batch["weight"] = _event_weights(table, numbers, batch["weight"])
        yield Events(table.place, {"number": numbers, **batch})


def _date_and_clock(date: str, clock: str) -> str:
    if not date or not clock or date in MISSING or clock in MISSING:
        return ""
    day, _, zone = date.partition(" 00:00:00")  # pandas holds a date as its midnight.
    return f"{day} {clock.removeprefix('0 days ')}{zone}"


def _event_weights(table: Table, numbers: list[int], cells: list[str]) -> list[float]:
    first_rows = dict(zip(reversed(cells), reversed(numbers), strict=True))
    weights = {cell: _weight(cell, table, first_rows[cell]) for cell in dict.fromkeys(cells)}
    return list(map(weights.__getitem__, cells))


def _weight(cell: str, table: Table, number: int, of_edge: bool = False) -> float:
    """Parses a weight, with either mark for decimals and for thousands. A missing one is 1."""
    if cell.isdecimal() and len(cell) < 20:  # The usual case.
        return float(cell)
    value = _WEIGHT_WORDS.get(cell, as_number(cell))
    grouped = _WITH_THOUSANDS.fullmatch(cell)
    if grouped and (value is None or _marks_thousands(grouped["mark"], table, number, cell)):
        value = as_number(cell.replace(grouped["mark"], ""))
    if value is not None and isfinite(value) and (value >= 0 or not of_edge):
        return value
    rule = "a weight must be a number" + (" of at least 0" if of_edge else "")
    advice = f"; if that is no weight, {_ADVICE}" if of_edge else ""
    raise InputError(f"{rule}, and {table.place(number)} has {cell!r:.40}{advice}")


def _marks_thousands(mark: str, table: Table, number: int, cell: str) -> bool:
    """Whether 1,200 or 1.200 is 1200. The other weights decide, or else the file's separator."""
    if table.decimal_marks:
        return mark not in table.decimal_marks
    if table.separator == ";" or (mark == "," and table.separator != ","):
        raise InputError(
            f"the {mark!r} in {cell!r}, in {table.place(number)}, may mark thousands or decimals; "
            "write the weights in another way"
        )
    return mark == ","


def as_sentences(baskets: Iterable[Sequence[str]], summary: Summary) -> Iterator[list[str]]:
    """Yields each basket of two or more items, sorted so that their order changes nothing."""
    for items in with_pairs((sorted({*basket} - {""}) for basket in baskets), "basket"):
        if len(items) > 1:
            summary.found["baskets"] += 1
            yield items
        else:
            summary.left_out["baskets of under two items"] += 1


def with_pairs(rows: Iterable[Any], kind: str) -> Iterator[Any]:
    """Yields the rows, and raises at the end if none had two items, or the items are 0 and 1."""
    rows, longest, has_only_marks = iter(rows), "", False
    for items in rows:
        yield items
        if len(items) > 1 and not {*items} <= {"0", "1"}:
            return (yield from rows)
        longest = max([longest, *items], key=len)
        has_only_marks |= len(items) > 1
    if has_only_marks:
        raise InputError(
            "the only items are 0 and 1; for a matrix of users x items, give it as a NumPy array "
            'or a sparse matrix, with format="events"'
        )
    raise InputError(
        f"there are no pairs to learn from: no {kind} holds two items, and the longest item is "
        f"{longest!r:.60}; a row is a {kind}, with each item in a cell of its own: in a file "
        f"give --separator, and in a frame a column of lists; {_IF_EVENTS}"
    )


def _baskets_in(table: Table) -> Iterator[list[str]]:
    """Yields each row's items. Refuses what looks like a matrix, an event log or lists in cells."""
    header, name = table.header, table.name
    if not table.parts:
        is_numbered = are_numbered(header[1:]) and not are_numbered(header)
        start = 1 if is_numbered or header[:1] == [""] else 0  # After a label, or pandas' index.
        table.parts = [slice(1, None)] if start else []
        _refuse_other_tables(table, start, is_numbered or are_numbered(header) or len(header) == 1)
    cells = [cell for row in table.sample for cell in table.pick(row)[-1:]]
    lists = list(filter(_LIST_IN_A_CELL.fullmatch, cells))
    if 2 * len(lists) > len(cells):
        raise InputError(
            f"{name!r} has a whole list in one cell, as in {lists[0]!r:.60}; give each item a cell "
            "of its own, or in Python, give the lists"
        )
    return (table.pick(cells) for _, cells in table.rows)


def _refuse_other_tables(table: Table, start: int, has_item_header: bool) -> None:
    """Judges the columns from `start` on. An item header is one name, or "Item 1, Item 2"."""
    header, name = table.header, table.name
    rows = [cells[start:] for cells in table.sample if len(cells) > 1]
    if header and is_indicator_matrix(rows) and table.width > start + 1 + has_item_header:
        raise InputError(
            f"{name!r} has a column for each item; list each basket's items instead, or in Python, "
            'give its cells as a sparse matrix, with format="events"'
        )
    has_ids = _starts_with_ids(rows) or (not has_item_header and _has_label_column(rows))
    if header and not has_item_header:
        is_refused = has_ids or find_name(header[start:], _LOG_NAME) is not None
    else:
        is_refused = has_ids and not start and table.width > 1 and len(header) != 1
    if is_refused:
        raise InputError(
            f"some columns of {name!r} may hold ids or times rather than items: it begins "
            f"{header or table.first_row!r:.120}; name the items' columns, as in --columns 2- "
            f"(columns='2-') or 1- for all, and if a first row is data, give --no-header; "
            f"{_IF_EVENTS}"
        )


def _starts_with_ids(rows: list[list[str]]) -> bool:
    """Whether the first cells all differ, as users' ids do, though the second ones often recur."""
    firsts, seconds = ({cell for row in rows for cell in row[i : i + 1]} for i in (0, 1))
    return len(firsts) == len(rows) >= _ROWS_TO_JUDGE and len(seconds) < 0.7 * len(rows)


def _is_basket_header(rows: Sequence[Row]) -> bool:
    first, *below = [cells for _, cells in rows]
    names = _LOG_NAME if {*map(len, below)} == {len(first)} else _ID_NAME
    is_named = find_name(first, names) is not None or is_indicator_matrix(below)
    return is_named and len(first) > 1 and {*first}.isdisjoint(chain(*below))


def _has_label_column(rows: list[list[str]]) -> bool:
    """Whether the first column numbers the rows, or it or the last shares nothing with the rest."""
    if len(rows) > 3 and are_numbered([row[0] for row in rows]):
        return True
    if len(rows) < 3 or len({*chain(*rows)}) >= 0.8 * sum(map(len, rows)):
        return False  # With so few repeats, any column would do.
    return any(
        {row[end] for row in rows}.isdisjoint(chain(*(row[rest] for row in rows)))
        for end, rest in ((0, slice(1, None)), (-1, slice(-1)))
    )


def _edges_in(table: Table, bipartite: bool | None, summary: Summary) -> Iterator[Edge]:
    """Reads an edge from each row."""
    is_guessed = not (table.parts or table.header)  # Nothing says what the columns hold.
    columns = table.columns or _find_columns(table)
    if len(columns) not in (2, 3):
        raise InputError(f"an edge has two or three columns, not {len(columns)}; {_ADVICE}")
    table.parts = [slice(index, index + 1) for index in columns]
    source, target, weight = [*columns, maxsize][:3]
    width = len(table.header) or (3 if is_guessed else maxsize)
    names = [table.header[index].lower() for index in columns[:2] if table.header]
    if len({*names} - {""}) != 2 or are_numbered(names):
        names = ["source", "target"]
    left, right = (f"{name}:" if bipartite else "" for name in names)
    are_alike = names[0][:3] == names[1][:3] or len(_find_ends(names)) == 2
    may_differ = bipartite is None and not are_alike
    if is_guessed and _SECONDS_SINCE_1970.fullmatch("".join(table.first_row[2:3])):
        raise InputError(f"the third column of {table.name!r} may hold weights or times; {_ADVICE}")

    sources, targets = set(), set()
    zeros = gaps = 0
    last_end = max(source, target)
    for line, cells in table.rows:
        if not (last_end < len(cells) <= width and cells[source] and cells[target]):
            if is_guessed or len(cells) > width:
                raise InputError(
                    f"{table.place(line)} is not an edge: it has {cells!r:.80}; {_ADVICE}, give "
                    "--separator, or for a node and all its neighbours, --format adjacency"
                )
            gaps += 1
        elif value := _weight(cells[weight], table, line, True) if weight < len(cells) else 1.0:
            if may_differ:
                sources.add(cells[source])
                targets.add(cells[target])
            yield left + cells[source], right + cells[target], value
        elif is_guessed and not table.decimal_marks:  # It may be the key of a MultiGraph's edge.
            raise InputError(f"the 0 in {table.place(line)} may be a weight or not; {_ADVICE}")
        else:
            zeros += 1

    summary.left_out.update({"edges of weight 0": zeros, "rows that lack a node": gaps})
    if gaps:
        warn(f"left out {gaps:,} rows of {table.name!r} that lack a source or a target")
    if shared := min(filter(str.isdecimal, sources & targets), default=None):
        raise InputError(
            f"{names[0]} {shared} and {names[1]} {shared} of {table.name!r} may be one node; "
            "say whether they differ with --bipartite or --no-bipartite (bipartite=True or False)"
        )


def _find_columns(table: Table) -> list[int]:
    """Returns the columns of the source, the target and any weight, by name or by position."""
    header = table.header
    start = 1 if header[:1] == [""] else 0  # pandas' index has no name.
    if header[start:] in ([], ["0", "1", "2"]):
        return [start, start + 1, start + 2]
    source, target, weight = (find_name(header, *names) for names in (_SOURCE, _TARGET, _WEIGHT))
    if source is None or target is None:
        source, target = start, start + 1
        if (len(header), weight) not in ((target + 1, None), (target + 2, target + 1)):
            raise InputError(f"{table.name!r} has the columns {header!r:.160}; {_ADVICE}")
    if weight is not None:
        return [source, target, weight]
    for index, name in enumerate(header):
        cells = [cell for row in table.sample for cell in row[index : index + 1]]
        is_other = index not in (source, target) and not re.fullmatch(r"|(.*[ _])?id", name.lower())
        if is_other and cells and None not in map(as_number, cells):
            raise InputError(f"column {name!r:.60} of {table.name!r} may hold weights; {_ADVICE}")
    return [source, target]


def _find_ends(cells: list[str]) -> list[int]:
    """Returns the positions of the cells that have a usual name of a source and of a target."""
    return [i for names in (_SOURCE, _TARGET) if (i := find_name(cells, *names)) is not None]


def _is_edge_header(rows: Sequence[Row]) -> bool:
    first, *below = [cells for _, cells in rows]
    ends = _find_ends(first)
    nodes = chain(*(cells[i : i + 1] for cells in below if cells != first for i in ends))
    return len(ends) == 2 and {first[index] for index in ends}.isdisjoint(nodes)


def _without_comments(line: str) -> str:
    """Drops a comment, and all of networkx's attributes but the weight."""
    if "{" in line and (found := _ATTRIBUTES.match(line, line.index("{") - 1)):
        line = line[: found.start()] + found.expand(r"\1\2\n")
    return "" if ("#" in line or "%" in line) and _COMMENT.match(line) else line


def _edges_of_lists(table: Table, bipartite: bool, summary: Summary) -> Iterator[Edge]:
    """Reads adjacency lists: a node and its neighbours in each row."""
    below = table.sample[1:]
    if table.width > 2 and {*map(len, below)} == {table.width} and is_indicator_matrix(below):
        raise InputError(f"{table.name!r} is a dense matrix; give scipy.sparse.csr_array of it")
    has_arrows = all(_ARROW.search(cells[0]) for cells in table.sample if cells)
    left, right = ("source:", "target:") if bipartite else ("", "")
    for cells in filter(None, (table.pick(row) for _, row in table.rows)):
        if _NUMBERS.fullmatch(text := " ".join(cells)) and cells[0]:
            cells = re.findall("[0-9]+", text) or [""]
        elif has_arrows:
            cells[:1] = map(str.strip, _ARROW.split(cells[0], maxsplit=1))
        neighbours = [cell for cell in cells[1:] if cell and cells[0]]
        summary.left_out["rows that lack a node"] += 0 if neighbours else 1
        yield from ((left + cells[0], right + each, 1.0) for each in neighbours)


_KINDS = {
    "baskets": Kind(_is_basket_header),
    "histories": Kind(_is_basket_header),
    "events": Kind(rows="records"),
    "edges": Kind(_is_edge_header, _without_comments, "records"),
    "adjacency": Kind(clean=lambda line: "" if line.startswith("#") else line),
}
