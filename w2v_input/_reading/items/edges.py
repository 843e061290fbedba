"""Reads the edges of a graph, from files and from tuples."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

from ..._util.errors import InputError, warn
from ..cells import as_number
from .rows import ROWS_TO_JUDGE, Row, are_numbered, read_rows

Edge = tuple[str, str, float]

_MAX_TITLES = 5
_COMMENT = re.compile(r"\s*[#%](\s|$|[#%])")  # "#tag" is a name.
_ATTRIBUTES = re.compile(r"(?<=\S)[ \t,;](?:\{\}|\{'.*\})\s*$")  # From networkx's write_edgelist.
_WEIGHT_ATTRIBUTE = re.compile(r"(.)\{(?:.*, )?'weight': (?:np\.\w+\()?([^,})]+)")
_PERHAPS_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
_COLUMN_NAMES = [
    re.compile(rf"#?(?:{names})[ _]?(?:node)?[ _]?(?:id|name)?", re.IGNORECASE)
    for names in (
        r"source|src|from|start|head|citing|(?:node|id|vertex)[ _]?1",
        r"target|dst|dest|destination|to|end|tail|cited|(?:node|id|vertex)[ _]?2",
        r"weights?|count|strength|value",
    )
]


class _Columns(NamedTuple):
    source: int = 0
    target: int = 1
    weight: int | None = 2
    width: int = 3  # At most.


def edges_in(name: str, chunks: Iterator[str], separator: str | None) -> Iterator[Edge]:
    rows = read_rows(name, chunks, separator, _without_comments)
    head = list(itertools.islice(rows, ROWS_TO_JUDGE))
    start, columns = _find_columns(name, head)
    source, target, weight, width = columns
    is_warned = False
    for line, cells in itertools.chain(head[start:], rows):
        if not (max(source, target) < len(cells) <= width and cells[source] and cells[target]):
            raise InputError(
                f"line {line:,} of {name!r} is not an edge: it has {cells!r:.80}, in place of two "
                "nodes and perhaps a weight; other columns need a header with source and target"
            )
        given = cells[weight] if weight is not None and weight < len(cells) else ""
        value = as_number(given) if given else 1.0
        if value is None or not 0 <= value < math.inf:
            raise _bad_weight(f"line {line:,} of {name!r}", given)
        if "," in given and not is_warned and _PERHAPS_THOUSANDS.fullmatch(given):
            warn(f"the weight {given!r} on line {line:,} of {name!r} is read as {value}")
            is_warned = True
        yield cells[source], cells[target], value


def checked_edges(edges: Iterable[Any]) -> Iterator[Edge]:
    for number, edge in enumerate(edges, 1):
        parts = list(edge) if isinstance(edge, Iterable) and not isinstance(edge, str) else []
        if len(parts) not in (2, 3):
            raise InputError(
                f"edge {number} must be (source, target) or (source, target, weight), "
                f"got {edge!r:.60}"
            )
        for node in parts[:2]:
            if not isinstance(node, str | Integral) or node == "":
                raise InputError(f"nodes must be names or integers; edge {number} has {node!r:.60}")
        weight = parts[2] if len(parts) == 3 else None
        weight = weight.get("weight") if isinstance(weight, Mapping) else weight
        if not (weight is None or (isinstance(weight, Real) and 0 <= float(weight) < math.inf)):
            raise _bad_weight(f"edge {number}", weight)
        yield str(parts[0]), str(parts[1]), 1.0 if weight is None else float(weight)


def _bad_weight(place: str, weight: object) -> InputError:
    return InputError(f"a weight must be a number of at least 0, and {place} has {weight!r:.40}")


def _without_comments(line: str) -> str:
    if _COMMENT.match(line):
        return ""
    if "{" in line and (attributes := _ATTRIBUTES.search(line)):
        weight = _WEIGHT_ATTRIBUTE.match(attributes[0])
        return line[: attributes.start()] + (weight[1] + weight[2] if weight else "")
    return line


def _find_columns(name: str, head: Sequence[Row]) -> tuple[int, _Columns]:
    """Returns the index of the first edge, below any titles and header, and the columns to use."""
    start = next((i for i, row in enumerate(head[: _MAX_TITLES + 1]) if len(row.cells) > 1), 0)
    first, *below = [row.cells for row in head[start:]] or [[]]
    source, target, weight = (
        next((i for i, cell in enumerate(first) if pattern.fullmatch(cell)), None)
        for pattern in _COLUMN_NAMES
    )
    if not _is_header(first, below, is_named=source is not None and target is not None):
        return start, _Columns()
    if source is None or target is None:
        source = int(not first[0])  # pandas writes its index under no name.
        target = source + 1
        if (len(first), weight) not in ((target + 1, None), (target + 2, target + 1)):
            raise InputError(
                f"{name!r} has the columns {first!r:.120}; call the two that hold the nodes "
                "source and target, and one that weighs the edges weight"
            )
    unused = [c for i, c in enumerate(first) if c and i not in (source, target, weight)]
    if unused and weight is None:
        advice = f"to weigh them by {unused[0]!r:.60}, call it weight"
        warn(f"all edges of {name!r} count alike; {advice}")
    return start + 1, _Columns(source, target, weight, len(first))


def _is_header(first: list[str], below: list[list[str]], is_named: bool) -> bool:
    """Detects a header: names that never recur, and are well known, numbered or above numbers."""
    if any(as_number(cell) is not None for cell in first):
        return False
    if not {*filter(None, first)}.isdisjoint(itertools.chain(*(cells[:2] for cells in below))):
        return False
    if is_named:
        return True
    # "person1, person2" heads a list of names, but is an edge among "person3" and "person4".
    stem = first[0][:-1] if are_numbered(first[:2]) else None
    if stem and below and not below[0][0].startswith(stem):
        return True
    return len(below) > 1 and any(
        all(as_number(cell) is not None for cell in column) for column in zip(*below, strict=False)
    )
