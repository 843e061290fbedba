import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from w2v_input import InputError, Recommender, Word2Vec, from_shards, seal, stage, train
from w2v_input._cli.main import main
from w2v_input._vectors import queries
from w2v_input._vectors import recommender as recommending
from w2v_input._vectors.contents import unit


@pytest.fixture
def recommender(trained):
    return Recommender.load(trained[1])


def names(rankings):
    return [[item for item, _ in best] for best in rankings]


def test_the_model_learns_what_comes_next(trained, recommender):
    histories = [[item] for item in range(30)]
    assert names(trained[0].recommend(histories, 1)) == [[str((n + 1) % 30)] for n in range(30)]
    assert recommender.recommend(histories) == trained[0].recommend(histories)
    assert names(recommender.recommend([[3, 20], [20, 3]], 1)) == [["21"], ["4"]]


@pytest.mark.parametrize("include_seen", [False, True])
@pytest.mark.parametrize("among", [None, [5, "6", 7.0, 29, "new"]])
def test_a_ranking_is_that_of_the_dot_product(recommender, include_seen, among, monkeypatch):
    monkeypatch.setattr(recommending, "_HISTORIES_AT_ONCE", 4)
    monkeypatch.setattr(queries, "_SCORES_AT_ONCE", 28)
    rng = np.random.default_rng(0)
    histories = [rng.integers(33, size=size).tolist() for size in (0, 1, 5, 0, 9, 200, 3)]
    rankings = recommender.recommend(histories, 6, include_seen=include_seen, among=among)
    scores = recommender.query_vectors(histories) @ recommender.item_vectors.T
    for history, best, own in zip(histories, rankings, scores, strict=True):
        if include_seen:  # A repeat has a score of its own, whatever else is asked for.
            for item, score in recommender.recommend([history], 30, include_seen=True)[0]:
                if int(item) in history:
                    own[recommender.items.index(item)] = score
        allowed = {
            item: score
            for item, score in zip(recommender.items, own, strict=True)
            if (include_seen or int(item) not in history)
            and (not among or int(item) in (5, 6, 7, 29))
        }
        assert [score for _, score in best] == pytest.approx(
            sorted(allowed.values())[::-1][:6], abs=1e-4
        )
        assert all(allowed[item] == pytest.approx(score, abs=1e-4) for item, score in best)


def test_a_query_is_a_mean_weighted_by_the_recency_of_orders(trained, recommender):
    words = dict(zip(recommender.items, trained[0].get_weights()[0], strict=True))
    [query] = recommender.query_vectors([["1", "unknown", 2.0, None, {" 3.0", 4}]], recency=2)
    mean = np.average([words[item] for item in "1234"], axis=0, weights=[1 / 9, 1 / 4, 1, 1])
    np.testing.assert_allclose(query[:16] / np.linalg.norm(query[:16]), unit(mean), atol=1e-5)
    assert recommender.query_vectors([]).shape == (0, 18)


@pytest.mark.parametrize(
    ("histories", "how", "cause"),
    [
        (["3", "4"], {}, "for one user"),
        ({"ann": [3]}, {}, "histories must be a list"),
        ([[[[3]]]], {}, "a string or a number"),
        ([[(3, 0.5)]], {}, "a string or a number"),
        ([[3]], {"topn": 0}, "topn"),
        ([[3]], {"recency": -1}, "recency"),
        ([[3]], {"among": "3"}, "among must be a list"),
        ([[3]], {"among": ["new"]}, "no item of among, such as 'new'"),
        ([[3]], {"user": "u", "item": "i", "time": "t"}, "events must be files"),
        (pd.DataFrame({"u": [1], "i": [3]}), {"user": "u", "item": "i"}, "give --time"),
        (["missing.csv"], {}, "missing.csv"),
        ("log.csv", {"format": "text"}, "format"),
    ],
)
def test_a_wrong_request_is_refused(recommender, histories, how, cause):
    with pytest.raises(InputError, match=cause):
        recommender.recommend(histories, **how)


def test_a_set_as_a_history_is_one_order(recommender):
    expected = recommender.query_vectors([[[3, 20]]])
    for history in ({3, 20}, frozenset({"3", "20"})):
        np.testing.assert_allclose(recommender.query_vectors([history]), expected, atol=1e-6)


def test_nothing_in_stock_gives_empty_lists(recommender):
    assert recommender.recommend([[3], []], among=[]) == [[], []]


def test_an_id_that_has_lost_its_zeros_is_named():
    model = train([["0110", "0111"], ["7", "0110"]], format="histories", vector_size=4, rows=8)
    for given in ({"histories": [[110]]}, {"histories": [["7"]], "among": [7, 110.0]}):
        with pytest.raises(InputError, match=r"no item 110.*, but '0110'"):
            model.recommend(**given)
    with pytest.warns(UserWarning, match="no item '110', but '0110'"):
        model.recommend([["110"]])


def test_a_log_gets_a_table_with_its_users(log, recommender, tmp_path):
    lists = log.sort_values("time").groupby("user").item.agg(list)
    expected = [
        (user, rank, int(item), pytest.approx(score, abs=1e-4))
        for user, best in zip(lists.index, recommender.recommend(lists, 2), strict=True)
        for rank, (item, score) in enumerate(best, 1)
    ]
    table = recommender.recommend(log, 2).sort_values(["user", "rank"])
    assert list(table.itertuples(index=False)) == expected
    assert [*table] == ["user", "rank", "item", "score"]

    as_text = recommender.recommend(log, 2).astype({"user": str, "item": str})
    log.to_csv(path := tmp_path / "log.csv")
    for same in (path, [str(path)]):
        pd.testing.assert_frame_equal(recommender.recommend(same, 2), as_text)
    renamed = log.astype(str).rename(columns=str.upper)
    named = recommender.recommend(renamed, 2, user="USER", item="ITEM", time="TIME")
    pd.testing.assert_frame_equal(named, as_text)


@pytest.mark.parametrize("kind", ["int8", "float64", "Int64", "category", "object"])
def test_a_frame_gets_its_own_ids_back(log, recommender, kind):
    some = log[log.user < 3]  # It lacks most items.
    table = recommender.recommend(some.astype({"user": kind, "item": kind}), 20)
    assert table.values.tolist() == recommender.recommend(some, 20).values.tolist()
    assert {*table.user} == {0, 1, 2}
    assert {*table.item} <= {*range(30)}


def test_a_polars_frame_gets_its_own_ids_back(log, recommender):
    assert recommender.recommend(pl.from_pandas(log)).equals(recommender.recommend(log))


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_rows_of_a_log_are_no_histories(log, recommender):
    dated = log.assign(time=pd.to_datetime(log.time, unit="D"))
    with pytest.raises(InputError, match="seem to be a log's rows"):
        recommender.recommend(list(dated.itertuples(index=False, name=None)))
    with pytest.warns(UserWarning, match="seem to be a log's rows"):
        recommender.recommend(log.assign(time=log.time + 1_700_000_000).to_numpy())
    padded = recommender.recommend([[1, 2], [3, 4], *([-1, item] for item in range(30))])
    assert padded == recommender.recommend([[1, 2], [3, 4], *([item] for item in range(30))])


def test_a_log_is_read_as_it_was_for_training(log, options):
    returns = log.assign(item=(log.item + 1) % 30, amount=-1)
    both = pd.concat([log.assign(amount=1), returns])
    model = train(both, **options | {"user": 1, "item": 2, "time": 3}, weight=4, rows=32)
    expected = model.recommend(log.assign(amount=1))
    assert {*expected.user} == {*log.user}
    assert model.recommend(both).equals(expected)
    assert model.recommend(both, user=1, item=2, time=3).equals(expected)
    by_name = {"user": "user", "item": "item", "time": "time"}
    assert model.recommend(both, **by_name).equals(expected)
    assert model.recommend(log, **by_name, weight="").equals(expected)


def test_a_model_without_times_ignores_them(log, options):
    model = train(log, **options | {"time": None}, rows=32)
    assert model.recommend(log, time="time").equals(model.recommend(log))


def test_a_frame_of_one_column_keeps_its_orders(recommender):
    histories = [[[3], [10, 20]], [[5, 6]]]
    for frame in (pd.DataFrame({"seen": histories}), pl.DataFrame({"seen": histories})):
        assert recommender.recommend(frame) == recommender.recommend(histories)


def test_histories_of_other_ids_are_warned_of(recommender):
    with pytest.warns(UserWarning, match="unknown"):
        recommender.recommend([["tea", "milk"]] * 10)


def test_a_model_whose_contexts_are_not_its_words_cannot_recommend(tmp_path):
    (model := Word2Vec(3, 4, context_size=5)).save(tmp_path / "model.keras")
    for attempt in (lambda: model.recommend([[]]), lambda: Recommender.load(tmp_path)):
        with pytest.raises(InputError, match="context_size"):
            attempt()


def test_a_matrix_of_users_and_items_trains_and_is_served():
    rng = np.random.default_rng(0)
    is_of_kind = np.arange(20) % 2 == np.arange(100)[:, np.newaxis] % 2
    liked = sparse.csr_array(rng.integers(4, size=(100, 20)) * is_of_kind)
    rankings = train(liked, format="events", vector_size=16).recommend(liked[:10], 1)
    for user, [[item]] in enumerate(zip(names(rankings), strict=True)):
        assert not liked[user, int(item)]
        assert int(item) % 2 == user % 2 or (liked[[user]] > 0).sum() == 10


def test_parts_and_a_fit_of_your_own_give_the_same_model(log, options, trained, tmp_path, contents):
    reading = {name: value for name, value in options.items() if name != "vector_size"}
    parts = [stage(log, tmp_path / str(i), part=(i, 2), rows=136, **reading) for i in range(2)]
    staged = seal(parts, tmp_path / "sealed")
    assert contents(staged) == contents(trained[1] / "staged")
    model = Word2Vec.for_shards(staged, 16)
    model.compile()
    with pytest.raises(InputError, match="both of their directions"):
        model.fit(from_shards(staged, rows_per_step=6, as_pairs=True), verbose=0)
    model.fit(from_shards(staged, rows_per_step=6), verbose=0)
    np.testing.assert_array_equal(model.get_weights()[0], trained[0].get_weights()[0])
    assert names(model.recommend([[3]], 1)) == [["4"]]


def test_the_commands(log, trained, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log.to_csv("log.csv")
    (tmp_path / "stock").write_text("9\n6\n")
    flags = "--user user --item item"

    def run(line, status=0):
        assert main(line.replace("MODEL", str(trained[1])).split()) == status
        out, error = capsys.readouterr()
        return [each.split("\t") for each in out.splitlines()], error

    lines, error = run("recommend MODEL 3 new 4 --among stock")
    assert [item for item, _ in lines] == ["6", "9"]
    assert "skipped ['new']" in error
    assert "close spellings: 12;" in run("recommend MODEL 12x")[1]
    lines, _ = run(f"recommend MODEL --log log.csv {flags} --time time --topn 1")
    assert run("recommend MODEL --log log.csv --topn 1")[0] == lines
    following = {str(x.user): str((x.item + 1) % 30) for x in log[log.time == 5].itertuples()}
    assert {user: item for user, item, _ in lines} == following
    assert "give --time" in run("recommend MODEL --log log.csv --user 2 --item 3", 1)[1]
    assert "without --log" in run(f"recommend MODEL {flags}", 1)[1]


@pytest.mark.slow
def test_a_saved_folder_recommends_without_tensorflow(trained):
    command = "from w2v_input._cli.main import main; main(['recommend', sys.argv[1], '3'])"
    code = f"import sys; {command}; print('tensorflow' in sys.modules)"
    words = subprocess.check_output([sys.executable, "-c", code, trained[1]], text=True).split()
    assert (words[0], words[-1]) == ("4", "False")


def test_histories_in_any_form_give_the_same(recommender):
    histories = [[3, 20], [5, 7]]
    expected = recommender.recommend(histories)
    matrix = np.zeros((2, 30), int)
    matrix[[[0], [1]], histories] = 1
    columns = {"0": [3, 5], "1": [20, 7]}
    frames = pd.DataFrame(columns), pl.DataFrame(columns), pl.LazyFrame({"seen": histories})
    for each in (*frames, pl.Series(histories), matrix, matrix > 0, sparse.csr_array(matrix)):
        assert recommender.recommend(each) == expected
    assert recommender.recommend([[1, 0, 1]]) == recommender.recommend([[*"101"]])
    for wrong, cause in [
        (pl.DataFrame({"visitor": [4, 5], "seen": histories}), "no column 'user'"),
        (2 * matrix, "csr_array"),
        ([["3 20"]], "split"),
        ([["[3, 20]"]], "split"),
    ]:
        with pytest.raises(InputError, match=cause):
            recommender.recommend(wrong)


def test_histories_are_named_by_their_first_column(tmp_path):
    (log := tmp_path / "histories.txt").write_text("30 tea milk cake\n10 milk tea\n20 cake tea\n")
    model = train(log, format="histories", columns="2-", vector_size=4)
    assert {*model.vectors} == {"tea", "milk", "cake"}
    table = model.recommend(log, topn=1)
    assert dict(zip(table.user, table.item, strict=True)) == {"10": "cake", "20": "milk"}
    with pytest.raises(InputError, match="its columns' numbers"):
        model.recommend(sparse.csr_array([[1, 0, 1]]))
