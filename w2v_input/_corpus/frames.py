"""Reads tables whose cells have types: data frames, datasets, Parquet and JSON Lines.

Each comes in batches, of which only the chosen columns become Python values. Libraries are told
by their methods, so that none has to be installed.
"""

import io
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from sys import maxsize
from typing import Any, NamedTuple

from .._io.errors import InputError, importing_extra
from .._io.files import PathLike
from .._io.process import in_lists
from .files import file_name, find_files, naming_errors, open_file, unpack, whole_lines
from .options import ReadingOptions, in_order
from .tables import Row, Table, as_cell, as_ids

Batches = Callable[[list[Any]], Iterable[Any]]  # From labels, to batches with `batch[label]`.

JSON_START = re.compile(r'\s*(?:\[\s*)?\{\s*"[^"\n]*"\s*:')
_BATCH_ROWS = 1 << 12
_PARQUET_MARK = b"PAR1\x15"  # With the first byte of what follows, since PAR1 is also a gene.
_SPELLED_BY_STR = {"int", "str", "date", "datetime", "Timestamp"}  # `as_cell` adds nothing.


def has_any(value: object, *names: str) -> bool:
    """Whether the value's type has any of the attributes. A frame's own include its columns."""
    return any(hasattr(type(value), name) for name in names)


def is_frame(value: object) -> bool:
    if has_any(value, "__arrow_c_stream__", "iloc", "collect_batches"):  # Or else it is a column.
        return has_any(value, "columns", "schema")
    return has_any(value, "iter", "get_fragments") and has_any(value, "column_names", "schema")


def is_parquet(content: Any) -> bool:
    """Whether what `Source.contents` gave is Parquet."""
    return is_frame(content) or content.peek().startswith(_PARQUET_MARK)


class Source(NamedTuple):
    """A file. Under the `root` of a Parquet table, a folder such as `day=3` gives it a column."""

    path: Path
    root: Path | None = None

    def contents(self) -> Iterator[tuple[str, Any, Callable[[], int]]]:
        """Yields each inner file's name, its stream or dataset, and the outer file's `tell`."""
        name = file_name(self.path)
        if self.root is None:
            with open_file(self.path) as file:
                yield from ((each, stream, file.tell) for each, stream in unpack(name, file))
            return
        with naming_errors(name), importing_extra("parquet", f"reading {name!r}"):
            dataset = _partition(self.path.absolute(), self.root.absolute())
        yield name, dataset, lambda: 0


def _partition(path: Path, root: Path) -> Any:
    """Opens one file alone: as one dataset, all would be cast to the types of the first."""
    from pyarrow import dataset, schema, string

    stored = dataset.dataset(path).schema.names
    keys = re.findall("([^/=]+)=", path.parent.relative_to(root).as_posix())
    columns = [(key, string()) for key in keys if key not in stored]  # Or 007 would become 7.
    hive = dataset.partitioning(schema(columns), flavor="hive")
    return dataset.dataset([path.as_posix()], partitioning=hive, partition_base_dir=root.as_posix())


def find_sources(
    names: Iterable[PathLike], output: PathLike | None = None, advice: str = ""
) -> list[Source]:
    """Like `find_files`, but in a folder of Parquet files, names that start with _ are no data."""
    sources: list[Source] = []
    for name in names:
        files, folder = find_files([name], output, advice), Path(os.path.expanduser(name))
        inside = files if folder.is_dir() and name != "-" else []
        data = [file for file in inside if "/_" not in f"/{file.relative_to(folder).as_posix()}"]
        is_table = data and all(map(_is_parquet_file, data))
        sources += [Source(file, folder) for file in data] if is_table else map(Source, files)
    return sources


def _is_parquet_file(path: Path) -> bool:
    if not path.is_file():  # A pipe can be read only once.
        return False
    with open_file(path) as file:
        return is_parquet(file)


def read_frame(name: str, source: Any, options: ReadingOptions) -> Table:
    """Reads a frame, a dataset, or a stream of Parquet."""
    with naming_errors(name), importing_extra("parquet", f"reading {name!r}"):
        labels, batches = open_frame(source)

    def rows(chosen: list[Any]) -> Iterator[Row]:
        start = 1
        with naming_errors(name):
            for batch in batches(list(dict.fromkeys(chosen))):
                columns = [as_list(batch[label]) for label in chosen]
                yield from enumerate(_rows(name, columns, options), start)
                start += len(columns[0])

    labels = [label for label in labels if not str(label).startswith("__index_level_")]
    return _as_table(name, labels, rows, options, "")


def open_frame(source: Any) -> tuple[Sequence[Any], Batches]:
    """Returns the labels of the columns, and a way to read some of them."""
    if isinstance(source, io.IOBase):
        from pyarrow.parquet import ParquetFile

        file = ParquetFile(source)
        return file.schema_arrow.names, lambda some: file.iter_batches(_BATCH_ROWS, columns=some)
    if has_any(source, "get_fragments"):  # Of `pyarrow.dataset`, which would read far ahead.
        pace = {"batch_size": _BATCH_ROWS, "batch_readahead": 1, "fragment_readahead": 1}
        return source.schema.names, lambda some: source.to_batches(columns=some, **pace)
    if has_any(source, "collect_batches"):  # A lazy one of Polars.
        return source.collect_schema().names(), lambda some: source.select(some).collect_batches()
    if has_any(source, "iter"):  # Of Hugging Face. A streamed one may not know its columns.
        labels = source.column_names or list(next(iter(source), {}))
        return labels, lambda some: source.select_columns(some).iter(_BATCH_ROWS)
    if has_any(source, "iloc", "partition_by"):  # Of pandas or Polars, and read without pyarrow.
        return source.columns, lambda _: in_batches(source, len(source))

    from pyarrow import RecordBatchReader

    reader = RecordBatchReader.from_stream(source)
    parts = (part for batch in reader for part in in_batches(batch, len(batch)))
    return reader.schema.names, lambda _: parts


def in_batches(rows: Any, count: int) -> Iterator[Any]:
    """Slices a frame or a column of any library."""
    by_position = getattr(rows, "iloc", rows)
    return (by_position[start : start + _BATCH_ROWS] for start in range(0, count, _BATCH_ROWS))


def as_list(column: Any) -> list[Any]:
    """Returns the values of a column of any library."""
    if has_any(column, "to_pylist"):
        if str(column.type).startswith(("timestamp[ns", "time64[ns")):  # Python has no such times.
            from pyarrow import time64, timestamp

            coarser = (
                timestamp("us", column.type.tz) if has_any(column.type, "tz") else time64("us")
            )
            column = column.cast(coarser, safe=False)
        return column.to_pylist()
    if has_any(column, "to_list"):
        return column.to_list()
    column = column.numpy() if has_any(column, "numpy") else column
    return column.tolist() if has_any(column, "tolist") else list(column)


def read_json_lines(name: str, chunks: Iterable[str], options: ReadingOptions) -> Table:
    """Reads a record a line. The keys of the first batch are the columns."""
    lines = enumerate(whole_lines(chunks), 1)
    records = ((number, _record(name, number, line)) for number, line in lines if line.strip())
    first = list(islice(records, _BATCH_ROWS))

    def rows(chosen: list[str]) -> Iterator[Row]:
        for batch in chain([first], in_lists(records, _BATCH_ROWS)):
            numbers, objects = zip(*batch, strict=True)
            if not options.wanted and (late := {*chain(*objects)} - {*chosen}):
                raise InputError(
                    f"only later lines of {name!r} have the key {min(late)!r:.60}; name the keys "
                    "to read with --columns (columns)"
                )
            columns = [[each.get(key) for each in objects] for key in chosen]
            yield from zip(numbers, _rows(name, columns, options), strict=True)

    keys = dict.fromkeys(key for _, record in first for key in record)
    return _as_table(name, list(keys), rows, options, "JSON Lines")


def _record(name: str, number: int, line: str) -> dict[str, Any]:
    try:
        record = json.loads(line, strict=False)
        if not isinstance(record, dict):
            raise ValueError(f"it is a {type(record).__name__}")
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"line {number} of {name!r} is not a whole JSON object: {getattr(error, 'msg', error)}"
            "; JSON Lines has one on each line, as `jq -c '.[]'` writes an array"
        ) from error
    return record


def _as_table(
    name: str, labels: list[Any], rows: Callable, options: ReadingOptions, layout: str
) -> Table:
    """Returns a table of the columns that the options name, or of all."""
    header = list(map(str, labels))
    if options.is_text and not (options.wanted and header):
        raise InputError(f"field (--field) must name the texts of {name!r}: {header!r:.200}")
    chosen = Table(name, header, [], options.wanted, "").columns or range(len(header))
    uses = Counter(labels)
    if twice := [labels[index] for index in chosen if uses[labels[index]] > 1]:
        raise InputError(f"{name!r} has more than one column {twice[0]!r:.60}")
    found = rows([labels[index] for index in chosen]) if chosen else []
    table = Table(name, [header[index] for index in chosen], found, [], layout)
    if options.wanted:
        table.parts = [slice(0, maxsize)]
    return table


def _rows(name: str, columns: list[list[Any]], options: ReadingOptions) -> Iterable[Any]:
    """Texts stay Python values. Other cells become ids, and a list counts as that many cells."""
    if options.is_text:
        return zip(*columns, strict=True)
    if all(kind.__name__ in _SPELLED_BY_STR for each in columns for kind in {*map(type, each)}):
        return map(as_ids, zip(*(map(str, each) for each in columns), strict=True))  # The usual.
    return (as_ids([*_cells(name, row, options.format)]) for row in zip(*columns, strict=True))


def _cells(name: str, values: Iterable[Any], format: str) -> Iterator[str]:
    for value in values:
        is_array = getattr(value, "ndim", 0) > 0
        if not (is_array or isinstance(value, list | tuple | set | frozenset | dict)):
            yield as_cell(value)
        elif isinstance(value, dict) or format in ("events", "edges"):  # It would shift columns.
            raise InputError(
                f"a cell of {name!r} is no id: {value!r:.60}; make its parts rows or columns, as "
                "an event has one item, and an edge two nodes"
            )
        elif isinstance(value, set | frozenset) and format == "histories":
            raise InputError(f'a cell of {name!r} is a set, with no order; give format="baskets"')
        else:
            yield from _cells(name, in_order(value), format)
