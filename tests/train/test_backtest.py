import math
import subprocess
import sys
from datetime import date

import numpy as np
import pandas as pd
import pytest

from w2v_input import InputError, backtest, train
from w2v_input._train import backtest as backtesting

COLUMNS = {"format": "events", "user": "user", "item": "item", "time": "time"}
SMALL = COLUMNS | {"vector_size": 16, "rows": 272}
CUT = "2024-03-21"


@pytest.fixture(scope="module")
def shop():
    """An order has 4 neighbouring items, from a random place. So it says nothing of the next."""
    rng = np.random.default_rng(0)
    rows = [
        (user, str(4 * place + line), pd.Timestamp("2024-01-01") + pd.Timedelta(days=day))
        for user in range(200)
        for day, place in zip(rng.choice(100, 6, False), rng.integers(25, size=6), strict=True)
        for line in range(4)
    ]
    return pd.DataFrame(rows, columns=["user", "item", "time"])


@pytest.fixture(scope="module")
def result(shop):
    return backtest(shop, cut=CUT, topn=4, **SMALL)


def figures(result, items, method):
    [record] = (x for x in result.scores if (x["items"], x["method"]) == (items, method))
    return record


@pytest.fixture
def known(monkeypatch):
    """The histories that a backtest trains on."""
    histories = []

    def spy(log, **options):
        histories.extend(log.histories())
        return train(log, **options)

    monkeypatch.setattr(backtesting, "train", spy)
    return histories


@pytest.mark.parametrize("items", ["new", "all"])
def test_the_figures_are_those_that_a_live_system_would_see(shop, result, items):
    past, later = shop[shop.time < CUT], shop[shop.time >= CUT]
    first = later[later.time == later.groupby("user").time.transform("min")]
    top = train(past, **SMALL).recommend(past, 4, include_seen=items == "all")
    rows = []
    for user, order in first[first.user.isin(past.user)].groupby("user").item:
        wanted = {*order} - {*past.item[(past.user == user) & (items == "new")]}
        ranks = [n for n, item in enumerate(top.item[top.user == user]) if item in wanted]
        gain, ideal = (sum(1 / math.log2(n + 2) for n in x) for x in (ranks, range(len(wanted))))
        rows += [(bool(ranks), len(ranks) / 4, gain / ideal)] if wanted else []
    expected = pd.DataFrame(rows, columns=["hit_rate", "precision", "ndcg"], dtype=float)

    record = figures(result, items, "model")
    assert record["users"] == len(rows)
    for name, values in expected.items():
        assert record[name] == pytest.approx(values.mean())
        assert record[f"{name}_margin"] == pytest.approx(1.96 * values.sem())


def test_the_next_line_of_an_order_is_not_asked_for(shop):
    assert backtest(shop, cut="last", topn=4, **SMALL).hit_rate < 0.2


def test_the_order_of_the_rows_changes_nothing(shop, result):
    assert backtest(shop.sample(frac=1), cut=date(2024, 3, 21), topn=4, **SMALL) == result


def test_by_default_nobodys_future_is_trained_on(shop, known):
    result = backtest(shop, **SMALL)
    moment = shop.time.quantile(0.9, interpolation="higher")
    assert f"first order from {moment}" in str(result)
    assert sum(len(each.items) for each in known) == (shop.time < moment).sum()
    assert max(time for each in known for time in each.times) < moment.timestamp()


def test_times_that_count_each_users_orders_are_no_clock(known):
    rows = [(user, (user + n) % 30, n) for user in range(60) for n in range(3 + user % 9)]
    result = backtest(pd.DataFrame(rows, columns=["user", "item", "time"]), topn=1, **SMALL)
    assert "each user's last order" in str(result)
    assert all(len(each.items) == 2 + int(each.user) % 9 for each in known)
    assert (result.users, result.hit_rate) == (60, 1)
    assert "The model beats" in str(result)


def test_the_baselines_are_as_by_hand():
    histories = [[*"aab"], [*"abc"], [*"aba"], [*"bac"], [*"cd"], ["a"], []]
    result = backtest(histories, format="histories", topn=2, vector_size=16, rows=136)
    # By count a, b, c. The first, second and fourth user hit at once, and nobody has taught d.
    assert (result.users, result.popularity_hit_rate, result.popularity_ndcg) == (4, 0.75, 0.75)
    repeats = figures(result, "repeat", "own most bought")
    assert (repeats["users"], repeats["precision"], repeats["ndcg"]) == (1, 0.5, 1)
    assert "too close to call" in str(result)


def test_it_says_when_a_baseline_wins():
    """Items come in pairs. Vectors of one dimension cannot hold 30 of those, but counting can."""
    histories = [[n % 60, (n % 60) ^ 1] for n in range(120)]
    histories += [[n % 60, (n % 60) ^ 1, 60 + n] for n in range(120)]
    result = backtest(histories, format="histories", topn=1, vector_size=1, rows=8)
    assert figures(result, "new", "item to item")["hit_rate"] == 0.5
    assert "Item to item beats the model in hit rate and precision and NDCG." in str(result)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"cut": "2025-01-01"}, "no user can be tested on each user's first order from 2025"),
        ({"cut": "2023-01-01"}, "no user can be tested"),
        ({"cut": "01/03/2024"}, "a date such as"),
        ({"cut": 5}, "a date such as"),
        ({"cut": "0001-01-01 00:00+05:00"}, "a date such as"),
        ({"cut": CUT, "time": None}, "needs --time"),
        ({"start_from": "old"}, "start_from"),
    ],
)
def test_a_wrong_request_is_refused(shop, given, cause):
    with pytest.raises(InputError, match=cause):
        backtest(shop, **SMALL | given)


def test_times_that_are_numbers_take_a_number(log, options):
    assert backtest(log, cut=4, include_seen=True, rows=32, **options).users == 200
    with pytest.raises(InputError, match="a number, as the log's times are"):
        backtest(log, cut=CUT, **options)


@pytest.mark.slow
def test_the_command_works_without_times(log, tmp_path):
    log.to_parquet(tmp_path / "log")
    command = [sys.executable, "-m", "w2v_input", "backtest", tmp_path / "log"]
    printed = subprocess.check_output([*command, "--user=user", "--item=item"], text=True)
    rows = {line[:20].strip(): line[20:].split() for line in printed.splitlines()}
    assert float(rows["model"][0]) > 0.9 > float(rows["recent popularity"][0])
