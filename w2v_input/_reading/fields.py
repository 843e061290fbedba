"""Takes the text out of a table or a JSON Lines file, and the pairs out of candidate lists."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from .._util.errors import InputError
from .decoding import as_chunks, first_surrogate, whole_lines
from .id_lines import looks_like_candidates, parse_id_lines
from .options import ReadingOptions
from .summary import Summary
from .tables.cells import is_missing
from .tables.delimited import read_table
from .tables.splitting import Kind, csv
from .tables.table import Row, Table

_SUFFIX = re.compile(
    r"\.(?:(?P<csv>csv|tsv)|(?P<jsonl>jsonl?|ndjson))(?:\.(?:gz|bz2|xz|zst))?$", re.I
)
_JSON = re.compile(r'(?:\[\s*)?\{\s*"[^"\n]*"\s*:|\[\s*"[^"\n]*"\s*,\s*"')
# Short names with no space beside the separator, which prose does not begin with.
_NAME = r'(?:"[^"\n]{0,40}"|[\w#][\w .()/%#?-]{0,39}(?<! ))'
_HEADER = re.compile(rf"{_NAME}?(?:[,;]+{_NAME})+[,;]*")
_ROWS_BEYOND_CHANCE = 20
_ONE_A_LINE = "JSON Lines has one on each line, as `jq -c '.[]'` writes an array"
_HALF_AN_EMOJI = re.compile("[\ud800-\udbff]")  # What JavaScript leaves when it shortens a text.


def select_text(
    name: str, chunks: Iterator[str], options: ReadingOptions, summary: Summary
) -> tuple[str, Iterator[str]]:
    """Returns the file's format and its text. Each chosen field of a record becomes a line."""
    format, chunks = format_of(name, chunks, options)
    if format == "text":
        return format, chunks
    if format == "candidates":
        return format, as_chunks(_pairs(name, chunks))
    return format, as_chunks(field_texts(name, format, chunks, options, summary))


def format_of(
    name: str, chunks: Iterator[str], options: ReadingOptions
) -> tuple[str, Iterator[str]]:
    """Returns the format that is given or recognised, and all of the chunks again."""
    head, format = next(chunks, ""), options.format
    if format == "auto":
        format = _recognise(name, head.lstrip(), options)
    return format if head else "text", chain([head], chunks)


def field_texts(
    name: str,
    format: str,
    chunks: Iterator[str],
    options: ReadingOptions,
    summary: Summary,
    for_rows: bool = False,
) -> Iterator[str]:
    """Yields the chosen fields of each record of a table or of JSON Lines.

    With `for_rows`, each will get a row of the output, so empty records count.
    """
    if not options.wanted:
        kind = "JSON Lines" if format == "jsonl" else "CSV"
        start = next(chunks).lstrip().split("\n")[0]
        raise InputError(
            f"{name!r} looks like {kind} (it begins {start!r:.60}); name the field that holds "
            f"the text with --field, or give --format text{', baskets or edges' * (not for_rows)}"
        )
    if format == "jsonl":
        summary.layouts[f"JSON Lines, keys {', '.join(map(repr, options.wanted))}"] += 1
        return _json_texts(name, whole_lines(chunks), options.wanted)
    of_texts = Kind(_is_numbered_header, rows="texts", keeps_empty=for_rows)
    return column_texts(read_table(name, chunks, options, of_texts), summary)


def column_texts(table: Table, summary: Summary) -> Iterator[str]:
    """Yields the texts in the chosen columns."""
    summary.layouts[table.describe()] += 1
    chosen = table.columns
    width = max(len(table.header or table.first_row), max(chosen, default=0) + 1)
    for line, cells in table.rows:
        if len(cells) != width and (len(cells) < width or any(map(str.strip, cells[width:]))):
            raise InputError(
                f"{table.place(line)} has {len(cells)} fields instead of {width}; text that holds "
                "the separator or a line end needs quotes; if quotes are mere text, give "
                "--format tsv"
            )
        for index in chosen:
            yield cells[index] if table.layout else checked_text(cells[index], table.place(line))


def _is_numbered_header(rows: Sequence[Row]) -> bool:
    """Whether the first row is 0, 1, 2 and so on: pandas' header for columns without names."""
    line, cells = rows[0]
    numbers = cells if cells[0] else cells[1:]
    return line == 1 and numbers == list(map(str, range(len(numbers))))


def _recognise(name: str, head: str, options: ReadingOptions) -> str:
    if _JSON.match(head):
        return "jsonl"
    if suffix := _SUFFIX.search(name):
        return str(suffix.lastgroup)
    if options.wanted or options.separator or options.header is not None:
        return "csv"
    if looks_like_candidates(head):
        return "candidates"
    return "csv" if _looks_like_csv(head[:50_000].splitlines()) else "text"


def _looks_like_csv(lines: list[str]) -> bool:
    """Whether the rows have one width: a few under a header, or more than prose has by chance."""
    if not (lines and re.search(r"[,;]\S", lines[0])):
        return False
    enough = 2 if _HEADER.fullmatch(lines[0]) else _ROWS_BEYOND_CHANCE
    widths = ([len(row) for row in csv.reader(lines, delimiter=each) if row] for each in ",;")
    return any(len(w) >= enough and w[0] > 1 and w.count(w[0]) > 0.9 * len(w) for w in widths)


def _pairs(name: str, chunks: Iterable[str]) -> Iterator[str]:
    """A target and one candidate make a sentence, so candidates are not each other's contexts."""
    for lines in parse_id_lines(name, chunks, of_ids=True):
        targets = lines.ids.repeat(lines.lengths).tolist()
        yield "\n".join(map("{} {}".format, targets, lines.items.tolist()))


def _json_texts(name: str, lines: Iterable[str], keys: Sequence[str]) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        if line.isspace():
            continue
        place = f"line {number} of {name!r}"
        try:
            record = json.loads(line, strict=False)
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", error)
            raise InputError(
                f"{place} is not a whole JSON object: {reason}; {_ONE_A_LINE}"
            ) from error
        if not isinstance(record, dict):
            raise InputError(f"{place} is not a JSON object; {_ONE_A_LINE}")
        for key in keys:
            if key not in record:
                raise InputError(f"{place} has no field {key!r:.60}, only {list(record)!r:.200}")
            yield checked_text(record[key], place)


def checked_text(text: object, place: str) -> str:
    """Returns the text as reading it from a file would give it. A missing one is empty."""
    if not isinstance(text, str):
        if is_missing(text):
            return ""
        raise InputError(f"{place} must hold text, and has {text!r:.60}")
    text = _HALF_AN_EMOJI.sub(" ", text)
    if (index := first_surrogate(text)) is not None:
        raise InputError(f"{place} holds {text[index]!r}, which is no character; mend it")
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "")
