import io
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from w2v_input import InputError, stage
from w2v_input._corpus import events, records
from w2v_input._corpus.corpus import open_log
from w2v_input._corpus.events import sentences_of
from w2v_input._staging.options import StagingOptions

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def read(tmp_path):
    """Each user's sentences. A string is a file's lines, separated by " / "."""

    def read(log, **given):
        if isinstance(log, str):
            (path := tmp_path / "log.csv").write_text(log.replace(" / ", "\n"), "utf-8")
            log = path
        named = {} if hasattr(log, "tocsr") else {"user": "u", "item": "i", "time": "t"}
        options = StagingOptions(log, **{"format": "events"} | named | given)
        histories = open_log(log, options).histories()
        return {each.user: ["".join(x) for x in sentences_of(each, options)] for each in histories}

    return read


def timed(*times):
    """A log of one user, whose items are a, b and so on."""
    return " / ".join(["u;i;t", *(f"x;{chr(97 + n)};{time}" for n, time in enumerate(times))])


@pytest.mark.parametrize("form", ["frame", "csv", "parquet"])
def test_every_form_gives_the_histories_by_time(read, form, tmp_path, monkeypatch):
    monkeypatch.setattr(records, "_BATCH_EVENTS", 4)
    monkeypatch.setattr(events, "_FETCHED_ROWS", 2)
    log = pd.DataFrame({"i": [*"cxbyaz"], "more": 1, "u": [7.0, 8.0] * 3})
    log["t"] = pd.to_datetime([3, 5, 2, 6, 1, 4], unit="D", utc=True)
    if form != "frame":
        getattr(log, f"to_{form}")(log := tmp_path / "log")
    assert read(log) == {"7": ["abc"], "8": ["zxy"]}


def test_the_lines_of_an_order_are_shuffled_alike_whatever_their_rows(read):
    rows = [(user, item, item // 4) for user in range(300) for item in range(8)]
    log = pd.DataFrame(rows, columns=[*"uit"])
    sentences = read(log)
    assert read(log.sample(frac=1, random_state=0)) == sentences
    assert all(sorted(each[:4]) == [*"0123"] for [each] in sentences.values())
    assert len({each[:4] for [each] in sentences.values()}) == 24


@pytest.mark.parametrize(
    "times",
    [
        ("10", "9", "-1.5"),
        ("1,5", "1,25", "1"),
        ("2024-01-02", "2024-01-01 23:59:59.5", "2024-01-01T23:59"),
        ("2024-01-01T09:00:00-05:00", "2024-01-01T13:00:00Z", "2024-01-01 14:00:00+02:00"),
        ("2024/1/10 1:00 PM", "2024/1/10 11:00 AM", "2024/1/9"),
        ("1/2/2024", "13/1/2024 0:01", "13/1/2024"),
        ("2/1/24", "1/13/24 1:05:00 PM", "1/13/24 12:05 AM"),
        ("01.01.2024 08:00", "31.12.2023 10:00", "2023-12-31 09:00"),
        ("1-Feb-2024", "January 9, 2024 10:00", "Tue, 09 Jan 2024 11:00:00 +0200"),
    ],
)
def test_times_are_read_as_people_export_them(read, times):
    assert read(timed(*times)) == {"x": ["cba"]}


def test_a_date_that_has_two_readings_needs_the_option(read):
    log = timed("01/01/2024", "01/03/2024", "02/01/2024")
    with pytest.raises(InputError, match=r"'01/03/2024' in line 3 .* --dayfirst"):
        read(log)
    assert (read(log, dayfirst=True), read(log, dayfirst=False)) == ({"x": ["acb"]}, {"x": ["abc"]})


@pytest.mark.parametrize(
    "times",
    [
        ("1", "soon"),
        ("1", "inf"),
        ("2024-01-01", "5"),
        ("13/1/2024", "1/13/2024"),
        ("1/1/24", "30/2/24"),
    ],
)
def test_a_time_that_does_not_fit_is_named(read, times):
    with pytest.raises(InputError, match=f"the time '{times[1]}' in line 3 of"):
        read(timed(*times))


@pytest.mark.parametrize(
    ("times", "form"),
    [
        (("25-01-01", "24-12-31"), "%y-%m-%d"),
        (("1,001", "1,000"), "%j,%f"),
        (("2024-07-01 12:00:00 BST", "2024-07-01 11:00:00 BST"), "%Y-%m-%d %H:%M:%S BST"),
        (("2 o'clock", "1 o'clock"), "%H o'clock"),
    ],
)
def test_a_doubtful_time_needs_its_format(read, times, form):
    with pytest.raises(InputError, match="--time-format"):
        read(timed(*times))
    assert read(timed(*times), time_format=form) == {"x": ["ba"]}


def test_a_gap_cuts_sessions(read):
    assert read(timed(0, 10, 21, 22), gap=10) == {"x": ["ab", "cd"]}
    days = "2024-01-01 10:00", "2024-01-01 10:30", "2024-01-02"
    assert read(timed(*days), gap=1800) == {"x": ["ab", "c"]}


def test_incomplete_rows_and_returns_are_counted_and_left_out(read):
    log = "u,i,t,w / x,a,1,2 / ,b,2,1 / NA,b,2,1 / x,,3,1 / x,c / x,d,5,-1 / x,NA,6,"
    with pytest.warns(UserWarning, match="left out") as warnings:
        assert read(log, weight="w") == {"x": ["aNA"]}
    counted = (
        "2 rows without a user",
        "1 rows without an item",
        "1 rows without a time",
        "0 or less",
    )
    assert all(each in str(warnings[0].message) for each in counted)


def test_without_times_the_items_are_a_basket_with_copies_by_weight(read):
    log = "u,i,w / x,b,1 / x,a,1 / x,c,3 / x,b,1 / x,c,1 / y,a,5"
    assert read(log, time=None) == {"x": ["abc"], "y": ["a"]}
    assert read(log, time=None, weight="w") == {"x": ["abbccc"], "y": ["a"]}
    matrix = sparse.coo_array(([1, 1, 1, 4, -1, 5], ([0, 0, 0, 0, 0, 1], [0, 1, 1, 2, 3, 0])))
    assert read(matrix) == {"0": ["011222"], "1": ["0"]}


def test_columns_may_be_numbers_and_names_stay_text(read):
    log = "1::x'); DROP TABLE events; --::5::20 / 1::007::3::10 / 2::007::3::10"
    found = read(log, separator="::", user=1, item=2, time=4, header=False)
    assert found == {"1": ["007x'); DROP TABLE events; --"], "2": ["007"]}


@pytest.mark.parametrize(
    ("log", "options", "cause"),
    [
        ("u,i,t / x,a,1", {"user": None}, "--user and --item"),
        ("u,i,t / x,a,1", {"item": "sku"}, "no column 'sku'"),
        ("u,i,t / x,a,1", {"item": "u"}, "one column of its own"),
        ("u,i / x,a", {"user": "1-2", "item": "i", "time": None}, "one column of its own"),
        ("u,i,t / x,a,1", {"time": None, "gap": 5}, "needs --time"),
        ("u,i,t / x,a,1", {"format": "baskets"}, "give the format 'events'"),
        ("u,i,t / x,a,1 / x,big, red,2", {}, "line 3 .* more cells"),
        ("u,i,t,w / x,a,1,many", {"weight": "w"}, "line 2 .* 'many'"),
        ("u,i,t / x,a,31122024", {"dayfirst": True}, "--time-format"),
        ("u,i,t / x,a,1", {"time_format": "%Q"}, "time_format must be"),
        ("u,i,t", {}, "no events"),
        ("u,i,t / ,a,1", {}, "no events .* 1 rows without a user"),
        (pd.DataFrame({"u": [1], "i": [["a", "b"]], "t": [1]}), {}, "an event has one item"),
        (pd.DataFrame({"u": [1], "i": [[]], "t": [1]}), {}, "an event has one item"),
        ([["a", "b"]], {}, 'format="histories"'),
        (sparse.csr_array([[np.nan, 1]]), {}, "finite"),
    ],
)
def test_a_log_that_cannot_be_used_is_refused(read, log, options, cause):
    with pytest.raises(InputError, match=cause):
        read(log, **options)


def test_the_missing_extra_is_named(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    with pytest.raises(InputError, match=r"needs duckdb.*\[events\]"):
        read(timed(1))


def test_a_log_stages_as_its_histories_do(log, options, tmp_path, monkeypatch, contents):
    reading = {name: value for name, value in options.items() if name != "vector_size"}
    users = log.astype({"user": str}).sort_values("time").groupby("user").item.agg(list)
    stage(users, tmp_path / "lists", format="histories", rows=8)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(log.to_csv().encode())))
    stage("-", tmp_path / "log", rows=8, **reading)
    found = [contents(tmp_path / name) for name in ("lists", "log")]
    assert found[0].pop("manifest.json") != found[1].pop("manifest.json")
    assert found[0] == found[1]


def test_double_colons_separate_cells(read):
    assert read("1::10::5::978300760 / 1::7::3::978300000", user=1, item=2, time=4) == {
        "1": ["710"]
    }


def test_a_first_row_with_an_unusual_id_is_an_event(read):
    log = "ann,B00X,2024-01-01 / bob,0123,2024-01-02"
    assert read(log, user=1, item=2, time=3) == {"ann": ["B00X"], "bob": ["0123"]}


def test_the_nulls_of_a_database_are_no_items_and_a_missing_weight_is_1(read):
    log = r"u,i,t,w / x,a,1,NA / x,NULL,2,1 / x,\N,3,1 / x,null,4,1 / x,b,5,2"
    with pytest.warns(UserWarning, match="3 rows without an item"):
        assert read(log, weight="w") == {"x": ["ab"]}


def test_a_weight_with_thousands_in_a_comma_file(read):
    assert read('u,i,w / x,a,"1,200" / x,b,3', time=None, weight="w") == {"x": ["a" * 8 + "b"]}


@pytest.mark.parametrize(
    ("times", "form"),
    [
        (("11.2023", "01.2024"), "%m.%Y"),
        (("2023.9", "2023.10"), "%Y.%m"),
        (("31012024", "01022024"), "%d%m%Y"),
        (("23/12/30", "24/01/05"), "%y/%m/%d"),
    ],
)
def test_times_that_could_be_in_another_order_are_asked_about(read, times, form):
    with pytest.raises(InputError, match="time_format"):
        read(timed(*times))
    assert read(timed(*times), time_format=form) == {"x": ["ab"]}


def test_numbers_that_look_like_dates_can_be_declared(read):
    assert read(timed("11.2023", "01.2024"), time_format="%s") == {"x": ["ba"]}


def test_a_date_and_a_clock_in_two_columns(read):
    log = "u,i,d,c / x,b,31/01/2024,10:00 / x,a,31/01/2024,9:30 / x,c,01/02/2024,8:00"
    assert read(log, time=["d", "c"]) == {"x": ["abc"]}
    frame = pd.DataFrame({"u": "x", "i": [*"ba"], "d": pd.Timestamp(0), "c": ["10:00", "09:30"]})
    assert read(frame, time=["d", "c"]) == {"x": ["ab"]}


def test_a_zone_by_its_abbreviation_is_refused_in_a_format_too(read):
    form = "%Y-%m-%d %H:%M %Z"
    with pytest.raises(InputError, match="BST and the like"):
        read(timed("2024-06-01 12:00 BST", "2024-06-01 10:00 UTC"), time_format=form)
    log = timed("2024-06-01 12:00 Europe/London", "2024-06-01 10:30 UTC")
    assert read(log, time_format=form) == {"x": ["ba"]}


def test_the_calendar_is_gregorian_in_any_locale():
    code = """
from w2v_input._corpus.events import _database
with _database(1, None) as database:
    print(database.sql("SELECT epoch('2024-01-01 00:00'::TIMESTAMPTZ)").fetchall()[0][0])
"""
    thai = os.environ | dict.fromkeys(["LANG", "LC_ALL"], "th_TH.UTF-8")
    assert float(subprocess.check_output([sys.executable, "-c", code], env=thai)) == 1704067200


@pytest.mark.parametrize(
    ("histories", "options", "cause"),
    [
        ([["ann", "tea", "milk"]], {"columns": "2-"}, "columns has no use with a list"),
        ([["tea", "milk"], {"tea", "cake"}], {}, "history 2 is a set"),
    ],
)
def test_lists_that_would_be_misread_as_histories_are_refused(read, histories, options, cause):
    with pytest.raises(InputError, match=cause):
        read(histories, format="histories", user=None, item=None, time=None, **options)
