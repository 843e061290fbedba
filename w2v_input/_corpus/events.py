"""Turns an event log into users' histories, and those into sentences.

DuckDB sorts the events, on disk if memory runs out. It also parses their times, in the one way
that fits all of them.
"""

import random
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from itertools import groupby, pairwise
from math import log2
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from .._io.errors import InputError, importing_extra, warn
from .._io.files import scratch_folder
from .._io.limits import memory_held, memory_size
from .._io.process import thread_count
from .objects import matrix_rows
from .options import ReadingOptions, Summary
from .records import Events
from .tables import MISSING

_MOST_COPIES = 8  # Of a heavy item in a basket.
_MOST_YEARS = 20  # That a log is likely to span.
_FETCHED_ROWS = 1 << 16
_MEMORY_SHARE = 0.4
_LEAST_MEMORY = 100_000_000
_MEMORY_PER_THREAD = 125_000_000
_MISSING = "', '".join(sorted(MISSING))
_MISSING_ITEM = "', '".join(sorted(MISSING - {"NA", "None", "nan"}))  # Those may be items' names.
# For each column: why a row is left out, and the SQL that finds such rows.
_LEFT_OUT = {
    "user": ("rows without a user", f"user IN ('', '{_MISSING}')"),
    "item": ("rows without an item", f"item IN ('', '{_MISSING_ITEM}')"),
    "time": ("rows without a time", f"time IN ('', '{_MISSING}')"),
    "weight": ("rows with a weight of 0 or less", "weight <= 0"),
}

# SQL about the column `time`, which is text.
_FLOAT = "try_cast(replace(time, ',', '.') AS DOUBLE)"
_HAS_THOUSANDS = r"regexp_full_match(time, '[1-9]\d{0,2},\d{3}')"  # Or perhaps three decimals.
_NUMBER = f"if(isfinite({_FLOAT}) AND NOT {_HAS_THOUSANDS}, {_FLOAT}, NULL)"
_HAS_YEAR_FIRST = r"regexp_matches(time, '^\d{4}\D')"
_SHORT_DATE = r"'^(\d\d)[-/.]\d\d?[-/.](\d\d)\b'"
# Dates that are also numbers, whose order as numbers is another. A lost first zero is put back.
_DATES_AS_NUMBERS = {
    r"\d\d?\.(19|20)\d\d": ["%m.%Y"],
    r"(19|20)\d\d\.\d\d?": ["%Y.%m"],
    r"\d\d?(19|20)\d\d": ["%m%Y"],
    r"\d{3,4}(19|20)\d\d": ["%d%m%Y", "%m%d%Y"],
    r"\d{5,6}": ["%d%m%y", "%m%d%y"],
}
_DAY_AND_CLOCK = r"'^(.*?)[ ,T]*(\d{1,2}:\d\d.*)?$'"
_DAY = f"trim(regexp_replace(regexp_extract(time, {_DAY_AND_CLOCK}, 1), '[-/., ]+', ' ', 'g'))"
_CLOCK = f"replace(regexp_extract(time, {_DAY_AND_CLOCK}, 2), '\u202f', ' ')"
_WITH_MONTH_NAME = [
    f"{weekday}{day_and_month}"
    for weekday in ("", "%a ", "%A ")
    for day_and_month in ("%d %b", "%d %B", "%b %d", "%B %d")
]
_TWELVE_HOURS = [f"%I:%M{seconds}{gap}%p" for seconds in ("", ":%S", ":%S.%f") for gap in (" ", "")]
_GIVE_FORMAT = "give their form with --time-format (time_format), as in '%y-%m-%d %H:%M'"
_SAY_WHICH = "say which with --dayfirst or --no-dayfirst (dayfirst=True or False)"


class History(NamedTuple):
    """One user's items."""

    user: str
    items: Sequence[str]  # Oldest first, or without an order each item once.
    times: Sequence[float] = ()  # Equal within an order. Empty for items without an order.
    weights: Sequence[float] = ()  # Only for items without an order.


class Log(NamedTuple):
    """An opened log. Each call of `histories` reads it from the start."""

    histories: Callable[[], Iterable[History]]
    can_be_read_again: bool
    summary: Summary
    may_have_clock: bool = False  # Whether different users' times can be compared.


def sentences_of(history: History, options: ReadingOptions) -> Iterator[Sequence[str]]:
    """Yields a history as a basket, as a sequence, or cut into sessions."""
    user, items, times, weights = history
    if len({*times}) < len(times):  # Any item of an order is as likely to be next to any other.
        rng = random.Random(user)
        places = [(time, rng.random()) for time in times]
        items = [item for _, item in sorted(zip(places, items, strict=True))]
    if not options.is_ordered:
        yield _with_copies(items, weights)
    elif options.gap is None:
        yield items
    else:
        cuts = [i for i in range(1, len(items)) if times[i] - times[i - 1] > options.gap]
        yield from (items[start:stop] for start, stop in pairwise([0, *cuts, len(items)]))


def _with_copies(items: Sequence[str], weights: Sequence[float]) -> Sequence[str]:
    """Repeats an item once for each doubling of its weight over the user's lightest."""
    lightest = min(weights, default=1)
    if lightest == max(weights, default=1):
        return items
    copies = (int(min(_MOST_COPIES, 1 + log2(weight / lightest))) for weight in weights)
    return [item for item, count in zip(items, copies, strict=True) for _ in range(count)]


def histories_in_matrix(matrix: Any, summary: Summary) -> Iterator[History]:
    """Yields a row as a user, with its columns' numbers as items and its values as weights."""
    if getattr(matrix, "ndim", 2) != 2:
        raise InputError("a matrix of users and items must have two axes")
    for user, (columns, weights) in enumerate(matrix_rows(matrix)):
        if not np.isfinite(weights).all():
            raise InputError("a matrix of users and items must have finite weights")
        is_liked = weights > 0
        items = list(map(str, columns[is_liked].tolist()))
        summary.left_out["cells with a weight under 0"] += len(columns) - len(items)
        summary.found.update(events=len(items), users=1)
        yield History(str(user), items, weights=weights[is_liked].tolist())


def sorted_histories(
    batches: Iterable[Events], options: ReadingOptions, summary: Summary, folder: str | None
) -> Iterator[History]:
    """Yields the histories, sorted by user. Items with the same time are sorted by name."""
    with _database(options.threads, folder) as database:
        places = _load(database, batches, summary)
        if options.time is not None:
            time = _time_sql(database, options, places)
            summary.has_dates = time != _NUMBER
            query = f"SELECT user, item, {time} AS t FROM events ORDER BY user, t, item"
        else:
            weight = "1" if options.weight is None else "fsum(weight)"
            query = f"SELECT user, item, {weight} FROM events GROUP BY ALL ORDER BY user, item"
        for user, rows in groupby(_fetched(database.sql(query)), itemgetter(0)):
            items, values = [], []
            for _, item, value in rows:
                items.append(item)
                values.append(value)
            summary.found["users"] += 1
            if options.time is None:
                yield History(user, items, weights=values)
            else:
                yield History(user, items, times=values)


def _fetched(query: Any) -> Iterator[tuple[Any, ...]]:
    """Yields a query's rows. By way of NumPy, that is quicker than DuckDB's own `fetchmany`."""
    for batch in query.to_arrow_reader(_FETCHED_ROWS):
        columns = (each.to_numpy(zero_copy_only=False).tolist() for each in batch.columns)
        yield from zip(*columns, strict=True)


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
                # By default the first two follow the machine's locale.
                for each in ("TimeZone='UTC'", "Calendar='gregorian'", "enable_progress_bar=false"):
                    database.execute(f"SET {each}").fetchall()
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
        if places:
            kept.insert_into("events")
        else:
            kept.to_table("events")
        for reason, count in judged.aggregate("reason, count(*)").order("reason").fetchall():
            counts = summary.left_out if reason else summary.found
            counts[reason or "events"] += count
        places.append(place)
    incomplete = [_LEFT_OUT[role][0] for role in ("user", "item", "time")]
    if not summary.found["events"]:
        raise InputError(f"there are no events in {summary.source}; {summary.omissions()}")
    if any(summary.left_out[reason] for reason in incomplete):
        warn(f"of {summary.source}, {summary.omissions()}")
    return places


def _time_sql(database: Any, options: ReadingOptions, places: list[Callable[[int], str]]) -> str:
    """Returns the SQL for the column `time` of `events` as a number, which for dates is seconds."""

    def first_where(condition: str) -> tuple[int, int, str] | None:
        query = f"SELECT batch, number, time FROM events WHERE {condition} LIMIT 1"
        return next(iter(database.execute(query).fetchall()), None)

    def named(batch: int, number: int, time: str) -> str:
        return f"{time!r:.60} in {places[batch](number)}"

    failures: list[tuple[int, int, str]] = []  # The latest is that of the reading that fits best.
    for rivals in _readings(options):
        failed = {sql: first_where(f"{sql} IS NULL") for sql in rivals}
        if possible := [sql for sql in rivals if not failed[sql]]:
            break
        failures += filter(None, failed.values())
    else:
        raise InputError(
            f"cannot read the time {named(*max(failures))}; all must be numbers, or dates such as "
            f"2024-12-31 23:59 or 31/12/2024, or else {_GIVE_FORMAT}; a zone must be an offset, "
            "UTC or a name such as Europe/London, since BST and the like are ambiguous"
        )
    first: Any = first_where("true")
    if rivals == [_NUMBER] and options.time_format is None:
        if form := _other_order(database, first[2]):
            raise InputError(
                f"times such as {named(*first)} may be numbers or dates; give --time-format "
                f"(time_format) as {form!r} for such dates, or as '%s' for numbers"
            )
    elif len(rivals) > 1 and _may_have_year_first(database):
        raise InputError(
            f"the dates may have the year first, as {named(*first)}; if the day "
            f"or the month is first, {_SAY_WHICH}, or else {_GIVE_FORMAT}"
        )
    if len(possible) > 1 and (row := first_where(" != ".join(possible))):
        raise InputError(
            f"the dates could have the day or the month first, as {named(*row)}; {_SAY_WHICH}"
        )
    return possible[0]


def _other_order(database: Any, example: str) -> str | None:
    """Returns a form in which all the numbers are dates, if that gives them another order."""
    for pattern, forms in _DATES_AS_NUMBERS.items():
        for form in forms if re.fullmatch(pattern, example) else []:
            width = len(date(2000, 1, 1).strftime(form))
            text = "time" if "." in form else f"lpad(time, {width}, '0')"
            day = f"if(regexp_full_match(time, '{pattern}'), {_parsed(text, [form])}, NULL)"
            if database.sql(f"SELECT 1 FROM events WHERE {day} IS NULL LIMIT 1").fetchall():
                continue
            times = "SELECT DISTINCT time FROM events"
            ranks = f"rank() OVER (ORDER BY {day}) != rank() OVER (ORDER BY {_NUMBER})"
            if database.sql(f"SELECT 1 FROM ({times}) QUALIFY {ranks} LIMIT 1").fetchall():
                return form
    return None


def _may_have_year_first(database: Any) -> bool:
    """Whether dates such as 23/12/30 may start with the year, which has fewer values than a day."""
    first, last = (f"regexp_extract(time, {_SHORT_DATE}, {group})" for group in (1, 2))
    middle = r"try_cast(regexp_extract(time, '^\d+\D(\d+)', 1) AS INTEGER)"
    fits = f"bool_and({last} BETWEEN '01' AND '31' AND {middle} <= 12)"
    counts = f"count(DISTINCT {first}), count(DISTINCT {last})"
    could, firsts, lasts = database.sql(f"SELECT {fits}, {counts} FROM events").fetchall()[0]
    return bool(could) and firsts <= max(lasts, _MOST_YEARS)


def _readings(options: ReadingOptions) -> list[list[str]]:
    """Returns the ways to read a time, the plainest first. Those in one list are equally likely."""
    if options.time_format == "%s":
        return [[_NUMBER]]
    if form := options.time_format:
        is_clear = r"regexp_matches(time, '\b(UTC|GMT)\b|[a-z]/[A-Z]')" if "%Z" in form else "true"
        return [[f"if({is_clear}, {_parsed('time', [form])}, NULL)"]]
    iso = f"if({_HAS_YEAR_FIRST}, {_with_zone('time')}, NULL)"
    if options.dayfirst is None:
        return [[_NUMBER], [iso], [_any_date("%d %m"), _any_date("%m %d")]]
    return [[iso], [_any_date("%d %m" if options.dayfirst else "%m %d")]]


def _any_date(day_and_month: str) -> str:
    """Returns SQL that reads the usual forms of a date, with or without a clock, as seconds."""
    # %y comes before %Y, which would read 24 as the year 24.
    year_last = [f"{x} {year}" for x in (day_and_month, *_WITH_MONTH_NAME) for year in ("%y", "%Y")]
    day = f"if({_HAS_YEAR_FIRST}, {_parsed(_DAY, ['%Y %m %d'])}, {_parsed(_DAY, year_last)})"
    twelve_hours = f"({_parsed(_CLOCK, _TWELVE_HOURS)} - epoch(DATE '1900-01-01'))"
    clock = rf"trim('1970-01-01 ' || regexp_replace({_CLOCK}, ' ([-+]\d)', '\1'))"
    return f"({day} + coalesce({twelve_hours}, {_with_zone(clock)}))"


def _with_zone(text: str) -> str:
    """Returns SQL that reads an ISO time. A zone such as BST is ambiguous, and gives NULL."""
    is_short = "(regexp_matches(time, ' [A-Z]{3,4}$') AND time[-3:] NOT IN ('UTC', 'GMT'))"
    return f"if({is_short}, NULL, epoch(try_cast({text} AS TIMESTAMPTZ)))"


def _parsed(text: str, formats: Sequence[str]) -> str:
    literals = ", ".join("'" + each.replace("'", "''") + "'" for each in formats)
    return f"epoch(try_strptime({text}, [{literals}]))"
