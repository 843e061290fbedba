"""Takes texts, token lists and matrices out of Python objects, and refuses unknown ones."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice, pairwise
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._io.errors import InputError
from .files import naming_errors
from .frames import as_list, has_any, in_batches, is_frame, read_frame
from .options import ReadingOptions

_SCALARS_AT_ONCE, _SAMPLE_ROWS, _ROWS_TO_JUDGE = 1 << 12, 1000, 10
_TOKENS_OR_TEXTS = (
    "this tf.data.Dataset may hold tokens or batches of texts; for texts, give dataset.unbatch(), "
    "and for tokens, dataset.ragged_batch(64)"
)
# Iterating such an object may give its columns, its keys or its groups.
_TABLE_ATTRIBUTES = "columns", "column_names", "schema", "shape", "__dataframe__", "agg", "keys"


def is_tf_dataset(value: object) -> bool:
    return has_any(value, "element_spec")


def is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def kind_of(value: object) -> str:
    return "tf.data.Dataset" if is_tf_dataset(value) else type(value).__name__


def is_column(value: object) -> bool:
    """Whether it is a table's column, whose strings are texts rather than file names."""
    is_of_dataset = type(value).__module__.startswith("datasets.") and not has_any(value, "keys")
    return is_of_dataset or has_any(value, "dropna", "__arrow_c_stream__", "to_pylist")


def values_of(given: Any, what: str, options: ReadingOptions) -> Iterable[Any]:
    """Returns the rows of a column, an array or a `tf.data.Dataset`, or a plain iterable itself."""
    if is_tf_dataset(given):
        return _dataset_rows(given, options)
    is_array = has_any(given, "__array__", "nested_row_splits")  # The latter is a ragged tensor's.
    if is_array and not has_any(given, "columns", "dims") and len(getattr(given, "shape", [None])):
        return np.asarray(given) if isinstance(given, np.ndarray) else _Column(given)
    if not is_list(given) or has_any(given, *_TABLE_ATTRIBUTES):
        advice = "; give one of its values" if isinstance(given, Mapping) else ""
        raise InputError(f"{what}, got a {kind_of(given)}{advice}")
    return given


def texts_of(given: Any, options: ReadingOptions) -> Iterable[Any]:
    """Returns what `embed` takes as texts: each a string, a list of tokens, or missing."""
    if is_frame(given) and options.wanted:
        return (cells[0] for _, cells in read_frame(type(given).__name__, given, options).rows)
    if is_tf_dataset(given):
        return _dataset_rows(given, options, is_for_embed=True)
    if options.wanted:
        raise InputError(f"field has no use with a {kind_of(given)}")
    kinds = "embed takes a list or a column of texts, or a frame and its field"
    return values_of(given, kinds, options)


class _Column:
    """Gives a column's values, of which only a batch at a time is in Python's memory."""

    def __init__(self, column: Any) -> None:
        self._column = column
        self._size = column.shape[0] if has_any(column, "shape") else len(column)

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(map(as_list, in_batches(self._column, self._size)))


def _dataset_rows(
    dataset: Any, options: ReadingOptions, is_for_embed: bool = False
) -> Iterator[Any]:
    """Yields texts or token lists. A batch and a sentence have one shape, so content decides."""
    import tensorflow as tf

    if options.wanted:
        keys = list(dataset.element_spec) if isinstance(dataset.element_spec, Mapping) else []
        if len(options.wanted) > 1 or options.wanted[0] not in keys:
            raise InputError(f"name one key of this tf.data.Dataset, which has {keys!r:.200}")
        dataset = dataset.map(lambda record: record[options.wanted[0]])
    spec = dataset.element_spec
    if not isinstance(spec, tf.TensorSpec | tf.RaggedTensorSpec):
        raise InputError(
            f"a tf.data.Dataset must hold strings or ids alone, and has {spec!r:.120}; name a key, "
            "or use map, as in dataset.map(lambda text, label: text)"
        )
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise InputError("this tf.data.Dataset never ends; give it without repeat")

    def rows() -> Iterator[Any]:
        with naming_errors("the tf.data.Dataset"):
            for element in dataset.batch(_SCALARS_AT_ONCE) if spec.shape.rank == 0 else dataset:
                yield from _innermost(as_list(element) if element.shape.rank else [element.numpy()])

    rest = rows()
    sample = list(islice(rest, _SAMPLE_ROWS if spec.shape.rank else 1))
    everything, is_strings = chain(sample, rest), spec.dtype == "string"
    if spec.shape.rank == 0 or (is_strings and _are_texts(sample, spec.shape.rank, options)):
        return chain.from_iterable(everything)
    may_be_batches = is_strings and spec.shape.rank == 1 and len({*map(len, sample[:-1])}) < 2
    if is_for_embed and may_be_batches:  # Perhaps of texts that have one word each.
        raise InputError(_TOKENS_OR_TEXTS)
    if options.is_graph:  # Its node 0 may well stand at the ends alone.
        return everything
    padding = b"" if is_strings else _padding(sample)
    return (_unpadded(padding, row) for row in everything)


def _innermost(values: list[Any]) -> Iterator[list[Any]]:
    if values and isinstance(values[0], list):
        return chain.from_iterable(map(_innermost, values))
    return iter([values])


def _are_texts(sample: list[list[bytes]], rank: int, options: ReadingOptions) -> bool:
    """Whether a dataset's strings are whole texts, rather than tokens."""
    from .tokenizers import CLAUSE  # Late: `Vectors` imports this module, and needs no Numba.

    if not options.is_text:
        return False
    has_function = callable(options.tokenizer) and "tokenizer" in options.given
    if options.format == "documents" or has_function:  # Tokens would need no tokenizer.
        return True
    if rank != 1:  # The shape (batch, 1) is Keras's for texts.
        return all(len(row) == 1 for row in sample)
    strings = [each.decode(errors="replace") for row in sample for each in row if each.strip()]
    texts = [each for each in strings if " " in each.strip() or CLAUSE.search(each)]
    if 0 < 2 * len(texts) <= len(strings):
        raise InputError(_TOKENS_OR_TEXTS)
    return bool(texts)


def _padding(sample: list[list[Any]]) -> int | None:
    """Returns the id that pads the rows: 0 or -1, if it is at their ends and nowhere else."""
    for pad in (0, -1):
        runs = sum([pad, pad] in (row[:2], row[-2:]) for row in sample)
        fewer, more = sorted(sum(row[end] == pad for row in sample if row[2:]) for end in (0, -1))
        is_at_one_end = not fewer and _ROWS_TO_JUDGE <= more < len(sample)
        if (runs or is_at_one_end) and not any(pad in _unpadded(pad, row) for row in sample):
            return pad
        if 4 * runs > len(sample):
            raise InputError(
                f"this tf.data.Dataset has {pad} as an id, and seems to be padded with it too; use "
                "ragged_batch, or if it has no padding, give dataset.as_numpy_iterator()"
            )
    return None


def _unpadded(padding: Any, row: list[Any]) -> list[Any]:
    if not row or padding not in (row[0], row[-1]):
        return row
    kept = [index for index, each in enumerate(row) if each != padding]
    return row[kept[0] : kept[-1] + 1] if kept else []


def is_matrix(value: Any) -> bool:
    """Whether it is a matrix of users x items: a sparse one, or a dense one of 0 and 1."""
    if not isinstance(value, list | np.ndarray) or getattr(value, "ndim", 2) != 2:
        return has_any(value, "tocsr")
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
    if not has_any(matrix, "tocsr"):
        for row in np.asarray(matrix):
            yield (columns := np.flatnonzero(row)), row[columns].astype(np.float64)
        return
    matrix = matrix.reshape(-1, matrix.shape[-1]).tocsr().astype(np.float64)  # A copy.
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    for start, stop in pairwise(matrix.indptr.tolist()):
        yield matrix.indices[start:stop], matrix.data[start:stop]
