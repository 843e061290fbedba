"""The score that `train` fits to a log, and training on from such a model."""

import gc
import logging
import weakref

import keras
import numpy as np
import pandas as pd
import pytest

from w2v_input import InputError, Recommender, Vectors, Word2Vec, stage, train
from w2v_input._train import train as training
from w2v_input._train import trial

COLUMNS = {"format": "events", "user": "user", "item": "item", "time": "time"}
SMALL = COLUMNS | {"vector_size": 16, "rows": 136}


def as_log(rows):
    return pd.DataFrame(rows, columns=["user", "item", "time"])


def best(model, histories, topn=1, **how):
    return [[item for item, _ in each] for each in model.recommend(histories, topn, **how)]


@pytest.fixture(scope="module")
def shop():
    """Each order has the user's staple, and two of 40 other items. The fashion moves on."""
    rng = np.random.default_rng(0)
    rows = []
    for user in range(200):
        for day in np.sort(rng.choice(100, 6, replace=False)):
            in_fashion = f"fashion{day // 40}"
            items = f"staple{user % 20}", in_fashion, *rng.choice(40, 2, replace=False).astype(str)
            rows += [(user, item, day) for item in items]
    log = as_log(rows)
    return log, train(log, **SMALL)


def test_the_order_of_the_rows_changes_nothing(shop):
    log, model = shop
    shuffled = log.sample(frac=1, random_state=0)
    expected = model.recommend(log, include_seen=True)
    assert train(shuffled, **SMALL).recommend(shuffled, include_seen=True).equals(expected)
    orders = [[["1", "2", "3"], ["4", "5"]], [["3", "1", "2"], ["5", "4"]]]
    assert best(model, orders[:1], 10) == best(model, orders[1:], 10)


def test_what_sells_now_comes_before_what_has_sold_most(shop):
    log, model = shop
    assert (log.item == "fashion0").sum() > 1.5 * (log.item == "fashion2").sum()
    assert best(model, [[], ["unknown"], ["staple3"], ["7"]]) == [["fashion2"]] * 4


def test_a_stray_date_leaves_what_sells_now_as_it_is(shop):
    log = pd.concat([shop[0], as_log([(0, "fashion0", 10**6)])])
    assert best(train(log, **SMALL), [[]]) == [["fashion2"]]


def test_each_log_gets_its_own_weight_for_repeats(shop, trained):
    top = shop[1].recommend(shop[0], 2, include_seen=True).groupby("user").item.agg(set)
    assert np.mean([f"staple{user % 20}" in items for user, items in top.items()]) > 0.95
    ring = trained[0].recommender  # There nobody repeats an item, so that lowers its score.
    [as_if_new] = ring.query_vectors([[3, 4, 5]]) @ ring.item_vectors.T
    scores = dict(ring.recommend([[3, 4, 5]], 30, include_seen=True)[0])
    assert all(scores[item] < as_if_new[ring.items.index(item)] for item in "345")


def test_the_weights_are_fitted_on_orders_that_the_trial_has_not_seen(shop, monkeypatch):
    latest, real = [], training._trial_run

    def spy(*given):
        latest.append(max(time for each in given[-1].histories() for time in each.times))
        return real(*given)

    monkeypatch.setattr(training, "_trial_run", spy)
    model = train(shop[0], **SMALL)
    assert latest == [shop[0].time.quantile(0.9, interpolation="higher") - 1]
    assert model.vectors.get_vecattr("staple0", "count") == 60  # The real run has all events.


def test_a_log_too_short_for_a_trial_still_trains(caplog):
    model = train([[n % 9, (n + 1) % 9] for n in range(40)], format="histories", rows=136)
    assert "not fitted" in caplog.text
    assert best(model, [[4]]) == [["5"]]


def test_a_fit_that_memory_cannot_hold_is_left_out(shop, caplog, monkeypatch):
    monkeypatch.setattr(trial, "_CANDIDATE_BYTES", 1 << 40)
    assert best(train(shop[0], **SMALL), [[]]) == [["fashion2"]]
    assert "not fitted" in caplog.text


def test_the_trial_run_does_not_speak(shop, caplog, recwarn):
    with caplog.at_level(logging.INFO, "w2v_input"):
        train(shop[0], **SMALL | {"rows": 1})
    assert sum("hardly trained" in str(each.message) for each in recwarn) == 1
    assert caplog.text.count("epoch 1/1") == 1


def test_the_score_is_saved_with_the_model(shop, tmp_path):
    log, model = shop
    model.save(path := tmp_path / "model.keras")
    for loaded in (Recommender.load(path), Word2Vec.load(path)):
        assert loaded.recommend(log, include_seen=True).equals(
            model.recommend(log, include_seen=True)
        )


@pytest.fixture(scope="module")
def ring():
    starts = np.random.default_rng(0).integers(20, size=200)
    log = as_log(
        [(n, 100 + (start + t) % 20, t) for n, start in enumerate(starts) for t in range(6)]
    )
    return log, train(log, **COLUMNS)


@pytest.mark.parametrize("step", ["numba", pytest.param("tensorflow", marks=pytest.mark.slow)])
def test_training_on_keeps_the_old_rankings_and_ranks_new_items(ring, step):
    more = as_log([(n, item, 6 + t) for n in range(20) for t, item in enumerate([103, 777, 778])])
    old, new = ring[1], train(more, start_from=ring[1], step=step, **COLUMNS)
    items = [item for item in range(100, 120) if item != 103]
    assert best(new, [[item] for item in items]) == [[str(100 + (x + 1) % 20)] for x in items]
    assert best(new, [[777]]) == [["778"]]
    assert {*best(new, [[103]], 2)[0]} == {"104", "777"}
    before, after = (each.vectors[[*map(str, items)]] for each in (old, new))
    cosines = (
        (before * after).sum(1) / np.linalg.norm(before, axis=1) / np.linalg.norm(after, axis=1)
    )
    assert cosines.min() > 0.9


def test_training_on_the_whole_log_again_does_not_count_it_twice(ring, caplog):
    log, old = ring
    with caplog.at_level(logging.INFO, "w2v_input"):
        again = train(log[log.user > 0], start_from=old, **COLUMNS)  # One user has been deleted.
    assert "taken to be among these" in caplog.text
    assert again.vectors.get_vecattr("100", "count") == (log.item == 100).sum()
    more = train(log[log.user < 50], start_from=old, **SMALL | {"vector_size": None})
    assert more.vectors.get_vecattr("100", "count") > (log.item == 100).sum()


def test_a_later_log_with_the_same_counts_is_added(ring):
    log, old = ring
    later = train(log.assign(time=log.time + 6, user=log.user + 1000), start_from=old, **COLUMNS)
    assert later.vectors.get_vecattr("100", "count") == 2 * (log.item == 100).sum()


def test_other_times_in_the_same_order_are_another_run(shop, tmp_path):
    log = shop[0][shop[0].user < 15]
    train(log, tmp_path, **SMALL)
    with pytest.raises(InputError, match="the clock was"):
        train(log.assign(time=log.time + 50 * (log.user % 2)), tmp_path, **SMALL)


def test_training_on_replaces_the_plain_score(shop, tmp_path):
    plain = train(stage(shop[0], tmp_path, rows=136, **COLUMNS), vector_size=16)
    month = as_log([(n, item, 100 + n % 9) for n in range(150) for item in ("fashion3", n % 40)])
    newer = train(month, start_from=plain, rows=136, **COLUMNS).recommender
    [as_if_new] = newer.query_vectors([["7"]]) @ newer.item_vectors.T
    scores = dict(newer.recommend([["7"]], 99, include_seen=True)[0])
    assert scores["7"] > as_if_new[newer.items.index("7")] + 0.5
    bias = dict(zip(newer.items, newer.item_vectors[:, 16], strict=True))
    assert bias["fashion3"] > bias["fashion0"]  # Which has sold three times as much, long ago.


def test_training_on_knows_what_sells_now(shop):
    month = as_log([(n, item, 100 + n % 9) for n in range(150) for item in ("fashion3", n % 40)])
    assert best(train(month, start_from=shop[1], rows=136, **COLUMNS), [[]], 2) == [
        ["fashion3", "fashion2"]
    ]


def test_a_vector_file_is_unmapped_before_the_result_may_replace_it(ring, tmp_path, monkeypatch):
    def load(*args, real=Vectors.load, **options):
        loaded.append(weakref.ref(vectors := real(*args, **options)))
        return vectors

    def check(logs):
        gc.collect()
        assert [each() for each in loaded] == [None]

    loaded, (log, old) = [], ring
    old.vectors.save(file := tmp_path / "vectors.bin")
    monkeypatch.setattr(Vectors, "load", load)
    callback = keras.callbacks.LambdaCallback(on_train_begin=check)
    train(log[log.user < 9], start_from=file, callbacks=[callback], rows=136, **COLUMNS)
