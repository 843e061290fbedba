"""Finds the one way in which all of a log's times can be read, as numbers or as dates."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..._util.errors import InputError
from ..options import ReadingOptions

_FLOAT = "try_cast(replace(time, ',', '.') AS DOUBLE)"
_HAS_THOUSANDS = r"regexp_full_match(time, '[1-9]\d{0,2},\d{3}')"  # Or perhaps three decimals.
_NUMBER = f"if(isfinite({_FLOAT}) AND NOT {_HAS_THOUSANDS}, {_FLOAT}, NULL)"
_HAS_YEAR_FIRST = r"regexp_matches(time, '^\d{4}\D')"
_MAY_HAVE_YEAR_FIRST = r"regexp_matches(time, '^\d\d-\d\d-\d\d\b')"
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


class _Row(NamedTuple):
    batch: int
    number: int
    time: str


def seconds_of(database: Any, options: ReadingOptions, place: Callable[[int, int], str]) -> str:
    """Returns the SQL for the column `time` of `events` as a number, which for dates is seconds."""

    def first_where(condition: str) -> _Row | None:
        query = f"SELECT batch, number, time FROM events WHERE {condition} LIMIT 1"
        return next((_Row(*row) for row in database.execute(query).fetchall()), None)

    def named(row: _Row) -> str:
        return f"{row.time!r:.60} in {place(row.batch, row.number)}"

    failures: list[_Row] = []
    for rivals in _readings(options):
        failed = {sql: first_where(f"{sql} IS NULL") for sql in rivals}
        if possible := [sql for sql in rivals if not failed[sql]]:
            break
        failures += filter(None, failed.values())
    else:
        furthest = max(failures)
        raise InputError(
            f"cannot read the time {named(furthest)}; all must be numbers, or dates such as "
            f"2024-12-31 23:59 or 31/12/2024, or else {_GIVE_FORMAT}"
        )
    if len(rivals) > 1 and (row := first_where(_MAY_HAVE_YEAR_FIRST)):
        raise InputError(f"the dates may have the year first, as {named(row)}; {_GIVE_FORMAT}")
    if len(possible) > 1 and (row := first_where(" != ".join(possible))):
        raise InputError(
            f"the dates could have the day or the month first, as {named(row)}; {_SAY_WHICH}"
        )
    return possible[0]


def _readings(options: ReadingOptions) -> list[list[str]]:
    """Returns the ways to read a time, the plainest first. Those in one list are equally likely."""
    if options.time_format is not None:
        return [[_parsed("time", [options.time_format])]]
    iso = f"if({_HAS_YEAR_FIRST}, {_with_zone('time')}, NULL)"
    if options.dayfirst is None:
        return [[_NUMBER], [iso], [_any_date("%d %m"), _any_date("%m %d")]]
    return [[iso], [_any_date("%d %m" if options.dayfirst else "%m %d")]]


def _any_date(day_and_month: str) -> str:
    # Two digits first, or the year 24 would be read as it stands.
    year_last = [f"{x} {year}" for x in (day_and_month, *_WITH_MONTH_NAME) for year in ("%y", "%Y")]
    day = f"if({_HAS_YEAR_FIRST}, {_parsed(_DAY, ['%Y %m %d'])}, {_parsed(_DAY, year_last)})"
    twelve_hours = f"({_parsed(_CLOCK, _TWELVE_HOURS)} - epoch(DATE '1900-01-01'))"
    clock = rf"trim('1970-01-01 ' || regexp_replace({_CLOCK}, ' ([-+]\d)', '\1'))"
    return f"({day} + coalesce({twelve_hours}, {_with_zone(clock)}))"


def _with_zone(text: str) -> str:
    """An abbreviation fails, since it may mean several zones: BST is also Bangladesh's."""
    is_short = "(regexp_matches(time, ' [A-Z]{3,4}$') AND time[-3:] NOT IN ('UTC', 'GMT'))"
    return f"if({is_short}, NULL, epoch(try_cast({text} AS TIMESTAMPTZ)))"


def _parsed(text: str, formats: Sequence[str]) -> str:
    literals = ", ".join("'" + each.replace("'", "''") + "'" for each in formats)
    return f"epoch(try_strptime({text}, [{literals}]))"
