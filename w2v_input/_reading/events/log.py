"""Opens users' histories, from each form in which they come."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..._util.errors import InputError
from ..files import find_files
from ..in_memory import checked_tokens
from ..items.records import records_in
from ..options import ReadingOptions
from ..summary import Summary
from ..tables.frames import read_frame
from ..text_files import TextFiles
from .grouping import grouped
from .history import History


class Log(NamedTuple):
    histories: Callable[[], Iterable[History]]
    can_be_read_again: bool
    summary: Summary


def open_log(log: Any, options: ReadingOptions, output: str | None = None) -> Log:
    """Checks at once that the log is there. Sorting it may use the folder `output`."""
    if isinstance(log, Log):  # From `backtest`, which has taken events out.
        return log
    summary, is_events = Summary(f"the {type(log).__name__}"), options.format == "events"
    if hasattr(log, "tocsr"):
        if options.wanted or not is_events:
            raise InputError('a sparse matrix of users and items takes format="events" alone')
        return Log(partial(_rows_of, log, summary), True, summary)

    names = [log] if isinstance(log, str | os.PathLike) else log
    records: Any
    is_list = isinstance(names, list | tuple) and len(names) > 0
    if is_list and all(isinstance(each, str | os.PathLike) for each in names):
        files = TextFiles(find_files(names, Path(output) if output else None), options)
        records, again, summary = files.records, files.can_be_read_again, files.summary
    elif hasattr(log, "itertuples"):
        records, again = partial(_frame_records, log, options, summary), True
    elif is_events or not isinstance(log, Iterable):
        raise InputError(
            f"events must be files, one DataFrame or a sparse matrix, got {type(log).__name__}"
            '; for a list of items for each user, give format="histories"'
        )
    else:
        lists = log.values() if isinstance(log, Mapping) else log
        records, again = partial(_lists, lists), not isinstance(log, Iterator)
    if is_events and (options.user is None or options.item is None):
        raise InputError("name the log's columns with --user and --item (user and item)")

    def histories() -> Iterator[History]:
        if not is_events:
            return _numbered(records(), summary)
        folder = output if output and os.path.isdir(output) else None
        return grouped(records(), options, summary, folder)

    return Log(histories, again, summary)


def _frame_records(frame: Any, options: ReadingOptions, summary: Summary) -> Iterator[Any]:
    return records_in(read_frame("DataFrame", frame, options), options, summary)


def _lists(lists: Iterable[Any]) -> Iterator[list[str]]:
    return (checked_tokens(each, number, True) for number, each in enumerate(lists, 1))


def _numbered(lists: Iterable[list[str]], summary: Summary) -> Iterator[History]:
    for number, items in enumerate(lists, 1):
        summary.found["histories"] += 1
        yield History(str(number), list(filter(None, items)))


def _rows_of(matrix: Any, summary: Summary) -> Iterator[History]:
    """Yields a row as a user, with its columns' numbers as items and its values as weights."""
    matrix = matrix.tocsr().astype(np.float64)  # A copy.
    matrix.sum_duplicates()
    if matrix.ndim != 2 or not np.isfinite(matrix.data).all():
        raise InputError("a matrix of users and items must have two axes, and finite weights")
    summary.left_out["cells with a weight under 0"] += int((matrix.data < 0).sum())
    matrix.data[matrix.data < 0] = 0
    matrix.eliminate_zeros()
    summary.found.update(events=matrix.nnz, users=matrix.shape[0])
    for user, (start, stop) in enumerate(pairwise(matrix.indptr.tolist())):
        items = list(map(str, matrix.indices[start:stop].tolist()))
        yield History(str(user), items, weights=matrix.data[start:stop].tolist())
