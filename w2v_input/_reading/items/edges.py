"""Reads the edges of a graph from a table with a row for each."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain
from math import inf
from sys import maxsize

from ..._util.errors import InputError, warn
from ..summary import Summary
from ..tables.cells import are_numbered, as_weight, find_name
from ..tables.splitting import Kind
from ..tables.table import Row, Table

Edge = tuple[str, str, float]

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


def edges_in(table: Table, bipartite: bool | None, summary: Summary) -> Iterator[Edge]:
    is_guessed, columns = not (table.parts or table.header), table.columns or _find_columns(table)
    if len(columns) not in (2, 3):
        raise InputError(f"an edge has two or three columns, not {len(columns)}; {_ADVICE}")
    table.parts = [slice(index, index + 1) for index in columns]
    source, target, weight = [*columns, maxsize][:3]
    width = len(table.header) or (3 if is_guessed else maxsize)
    names = [table.header[index].lower() for index in columns[:2] if table.header]
    names = names if len({*names} - {""}) == 2 and not are_numbered(names) else ["source", "target"]
    left, right = (f"{name}:" * bool(bipartite) for name in names)
    are_alike = names[0][:3] == names[1][:3] or len(_find_ends(names)) == 2
    may_differ = bipartite is None and not are_alike
    if is_guessed and _SECONDS_SINCE_1970.fullmatch("".join(table.first_row[2:3])):
        warn(f"the third column of {table.name!r} weighs the edges, but may hold times; {_ADVICE}")
    sources, targets, zeros, gaps = set(), set(), 0, 0
    last_end = max(source, target)
    for line, cells in table.rows:
        if not (last_end < len(cells) <= width and cells[source] and cells[target]):
            if is_guessed or len(cells) > width:
                raise InputError(
                    f"{table.place(line)} is not an edge: it has {cells!r:.80}; {_ADVICE}, give "
                    "--separator, or for a node and all its neighbours, --format adjacency"
                )
            gaps += 1
        elif value := _weight(cells[weight], table, line) if weight < len(cells) else 1.0:
            if may_differ:
                sources.add(cells[source])
                targets.add(cells[target])
            yield left + cells[source], right + cells[target], value
        else:
            zeros += 1
    summary.left_out.update({"edges of weight 0": zeros, "rows that lack a node": gaps})
    if gaps:
        warn(f"left out {gaps:,} rows of {table.name!r} that lack a source or a target")
    if zeros and is_guessed:  # They may be the keys of a MultiGraph.
        warn(f"left out {zeros:,} edges of {table.name!r} as of weight 0; to keep them, {_ADVICE}")
    if shared := min(filter(str.isdecimal, sources & targets), default=None):
        warn(
            f"{names[0]} {shared} and {names[1]} {shared} of {table.name!r} are read as one node; "
            "say whether they differ with --bipartite or --no-bipartite (bipartite=True or False)"
        )


def _weight(cell: str, table: Table, line: int) -> float:
    value = as_weight(cell)
    if value is None or not 0 <= value < inf:
        raise InputError(
            f"a weight must be a number of at least 0, and {table.place(line)} has {cell!r:.40}; "
            f"if that is no weight, {_ADVICE}"
        )
    if "," in cell and re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell):
        warn(f"a weight such as 1,200 in {table.name!r} is read as 1.2")
    return value


def _find_columns(table: Table) -> list[int]:
    header = table.header
    start = 1 if header[:1] == [""] else 0  # pandas' index has no name.
    if header[start:] in ([], ["0", "1", "2"]):
        return [start, start + 1, start + 2]
    source, target, weight = (find_name(header, *names) for names in (_SOURCE, _TARGET, _WEIGHT))
    if source is None or target is None:
        source, target = start, start + 1
        if (len(header), weight) not in ((target + 1, None), (target + 2, target + 1)):
            raise InputError(f"{table.name!r} has the columns {header!r:.160}; {_ADVICE}")
    unused = [name for index, name in enumerate(header) if name and index not in (source, target)]
    if unused and weight is None:
        warn(f"all edges of {table.name!r} count alike; to use {unused[0]!r:.60}, {_ADVICE}")
    return [source, target] if weight is None else [source, target, weight]


def _find_ends(cells: list[str]) -> list[int]:
    return [i for names in (_SOURCE, _TARGET) if (i := find_name(cells, *names)) is not None]


def _names_the_ends(rows: Sequence[Row]) -> bool:
    first, *below = [cells for _, cells in rows]
    ends = _find_ends(first)
    nodes = chain(*(cells[i : i + 1] for cells in below if cells != first for i in ends))
    return len(ends) == 2 and {first[index] for index in ends}.isdisjoint(nodes)


def _without_comments(line: str) -> str:
    if "{" in line and (found := _ATTRIBUTES.match(line, line.index("{") - 1)):
        line = line[: found.start()] + found.expand(r"\1\2\n")
    return "" if ("#" in line or "%" in line) and _COMMENT.match(line) else line


EDGES = Kind(_names_the_ends, _without_comments, "records")
