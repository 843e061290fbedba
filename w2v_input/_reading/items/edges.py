"""Reads the edges of a graph from a table with a row for each."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain
from math import inf
from sys import maxsize

from ..._util.errors import InputError, warn
from ..summary import Summary
from ..tables.cells import are_numbered, as_number, find_name
from ..tables.splitting import Kind
from ..tables.table import Row, Table

Edge = tuple[str, str, float]

_COMMENT = re.compile(r"\s*[#%](\s|$|[#%])")  # "#tag" is a name.
_ATTRIBUTES = re.compile(r"([ \t,;])\{(?:.*?'weight': (?:np\.\w+\()?([^,})]+)|'|\}).*")  # networkx
_NAMES = [
    rf"#?(?:{names})[ _]?(?:node)?[ _]?(?:id|name)?"
    for names in (
        r"source|src|from|origin|start|head|citing|row|(?:node|id|vertex)[ _]?1",
        r"target|dst|dest|destination|to|end|tail|cited|column|(?:node|id|vertex)[ _]?2",
        r"weights?|count|strength|value",
    )
]
_ADVICE = "name the source, the target and any weight, as in --columns 1,2 (columns=[1, 2])"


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
    may_differ = bipartite is None and None in (find_name(names, each) for each in _NAMES[:2])
    sources, targets, zeros, gaps = set(), set(), 0, 0
    for line, cells in table.rows:
        if not (max(source, target) < len(cells) <= width and cells[source] and cells[target]):
            if is_guessed or len(cells) > width:
                raise InputError(
                    f"{table.place(line)} is not an edge: it has {cells!r:.80}; {_ADVICE}, or "
                    "for a node and all its neighbours, give --format adjacency"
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
    if (value := as_number(cell or "1")) is None or not 0 <= value < inf:
        raise InputError(
            f"a weight must be a number of at least 0, and {table.place(line)} has {cell!r:.40}; "
            f"if that is no weight, {_ADVICE}"
        )
    if "," in cell and re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell):
        warn(f"a weight such as 1,200 in {table.name!r} is read as 1.2")
    return value


def _find_columns(table: Table) -> list[int]:
    header = table.header
    if not header or header[not header[0] :] == ["0", "1", "2"]:
        return [index + (header[:1] == [""]) for index in range(3)]
    source, target, weight = (find_name(header, names) for names in _NAMES)
    if source is None or target is None:
        source, target = (0, 1) if header[0] else (1, 2)  # pandas' index has no name.
        if (len(header), weight) not in ((target + 1, None), (target + 2, target + 1)):
            raise InputError(f"{table.name!r} has the columns {header!r:.160}; {_ADVICE}")
    unused = [name for index, name in enumerate(header) if name and index not in (source, target)]
    if unused and weight is None:
        warn(f"all edges of {table.name!r} count alike; to use {unused[0]!r:.60}, {_ADVICE}")
    return [source, target] if weight is None else [source, target, weight]


def _is_header(rows: Sequence[Row]) -> bool:
    first, *below = [cells for _, cells in rows]
    ends = [index for names in _NAMES[:2] if (index := find_name(first, names)) is not None]
    nodes = chain(*(cells[i : i + 1] for cells in below if cells != first for i in ends))
    return len(ends) == 2 and {first[index] for index in ends}.isdisjoint(nodes)


def _without_comments(line: str) -> str:
    if "{" in line and (found := _ATTRIBUTES.match(line, line.index("{") - 1)):
        line = line[: found.start()] + found.expand(r"\1\2\n")
    return "" if ("#" in line or "%" in line) and _COMMENT.match(line) else line


EDGES = Kind(_is_header, _without_comments)
