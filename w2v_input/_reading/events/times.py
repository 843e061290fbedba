"""Finds the one way in which all of a log's times can be read, as numbers or as dates."""

from collections.abc import Callable, Sequence
from typing import Any

from ..._util.errors import InputError

_NUMBER = "try_cast(replace(time, ',', '.') AS DOUBLE)"
_HAS_YEAR_FIRST = r"regexp_matches(time, '^\d{4}\D')"
_ISO = f"if({_HAS_YEAR_FIRST}, epoch(try_cast(time AS TIMESTAMPTZ)), NULL)"
_DAY_AND_CLOCK = r"'^(.*?)[ ,T]*(\d{1,2}:\d\d.*)?$'"
_DAY = f"trim(regexp_replace(regexp_extract(time, {_DAY_AND_CLOCK}, 1), '[-/., ]+', ' ', 'g'))"
_CLOCK = f"replace(regexp_extract(time, {_DAY_AND_CLOCK}, 2), '\u202f', ' ')"
_WITH_MONTH_NAME = [
    f"{weekday}{day_and_month}"
    for weekday in ("", "%a ", "%A ")
    for day_and_month in ("%d %b", "%d %B", "%b %d", "%B %d")
]
_TWELVE_HOURS = [f"%I:%M{seconds}{gap}%p" for seconds in ("", ":%S", ":%S.%f") for gap in (" ", "")]
_SAY_WHICH = "say which with --dayfirst or --no-dayfirst (dayfirst=True or False)"


def seconds_of(database: Any, dayfirst: bool | None, place: Callable[[int, int], str]) -> str:
    """Returns the SQL for the column `time` of `events` as a number, which for dates is seconds."""

    def first_where(condition: str) -> Any:
        query = f"SELECT rowid, batch, number, time FROM events WHERE {condition} LIMIT 1"
        return next(iter(database.execute(query).fetchall()), None)

    failures = []
    for plain in (_NUMBER, _ISO):
        if not (failure := first_where(f"{plain} IS NULL")):
            return plain
        failures.append(failure)
    orders = {None: ["%d %m", "%m %d"], True: ["%d %m"], False: ["%m %d"]}[dayfirst]
    readings = {sql: first_where(f"{sql} IS NULL") for sql in map(_any_date, orders)}
    possible = [sql for sql, failure in readings.items() if not failure]
    if not possible:
        _, *row, text = max(*failures, *readings.values())  # Of the reading that got furthest.
        raise InputError(
            f"{place(*row)} has the time {text!r:.60}, which is no number or date of the same "
            "form as those before it; 2024-12-31 23:59:00 and 31/12/2024 23:59 are dates"
        )
    if len(possible) > 1 and (differing := first_where(" != ".join(possible))):
        _, *row, text = differing
        raise InputError(
            f"the dates could have the day or the month first, as {text!r:.60} in {place(*row)}; "
            + _SAY_WHICH
        )
    return possible[0]


def _any_date(day_and_month: str) -> str:
    # Two digits first, or the year 24 would be read as it stands.
    year_last = [f"{x} {year}" for x in (day_and_month, *_WITH_MONTH_NAME) for year in ("%y", "%Y")]
    day = f"if({_HAS_YEAR_FIRST}, {_parsed(_DAY, ['%Y %m %d'])}, {_parsed(_DAY, year_last)})"
    twelve_hours = f"({_parsed(_CLOCK, _TWELVE_HOURS)} - epoch(DATE '1900-01-01'))"
    with_zone = rf"trim('1970-01-01 ' || regexp_replace({_CLOCK}, ' ([-+]\d)', '\1'))"
    return f"({day} + coalesce({twelve_hours}, epoch(try_cast({with_zone} AS TIMESTAMPTZ))))"


def _parsed(text: str, formats: Sequence[str]) -> str:
    return f"epoch(try_strptime({text}, {list(formats)}))"
