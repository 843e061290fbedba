"""Takes the text out of a CSV or a JSON Lines file, and the pairs out of candidate lists."""

import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator

from .._util.errors import InputError
from .csv_columns import column_texts, first_line, looks_like_csv
from .decoding import first_surrogate, whole_lines
from .id_lines import looks_like_candidates, parse_id_lines

_SUFFIX = re.compile(r"\.(?:(?P<csv>csv|tsv)|(?P<jsonl>jsonl?|ndjson))(?:\.(?:gz|bz2|xz))?$", re.I)
_JSON = re.compile(r'\s*(?:\[?\s*\{\s*"[^"\n]*"\s*:|\[\s*"[^"\n]*"\s*,\s*")')
_ONE_A_LINE = "JSON Lines has one on each line, as `jq -c '.[]'` writes an array"
_HALF_AN_EMOJI = re.compile("[\ud800-\udbff]")  # What JavaScript leaves when it shortens a text.
_CHUNK_CHARACTERS = 1 << 16


def select_text(
    name: str, chunks: Iterator[str], format: str, field: str | None
) -> tuple[str, Iterator[str]]:
    """Returns the file's format and its text. A CSV or JSON record's `field` becomes a line."""
    head = next(chunks, "")
    chunks = itertools.chain([head], chunks)
    if format == "auto":
        format = _recognise(name, head, field)
    if format in ("text", "baskets", "edges") or not head:
        return format, chunks
    if format == "candidates":
        return format, as_chunks(_pairs(name, chunks))
    if field is None:
        kind = "JSON Lines" if format == "jsonl" else "CSV"
        raise InputError(
            f"{name!r} looks like {kind} (it begins {first_line(head)!r:.60}); name the "
            "field that holds the text with --field, or give --format text, baskets or edges"
        )
    lines = whole_lines(chunks)
    if format == "jsonl":
        return format, as_chunks(_json_texts(name, lines, field))
    return format, as_chunks(column_texts(name, head, lines, field, is_bare_tsv=format == "tsv"))


def _recognise(name: str, head: str, field: str | None) -> str:
    if _JSON.match(head):
        return "jsonl"
    if suffix := _SUFFIX.search(name):
        return str(suffix.lastgroup)
    if field is None and looks_like_candidates(head):
        return "candidates"
    return "csv" if field is not None or looks_like_csv(head) else "text"


def _pairs(name: str, chunks: Iterable[str]) -> Iterator[str]:
    """A target and one candidate make a sentence, so candidates are not each other's contexts."""
    for lines in parse_id_lines(name, chunks, of_ids=True):
        targets = lines.ids.repeat(lines.lengths).tolist()
        yield "\n".join(map("{} {}".format, targets, lines.items.tolist()))


def _json_texts(name: str, lines: Iterable[str], field: str) -> Iterator[str]:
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
        if field not in record:
            raise InputError(f"{place} has no field {field!r:.60}, only {list(record)!r:.200}")
        text = "" if record[field] is None else record[field]
        if not isinstance(text, str):
            raise InputError(
                f"the field {field!r:.60} must hold text, but {place} has {text!r:.60}"
            )
        yield checked_text(text, place)


def checked_text(text: str, place: str) -> str:
    """Returns the text as reading it from a file would give it."""
    text = _HALF_AN_EMOJI.sub(" ", text)
    if (index := first_surrogate(text)) is not None:
        raise InputError(f"{place} holds {text[index]!r}, which is no character; mend it")
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "")


def as_chunks(texts: Iterable[str]) -> Iterator[str]:
    """Joins texts, a line each, and cuts them into chunks of bounded size."""
    batch = io.StringIO()
    for text in texts:
        batch.write(text + "\n")
        if batch.tell() >= _CHUNK_CHARACTERS:
            batch.seek(0)
            while chunk := batch.read(_CHUNK_CHARACTERS):
                yield chunk
            batch = io.StringIO()
    yield batch.getvalue()
