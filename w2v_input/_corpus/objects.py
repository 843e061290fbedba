"""Takes texts, token lists and matrices out of Python objects, and refuses unknown ones."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice, pairwise
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._io.errors import InputError
from .files import naming_errors
from .frames import as_list, has, is_frame, read_frame
from .options import ReadingOptions
from .tokenizers import CLAUSE

_BATCH_ROWS, _SAMPLE_ROWS = 1 << 12, 1000
# Iterating such an object may give its columns, its keys or its groups.
_OF_TABLES = "columns", "column_names", "schema", "shape", "__dataframe__", "agg", "keys"


def is_column(value: object) -> bool:
    """Whether it is a table's column, whose strings are texts rather than file names."""
    is_of_dataset = type(value).__module__.startswith("datasets.") and not has(value, "keys")
    return is_of_dataset or has(value, "dropna", "__arrow_c_stream__", "__arrow_c_array__")


def values_of(given: Any, what: str, options: ReadingOptions | None = None) -> Iterable[Any]:
    """Returns the rows of a column, an array or a `tf.data.Dataset`, or a plain iterable itself."""
    if has(given, "element_spec"):
        return _dataset_rows(given, options or ReadingOptions())
    is_array = has(given, "__array__", "nested_row_splits") and not has(given, "columns", "dims")
    if is_array and len(getattr(given, "shape", [None])):
        return np.asarray(given) if isinstance(given, np.ndarray) else _Column(given)
    is_plain = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    if not is_plain or has(given, *_OF_TABLES):
        raise InputError(f"{what}, got a {type(given).__name__}")
    return given


def texts_of(given: Any, options: ReadingOptions) -> Iterable[Any]:
    """Returns what `embed` takes as texts: each a string, a list of tokens, or missing."""
    if is_frame(given) and options.wanted:
        return (cells[0] for _, cells in read_frame(type(given).__name__, given, options).rows)
    if options.wanted and not has(given, "element_spec"):
        raise InputError(f"field has no use with a {type(given).__name__}")
    return values_of(
        given, "embed takes a list or a column of texts, or a frame and its field", options
    )


class _Column:
    """Gives a column's values, of which only a batch at a time is in Python's memory."""

    def __init__(self, column: Any) -> None:
        self._column = getattr(column, "iloc", column)
        self._size = column.shape[0] if has(column, "shape") else len(column)

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, self._size, _BATCH_ROWS):
            yield from as_list(self._column[start : start + _BATCH_ROWS])


def _dataset_rows(dataset: Any, options: ReadingOptions) -> Iterator[Any]:
    """Yields texts or token lists. A batch and a sentence have one shape, so content decides."""
    import tensorflow as tf

    if isinstance(dataset.element_spec, Mapping) and options.field in dataset.element_spec:
        dataset = dataset.map(lambda record: record[options.field])
    spec = dataset.element_spec
    if not isinstance(spec, tf.TensorSpec | tf.RaggedTensorSpec):
        raise InputError(
            f"a tf.data.Dataset must hold strings or ids alone, and has {spec!r:.120}; give field, "
            "or use map, as in dataset.map(lambda text, label: text)"
        )
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise InputError("this tf.data.Dataset never ends; give it without repeat")

    def rows() -> Iterator[Any]:
        with naming_errors("the tf.data.Dataset"):
            for element in dataset.batch(_BATCH_ROWS) if spec.shape.rank == 0 else dataset:
                yield from _innermost(as_list(element) if element.shape.rank else [element.numpy()])

    rest = rows()
    sample = list(islice(rest, _SAMPLE_ROWS if spec.shape.rank else 1))
    if spec.shape.rank == 0 or (spec.dtype == "string" and _are_texts(sample, options)):
        return chain.from_iterable(chain(sample, rest))
    padding = b"" if spec.dtype == "string" else _padding(sample)
    return (_without(padding, row) for row in chain(sample, rest))


def _innermost(values: list[Any]) -> Iterator[list[Any]]:
    if values and isinstance(values[0], list):
        return chain.from_iterable(map(_innermost, values))
    return iter([values])


def _are_texts(sample: list[list[bytes]], options: ReadingOptions) -> bool:
    if options.format == "documents" or callable(options.tokenizer) or not options.is_text:
        return options.is_text
    strings = [each.decode(errors="replace") for row in sample for each in row if each.strip()]
    spaced = [each for each in strings if " " in each.strip()]
    if 2 * len(spaced) + 2 * sum(map(bool, map(CLAUSE.search, strings))) > len(strings):
        return True
    if spaced:
        raise InputError(
            f"this tf.data.Dataset may hold tokens or batches of texts, such as {spaced[0]!r:.40}; "
            'for texts, give format="documents", and for tokens, dataset.as_numpy_iterator()'
        )
    return False


def _padding(sample: list[list[Any]]) -> int | None:
    """Returns the id that pads the rows: 0 or -1, if it stands in runs at their ends alone."""
    for pad in (0, -1):
        padded = sum([pad, pad] in (row[:2], row[-2:]) for row in sample)
        if padded and not any(pad in _without(pad, row) for row in sample):
            return pad
        if 4 * padded > len(sample):
            raise InputError(
                f"this tf.data.Dataset has {pad} as an id, and seems to be padded with it too; use "
                "ragged_batch, or if it has no padding, give dataset.as_numpy_iterator()"
            )
    return None


def _without(padding: Any, row: list[Any]) -> list[Any]:
    if not row or padding not in (row[0], row[-1]):
        return row
    kept = [index for index, each in enumerate(row) if each != padding]
    return row[kept[0] : kept[-1] + 1] if kept else []


def is_matrix(value: Any) -> bool:
    """Whether it is a matrix of users x items: a sparse one, or a dense one of 0 and 1."""
    if not isinstance(value, list | np.ndarray) or getattr(value, "ndim", 2) != 2:
        return has(value, "tocsr")
    width = len(value[0]) if len(value) and isinstance(value[0], list | np.ndarray) else 0
    return width > 2 and all(_is_indicator_row(row, width) for row in value)


def _is_indicator_row(row: Any, width: int) -> bool:
    cells = row.ravel().tolist() if isinstance(row, np.ndarray) else row
    is_row = isinstance(cells, list) and len(cells) == width
    return is_row and all(issubclass(x, Real) for x in {*map(type, cells)}) and {*cells} <= {0, 1}


def is_mostly_zeros(value: Any) -> bool:
    is_numbers = isinstance(value, np.ndarray) and value.ndim == 2 and value.dtype.kind in "biuf"
    return is_numbers and 2 * np.count_nonzero(value) <= value.size


def matrix_rows(matrix: Any) -> Iterator[tuple[NDArray, NDArray]]:
    """Yields each row's columns that are not 0, and their values."""
    if not has(matrix, "tocsr"):
        for row in np.asarray(matrix):
            yield (columns := np.flatnonzero(row)), row[columns].astype(np.float64)
        return
    matrix = matrix.reshape(-1, matrix.shape[-1]).tocsr().astype(np.float64)  # A copy.
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    for start, stop in pairwise(matrix.indptr.tolist()):
        yield matrix.indices[start:stop], matrix.data[start:stop]
