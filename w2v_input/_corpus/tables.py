"""`Table`, what its cells mean, and the reader of tables that are text, such as CSV.

That detects the separator, the quoting, any title rows and the header. Where a file can be read in
two ways, it stops, and names the option that settles it.
"""

import io
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from importlib.util import find_spec, module_from_spec
from itertools import chain, dropwhile, islice
from operator import methodcaller, not_
from statistics import mode
from typing import Any, Literal, NamedTuple

import numpy as np

from .._io.errors import InputError
from .files import composed, whole_lines
from .options import ReadingOptions

Row = tuple[int, list[str]]  # Its line, and its cells.

SPACES = " "  # As a separator: any amount of white space.
_SAMPLE_ROWS = 200  # They decide how a table is read.
_RANGE = re.compile(r"([0-9]{1,9})(-([0-9]{1,9})?)?")
_MAX_TITLES = 20
_ONE_COLUMN = "\x1f"  # A separator that no text has.
_SEPARATORS = "\t;,|"  # The later ones are also punctuation, so an earlier one wins a tie.
_DOUBLE_COLONS = re.compile(r"\w+::")  # As MovieLens has them.
_SPACED_LINE_RATIO = 3  # From this ratio on, a separator may be just a part of some names.
_SAY_WHICH = "say which with --separator (separator)"
_SEPARATOR_HINT = re.compile(r'sep=([^"\n])\n')  # A first line for Excel.
_BRACKETED = re.compile(r'\[\s*(\n|[\["\'{])|(\[.*\]|\{.*\}),? *(\n|\Z)')

# How R, pandas, spreadsheets and databases write a missing value.
MISSING = {"NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "NaT", "None", "null", "NULL", r"\N"}
_DATE = re.compile(r"[0-9]+[-/.][0-9]+[-/.][0-9]+")
# Whole numbers as pandas, NumPy and R write floats. Zeros in front show that it is text.
_AS_FLOAT = re.compile(r"-?(?:(?:0|[1-9][0-9]{0,40})(?:\.0+|,0)|[0-9](?:\.[0-9]+)?e\+[0-9]{2})")
_GROUPED = re.compile(r"-?[1-9][0-9]{0,2}[.,][0-9]{3}")  # Thousands, or three decimals.
_INDICATORS = {"0", "1", "true", "false", "t", "f", "yes", "no", "x", "?"}


def is_missing(value: object) -> bool:
    """Whether a value is None, NaN, or pandas' NA or NaT."""
    is_nan = isinstance(value, float | np.floating | Decimal) and value != value
    return is_nan or type(value).__name__ in ("NoneType", "NAType", "NaTType")


def as_cell(value: object) -> str:
    """Spells a Python value as a file would have it. A whole number has no decimal point."""
    if is_missing(value):
        return ""
    if isinstance(value, float | np.floating | Decimal):
        return str(int(value) if float(value).is_integer() else float(value))
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def as_ids(cells: Sequence[str], separator: str = "") -> list[str]:
    """Strips and composes cells, writes "2" for "2.0", and drops empty last ones."""
    text = "\t".join(cells)
    ids = list(map(str.strip, cells))
    if not text.isascii():
        ids = [composed(cell).replace("\xa0", " ") for cell in ids]
    if ".0" in text or ",0" in text or "e+" in text:
        ids = [_whole(cell, separator) if _AS_FLOAT.fullmatch(cell) else cell for cell in ids]
    if "NULL" in text or r"\N" in text:  # How databases write an empty cell.
        ids = ["" if cell in ("NULL", r"\N") else cell for cell in ids]
    while ids and not ids[-1]:
        ids.pop()
    return ids


def _whole(cell: str, separator: str) -> str:
    if separator == ";" and _GROUPED.fullmatch(cell):  # In such a file, 2.000 may be 2000.
        return cell
    number = Decimal(cell.replace(",", "."))
    return str(int(number)) if number == int(number) else cell


def as_number(cell: str) -> float | None:
    """Parses a number, reading a comma as a decimal point. Returns None if it is not one."""
    try:
        return float(cell.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return None


def are_numbered(cells: Sequence[str]) -> bool:
    """Whether cells count up from 0 or 1, alone or after a name: "Item 1", "Item 2" and so on."""
    if len(cells) < 2:
        return False
    name = cells[0][:-1]
    numbered = [f"{name}{number}" for number in range(len(cells) + 1)]
    return list(cells) in (numbered[:-1], numbered[1:])


def find_name(cells: Sequence[str], *patterns: str) -> int | None:
    """Returns the position of a cell that matches, in any case. Earlier patterns come first."""
    for pattern in patterns:
        for index, cell in enumerate(cells):
            if re.fullmatch(pattern, cell.strip(), re.I):
                return index
    return None


def is_indicator_matrix(rows: Sequence[list[str]]) -> bool:
    """Whether rows hold only marks such as 0 and 1, or sparse counts, after their first cell."""
    cells = [cell.lower() for row in rows for cell in row[1:] if cell]
    are_counts = len({*map(len, rows)}) == 1 and 2 * cells.count("0") > len(cells)
    spanned = sum(len([*dropwhile(not_, row[1:])]) for row in rows)  # Padding is at one end.
    is_pivot = 2 * len(cells) < spanned and None not in map(as_number, {*cells})  # With no zeros.
    return bool(cells) and (are_counts or is_pivot or {*cells} <= _INDICATORS)


class Table:
    """Rows that can be read once. `sample` holds the cells of the first ones."""

    separator = ""  # `read_table` sets it. Without one, the cells came as Python values.

    def __init__(
        self, name: str, header: list[str], rows: Iterable[Row], wanted: Sequence[str], layout: str
    ) -> None:
        """`wanted` names columns. `layout` describes a file of lines, and is empty for a frame."""
        self.name, self.header, self.layout = name, header, layout
        rows = iter(rows)
        first = list(islice(rows, _SAMPLE_ROWS))
        self.sample = [cells for _, cells in first]
        self.rows = chain(first, rows)
        self.first_row = self.sample[0] if self.sample else []
        self.width = len(header or max(self.sample, key=len, default=[]))
        # Numbers are taken for names only if all of them are, as in a DataFrame without names.
        are_names = all(find_name(header, re.escape(each)) is not None for each in wanted)
        self.parts = [self._find(each, are_names) for each in wanted if self.width]
        if are_names and len(wanted) > 1 and "0" in header and "0" not in wanted:
            raise InputError(
                f"the columns {wanted} of {name!r} may be names or positions; give positions from "
                "1 as ranges, such as 1-2, or 2-2 for one column"
            )

    @property
    def columns(self) -> list[int]:
        return [index for part in self.parts for index in range(self.width)[part]]

    @cached_property
    def decimal_marks(self) -> set[str]:
        """The marks that clearly start decimals in the last column in use."""
        last = (cell for cells in self.sample for cell in cells[self.columns[-1] :][:1])
        clear = (x for x in last if as_number(x) is not None and not _GROUPED.fullmatch(x))
        return {".", ","} & {*"".join(clear)}

    def pick(self, cells: list[str]) -> list[str]:
        """Returns a row's cells in the columns in use, which by default are all."""
        return [cell for part in self.parts for cell in cells[part]] if self.parts else cells

    def place(self, number: int) -> str:
        return f"{'line' if self.layout else 'row'} {number:,} of {self.name!r}"

    def describe(self) -> str:
        labels = [f"{self.header[i]!r:.40}" if self.header else str(i + 1) for i in self.columns]
        if labels and any(part.stop is None for part in self.parts):
            columns = f"columns {labels[0]} and on"
        elif labels:
            columns = f"columns {', '.join(labels[:9])}"
        else:
            columns = "all columns"
        return f"{self.layout}, {columns}" if self.layout else columns

    def _find(self, column: str, is_name: bool) -> slice:
        if not is_name and (span := _RANGE.fullmatch(column)):
            first, last = int(span[1]), int(span[3] or span[1])
            if 0 < first <= min(self.width, last):
                return slice(first - 1, None if span[2] == "-" else last)
        index = find_name(self.header, re.escape(column.strip()))
        if index is None or self.header.count(column) > 1:
            has = f"the columns {self.header!r:.200}" if self.header else f"{self.width} columns"
            advice = "; or give --separator (separator)" if self.width == 1 and self.layout else ""
            raise InputError(
                f"{self.name!r} has {'no' if index is None else 'more than one'} column "
                f"{column!r:.60}: it has {has}; give a column's name, or its number from 1{advice}"
            )
        index = self.header.index(column) if column in self.header else index
        return slice(index, index + 1)


def _own_csv() -> Any:
    """Loads our own copy of the C module behind `csv`, to lift its limit on a cell."""
    spec: Any = find_spec("_csv")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(2**31 - 1)  # The default would refuse a cell that holds a book.
    return module


csv = _own_csv()


class Kind(NamedTuple):
    """What the rows of one kind of table are like."""

    is_header: Callable[[Sequence[Row]], bool] = lambda rows: False  # Whether the first row is one.
    clean: Callable[[str], str] = str  # Takes comments out of a line.
    # "texts" are kept as written. "lists" have any length, "records" have columns, and
    # "questions" all have one length.
    rows: Literal["texts", "lists", "records", "questions"] = "lists"
    keeps_empty: bool = False  # Whether a row of empty cells counts. A blank line never does.


def _split_rows(
    name: str, lines: Iterable[str], separator: str, kind: Kind, **dialect: Any
) -> Iterator[Row]:
    """Yields the rows that are not empty. Only in a strict dialect may a cell span lines."""
    are_texts = kind.rows == "texts"
    lines = map(kind.clean, lines)
    if separator == SPACES:
        lines = (" ".join(line.split()) for line in lines)
    elif len(separator) > 1:
        lines = map(methodcaller("replace", separator, _ONE_COLUMN), lines)
        separator = _ONE_COLUMN
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, **dialect)
    line = 1
    try:
        for cells in reader:
            if reader.line_num > line and not dialect["strict"]:
                raise csv.Error("a cell may span lines only with --columns (columns)")
            if reader.line_num > line and not are_texts and "\t" in "".join(cells):
                raise csv.Error("one cell holds several rows")
            is_filled = (
                any(map(str.strip, cells)) if are_texts else (cells := as_ids(cells, separator))
            )
            if is_filled or (cells and kind.keeps_empty):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        may_be_tsv = are_texts and separator == "\t"
        advice = "; if quotes are mere text, give --format tsv" if may_be_tsv else ""
        raise InputError(
            f"the quotes in {name!r} do not pair up, from line {line} on: {error}{advice}"
        ) from error


def _detect_separator(name: str, head: str, names: list[str], kind: Kind) -> str:
    """Returns the separator that most lines hold. Those beside a wanted name come first."""
    top = head.lstrip("\n").split("\n", _MAX_TITLES)[:_MAX_TITLES]
    named = [rf'"?{re.escape(each)}"?' for each in names]
    rows = ((each, line.split(each)) for each in _SEPARATORS for line in top if each in line)
    apart = [each for each, cells in rows if find_name(cells, *named) is not None]
    if not apart and find_name(top, *named) is not None:
        return _ONE_COLUMN
    bare = re.sub(r'"[^"]*"' if kind.rows == "texts" else r'"[^"\n]*"', "_", head)
    lines = [kind.clean(line).strip() for line in bare.split("\n")]
    needed = 2 if kind.rows == "questions" else 1
    uses = {each: sum(line.count(each) >= needed for line in lines) for each in _SEPARATORS}
    if apart:
        return max(apart, key=uses.__getitem__)
    best, rival, *_ = sorted(uses, key=uses.__getitem__, reverse=True)
    if kind.rows == "texts" and best not in bare.lstrip("\n").partition("\n")[0]:
        return _ONE_COLUMN
    # Spaces come last, since names have them.
    if _SPACED_LINE_RATIO * uses[best] <= sum(" " in x and best not in x for x in lines):
        if uses[best] and kind.rows != "questions":
            raise InputError(f"{name!r} could be separated by spaces or by {best!r}; {_SAY_WHICH}")
        whole = list(filter(None, lines[:-1] or lines))  # The last may be cut short.
        return "::" if whole and all(map(_DOUBLE_COLONS.match, whole)) else SPACES
    is_doubtful = kind.rows == "lists" or (kind.rows == "texts" and best != "\t")
    if is_doubtful and uses[rival] == uses[best]:
        raise InputError(f"{name!r} could be separated by {best!r} or by {rival!r}; {_SAY_WHICH}")
    return best


def _detect_quoting(head: str, separator: str, kind: Kind) -> dict[str, Any]:
    """Returns how cells are quoted: as usual, as Spark does it, or, between tabs, not at all."""
    ways: list[dict[str, Any]] = [{}, {"escapechar": "\\"}]
    if separator in ("\t", _ONE_COLUMN):
        ways.append({"quoting": csv.QUOTE_NONE})
    for way in ways:
        lines = io.StringIO(head + "\n\n")
        with suppress(InputError):
            deque(_split_rows("", lines, separator, kind, strict=True, **way), maxlen=0)
            return way
        if not lines.read(1) and len(head) > 100_000:  # The head ends inside a cell.
            return way
    return {}


def read_table(name: str, chunks: Iterator[str], options: ReadingOptions, kind: Kind) -> Table:
    """Reads chunks of text. The first decides what the options leave open."""
    head = next(chunks, "")
    is_bare = options.format == "tsv"
    names = [each.strip() for each in options.wanted if not _RANGE.fullmatch(each)]
    if kind.rows in ("lists", "records") and _BRACKETED.match(head.lstrip()):
        raise InputError(f"{name!r} looks like JSON or printed lists; in Python, give the lists")
    if hint := _SEPARATOR_HINT.match(head):
        head = head[hint.end() - 1 :]
    given = options.separator or (hint[1] if hint else None)
    if is_bare:
        separator = given or "\t"
        dialect = {"quoting": csv.QUOTE_NONE}
    else:
        separator = given or _detect_separator(name, head, names, kind)
        dialect = _detect_quoting(head, separator, kind) if options.wanted else {}
    lines = whole_lines(chain([head], chunks, ["\n"]))  # A last open quote then spans lines.
    rows = _split_rows(name, lines, separator, kind, strict=bool(options.wanted), **dialect)

    first = list(islice(rows, _SAMPLE_ROWS))
    titles, has_header = _find_header(first, names, options.header, kind) if first else (0, False)
    rows = chain(first[titles:], rows)
    line, header = next(rows) if has_header else (0, [])
    if has_header is None:
        rows = _checked_first_row(name, rows)
    elif header and as_number(header[-1]) is None:
        rows = (row for row in rows if row[1] != first[titles][1])  # Joined files repeat it.
        is_short = {len(cells) - 1 for _, cells in first[titles + 1 :]} == {len(header)}
        if is_short and "".join(head.split("\n")[line - 1 : line]).startswith(('"', " ")):
            header = ["", *header]  # R leaves out the cell above its row names.

    layout = f"header on line {line}" if line else "no header"
    if titles and not line:
        layout += f", {titles} titles"
    if separator != _ONE_COLUMN:
        layout = f"separator {separator!r}, {layout}"
    table = Table(name, header, rows, options.wanted, layout)
    table.separator = separator
    return table


def _find_header(
    rows: Sequence[Row], names: list[str], header: bool | None, kind: Kind
) -> tuple[int, bool | None]:
    """Returns the count of title rows, and whether a header follows, or None if that is unclear."""
    table = [cells for _, cells in rows]
    top = table[:_MAX_TITLES]
    for index, cells in enumerate([] if header is False else top):
        if names and None not in (find_name(cells, re.escape(name)) for name in names):
            return index, True
        if not names and kind.is_header(rows[index:]) and _are_titles(top[:index], table[index:]):
            return index, True
    usual = mode(map(len, table))
    fits = [len(cells) == usual if kind.rows == "questions" else len(cells) > 1 for cells in top]
    titles = fits.index(True) if any(fits) else 0
    if names or header is False or kind.rows == "texts":
        return titles, bool(names) if header is None else header
    found = _has_form_of_header(table[titles], table[titles + 1 :], kind)
    if header:  # Unless this is data, and the header went as a title or a comment.
        return titles, found is not False or rows[titles][0] == 1
    return titles, found


def _are_titles(above: list[list[str]], rest: list[list[str]]) -> bool:
    """Whether rows are unlike the table under them, in their count of cells and in their names."""
    *titles, header = ([cell for cell in cells if cell] for cells in [*above, rest[0]])
    return len(header) not in map(len, titles) and {*chain(*titles)}.isdisjoint(chain(*rest[1:]))


def _has_form_of_header(first: list[str], below: list[list[str]], kind: Kind) -> bool | None:
    """Whether a row is a header, judging by the rows below.

    It is if its names never recur, and are numbered or stand above numbers or dates. If they
    merely never recur, the answer is None.
    """
    below = [cells for cells in below if cells != first and len(cells) > 1]
    if first[:2] == ["", "0"] and are_numbered(first[1:]):  # pandas' index has no name.
        return True
    cells = {*chain(*below)} - {""}
    if not cells or not cells.isdisjoint(first) or first[0] == "1":
        return False
    if len(first) >= max(map(len, below)) and (are_numbered(first) or are_numbered(first[1:])):
        # "person1, person2" heads a list of names, but may be a row among "person3" and "person4".
        alike = re.compile(rf"{re.escape(first[1][:-1])}\d+")
        return None if all(map(alike.fullmatch, cells)) else True
    if any(map(_is_value, first)):
        return False
    # With a digit, the name may be an id such as B00X, above ids that are all digits.
    columns = list(zip(first, *below, strict=False))[: 1 if kind.rows == "lists" else None]
    named = (cells for name, *cells in columns if not re.search("[0-9]", name))
    return (len(below) > 1 and any(all(map(_is_value, cells)) for cells in named)) or None


def _is_value(cell: str) -> bool:
    return cell in MISSING or as_number(cell) is not None or bool(_DATE.match(cell))


def _checked_first_row(name: str, rows: Iterator[Row]) -> Iterator[Row]:
    """Yields the rows, and raises at the end if no cell of the first came again, as in a header."""
    line, first = next(rows)
    yield line, first
    for row in rows:
        yield row
        if row[1] != first and not {*filter(None, first)}.isdisjoint(row[1]):
            return (yield from rows)
    raise InputError(
        f"line {line} of {name!r} may be a header or data: {first!r:.80}; "
        "say which with --header or --no-header (header=True or False)"
    )
