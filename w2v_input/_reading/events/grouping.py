"""Sorts events into each user's history, with DuckDB, which uses the disk when memory runs out."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, groupby, pairwise
from operator import itemgetter
from typing import Any

import numpy as np

from ..._util.errors import InputError, importing_extra, warn
from ..._util.limits import memory_held, memory_size
from ..._util.storage.scratch import scratch_folder
from ..._util.threads import thread_count
from ..options import ReadingOptions
from ..summary import Summary
from .history import History
from .rows import Events
from .times import seconds_of

_FETCHED_ROWS = 1 << 16
_MEMORY_SHARE, _LEAST_MEMORY, _MEMORY_PER_THREAD = 0.4, 100_000_000, 125_000_000
# How R, pandas and databases write a missing value. An item may well have such a name.
_MISSING = r"('', 'NA', 'N/A', '#N/A', '<NA>', 'NaN', 'nan', 'NaT', 'None', 'NULL', 'null', '\N')"
_LEFT_OUT = {
    "user": ("rows without a user", f"user IN {_MISSING}"),
    "item": ("rows without an item", "item = ''"),
    "time": ("rows without a time", f"time IN {_MISSING}"),
    "weight": ("rows with a weight of 0 or less", "weight <= 0"),
}


def grouped(
    batches: Iterable[Events], options: ReadingOptions, summary: Summary, folder: str | None
) -> Iterator[History]:
    """Yields the histories, by the users' names. Events at one time keep the order of the rows."""
    with _database(options.threads, folder) as database:
        places = _load(database, batches, summary)
        if options.time is not None:
            time = seconds_of(database, options, lambda at, row: places[at](row))
            query = f"SELECT user, item, {time} AS t FROM events ORDER BY user, t, batch, number"
        else:
            weight = "1" if options.weight is None else "fsum(weight)"
            query = f"SELECT user, item, {weight} FROM events GROUP BY ALL ORDER BY user, item"
        sorted_rows = database.sql(query).to_arrow_reader(_FETCHED_ROWS)
        for user, runs in groupby(_runs(sorted_rows), itemgetter(0)):
            _, items, values = zip(*runs, strict=True)
            summary.found["users"] += 1
            times_or_weights = {"weights" if options.time is None else "times": [*chain(*values)]}
            yield History(user, [*chain(*items)], **times_or_weights)


def _runs(batches: Iterable[Any]) -> Iterator[tuple[str, list[str], list[float]]]:
    """Yields each user's part of each batch of the sorted rows."""
    for batch in batches:
        users, items, values = (each.to_numpy(zero_copy_only=False) for each in batch.columns)
        starts = [0, *(np.flatnonzero(users[1:] != users[:-1]) + 1).tolist(), len(users)]
        for start, stop in pairwise(starts) if len(users) else ():
            yield users[start], items[start:stop].tolist(), values[start:stop].tolist()


@contextmanager
def _database(threads: int | None, folder: str | None) -> Iterator[Any]:
    with importing_extra("events", "reading an event log"):
        import duckdb
        import pyarrow  # noqa: F401  # It carries the rows to DuckDB.

    memory = max(_LEAST_MEMORY, int(_MEMORY_SHARE * (memory_size() - memory_held())))
    with scratch_folder(folder) as scratch:
        settings: dict[str, Any] = {
            "memory_limit": f"{memory}B",
            "threads": min(thread_count(threads), max(1, memory // _MEMORY_PER_THREAD)),
            "temp_directory": scratch,
            "autoinstall_known_extensions": False,
        }
        try:
            with duckdb.connect(config=settings) as database:
                database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false").fetchall()
                yield database
        except duckdb.OutOfMemoryException as error:
            raise MemoryError("sorting the events needs more memory, or more disk") from error
        except duckdb.IOException as error:
            raise OSError(f"cannot sort the events in {scratch!r}: {error}") from error
        except RuntimeError as error:
            if str(error) != "Query interrupted":
                raise
            raise KeyboardInterrupt from None  # DuckDB has swallowed the signal's own exception.


def _load(database: Any, batches: Iterable[Events], summary: Summary) -> list[Callable[[int], str]]:
    """Fills the table `events` with the rows that count. Returns each batch's `place`."""
    import pyarrow

    places: list[Callable[[int], str]] = []
    for place, columns in batches:
        rules = [_LEFT_OUT[role] for role in columns if role in _LEFT_OUT]
        cases = " ".join(f"WHEN {condition} THEN '{reason}'" for reason, condition in rules)
        rows = database.from_arrow(pyarrow.table(columns))
        judged = rows.select(f"{len(places)} AS batch, *, CASE {cases} END AS reason")
        kept = judged.filter("reason IS NULL")
        (kept.insert_into if places else kept.to_table)("events")
        for reason, count in judged.aggregate("reason, count(*)").order("reason").fetchall():
            (summary.left_out if reason else summary.found)[reason or "events"] += count
        places.append(place)
    incomplete = [_LEFT_OUT[role][0] for role in ("user", "item", "time")]
    if not summary.found["events"]:
        raise InputError(f"there are no events in {summary.source}; {summary.omissions()}")
    if any(summary.left_out[reason] for reason in incomplete):
        warn(f"of {summary.source}, {summary.omissions()}")
    return places
