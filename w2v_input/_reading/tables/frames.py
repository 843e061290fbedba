"""Reads a table from a pandas DataFrame or a Parquet file, whose cells have types."""

from collections.abc import Iterator, Sequence
from sys import maxsize
from typing import Any

from ..._util.errors import InputError, importing_extra
from ..options import ReadingOptions
from ..unpacking import naming_errors
from .cells import as_cell, as_ids
from .table import Table

PARQUET_MARK = b"PAR1\x15"  # With the first byte of what follows, since PAR1 is also a gene.
_SPELLED_BY_STR = {"int", "str", "date", "datetime", "Timestamp"}


def read_frame(name: str, source: Any, options: ReadingOptions) -> Table:
    """Reads the chosen columns of a DataFrame or a Parquet stream. Texts stay Python values."""
    if not (is_frame := hasattr(source, "itertuples")):
        with naming_errors(name), importing_extra("parquet", f"reading {name!r}"):
            from pyarrow.parquet import ParquetFile

            source = ParquetFile(source)
    labels = source.columns if is_frame else source.schema_arrow.names
    header = [str(label) for label in labels if not str(label).startswith("__index_level_")]
    if options.is_text and not (options.wanted and header):
        raise InputError(f"field (--field) must name the texts of {name!r}: {header!r:.200}")
    chosen = Table(name, header, [], options.wanted, "").columns or list(range(len(header)))
    header = [header[index] for index in chosen]

    def stored_rows() -> Iterator[Any]:
        with naming_errors(name):
            for batch in source.iter_batches(1 << 12, columns=[*{*header}]):
                yield from zip(*(batch[each].to_pylist() for each in header), strict=True)

    rows = source.iloc[:, chosen].itertuples(False, None) if is_frame else stored_rows()
    table = Table(name, header, enumerate(rows if options.is_text else map(_ids, rows), 1), [], "")
    table.parts = [slice(0, maxsize)] * bool(options.wanted)
    return table


def _ids(values: Sequence[Any]) -> list[str]:
    """Spells a row. A list in a cell, such as a basket, counts as that many cells."""
    if _SPELLED_BY_STR.issuperset(type(value).__name__ for value in values):  # The usual case.
        return as_ids(list(map(str, values)))
    plain = (value.tolist() if hasattr(value, "tolist") else value for value in values)
    lists = (value if isinstance(value, list | tuple | set) else [value] for value in plain)
    return as_ids([as_cell(value) for each in lists for value in each])
