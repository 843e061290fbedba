"""A model's words: `start_from`, the vectors of items, and the callback that scores them."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from w2v_input import Evaluator, InputError, Word2Vec, from_shards, stage
from w2v_input._model.word2vec import parts_of


def fit(model, folder, step="numba", **options):
    model.compile(step=step)
    return model.fit(from_shards(folder, rows_per_step=6), epochs=3, verbose=0, **options)


@pytest.fixture(scope="module")
def old(staged):
    fit(model := Word2Vec.for_shards(staged, 20), staged)
    return model


@pytest.fixture(scope="module")
def later(sentences, tmp_path_factory):
    """No metals, and five fruits under new names."""
    names = {f"fruit{i}": f"fruit{100 + i}" for i in range(5, 10)}
    kept = [[names.get(w, w) for w in each] for each in sentences[:700] if "metal" not in each[0]]
    return stage(kept, tmp_path_factory.mktemp("later"), rows=32)


def rows(model, words):
    ids = [parts_of(model)[1].saved.words.index(word) for word in words]
    return [table[ids] for table in model.get_weights()[:2]]


@pytest.mark.slow
def test_words_are_matched_by_name_added_and_kept(old, later, topic_purity, tmp_path):
    model = Word2Vec.for_shards(later, start_from=old)
    assert model.word_match == (40, 5, 20)
    words = old.vectors.index_to_key
    np.testing.assert_array_equal(rows(model, words), rows(old, words))
    assert model.vectors.similarity("fruit105", "fruit0") < 0.9

    fit(model, later)
    assert model.vectors.similarity("fruit105", "fruit0") > 0.9
    assert topic_purity(model.vectors) == 1
    metals = [word for word in words if "metal" in word]
    np.testing.assert_array_equal(rows(model, metals), rows(old, metals))
    order = model.vectors.index_to_key
    assert order.index("metal0") < order.index("fruit14")

    model.save(tmp_path / "model.keras")
    again = Word2Vec.load(tmp_path)
    np.testing.assert_array_equal(again.vectors[order], model.vectors.vectors)
    assert fit(again, later, step="tensorflow").history["loss"][-1] < 0.5


@pytest.mark.parametrize("step", ["numba", "tensorflow"])
def test_a_few_sentences_do_not_undo_many(old, step, tmp_path):
    odd = stage([["fruit0", "metal0", "kiwi", "colour0", "lime"]] * 5, tmp_path, rows=32)
    model = Word2Vec.for_shards(odd, start_from=old)
    before = rows(model, ["fruit0", "kiwi"])
    fit(model, odd, step)
    known, new = np.linalg.norm(np.subtract(rows(model, ["fruit0", "kiwi"]), before), axis=(0, 2))
    assert 0 < known < new / 4


def test_tables_on_disk_give_the_same(old, later, tmp_path):
    old.save(file := tmp_path / "model.keras")
    models = [Word2Vec.for_shards(later, start_from=file, table_dir=d) for d in (None, tmp_path)]
    for model in models:
        fit(model, later)
    np.testing.assert_array_equal(*(model.vectors.vectors for model in models))


def test_what_does_not_fit_is_refused(old, later, staged):
    with pytest.raises(InputError, match="vector_size=20, so it cannot be 30"):
        Word2Vec.for_shards(later, 30, start_from=old)
    with pytest.raises(InputError, match="must be a Word2Vec, a Vectors or a file"):
        Word2Vec.for_shards(later, start_from=old.vectors.vectors)
    with pytest.raises(InputError, match="ids of their own"):
        Word2Vec.for_shards(later, start_from=Word2Vec(3, context_size=4))
    with pytest.raises(InputError, match="another vocabulary"):
        fit(Word2Vec.for_shards(later, start_from=old), staged)


def test_items_get_the_mean_of_both_tables(sentences, staged, tmp_path):
    baskets = stage(sentences, tmp_path / "baskets", format="baskets", rows=8)
    Word2Vec.for_shards(baskets, 20).save(tmp_path / "model.keras")
    model = Word2Vec.load(tmp_path)
    mean = np.mean(model.get_weights()[:2], axis=0)
    np.testing.assert_allclose(model.vectors.vectors, mean - mean.mean(axis=0), atol=2e-3)
    on_text = Word2Vec.for_shards(staged, start_from=model).vectors
    np.testing.assert_allclose(on_text[model.vectors], model.vectors.vectors, atol=2e-3)


def test_averaging_is_a_choice(sentences, staged, tmp_path):
    baskets = stage(sentences, tmp_path, format="baskets", rows=8)
    for folder, chosen in ((staged, True), (baskets, False)):
        model = Word2Vec.for_shards(folder, 20, average_tables=chosen)
        table = np.mean(model.get_weights()[: 1 + chosen], axis=0)
        np.testing.assert_allclose(model.vectors.vectors, table - table.mean(axis=0), atol=5e-3)
    with pytest.raises(InputError, match="average_tables needs contexts that are words"):
        Word2Vec(3, context_size=4, average_tables=True)
    with pytest.raises(InputError, match="True or False, got 'no'"):
        model.average_tables = "no"


def test_a_word_with_more_columns_has_a_lower_rate(staged):
    (targets, _), _ = next(iter(from_shards(staged)))
    inertia = Word2Vec.for_shards(staged, 20).get_weights()[3]
    np.testing.assert_allclose((1 + inertia) ** 4, np.bincount(targets))


@pytest.fixture
def files(tmp_path):
    pairs = [
        f"fruit{i},{t}{i + 1},{int(t == 'fruit')}\n" for i in range(9) for t in ("fruit", "metal")
    ]
    (tmp_path / "pairs.csv").write_text("".join(pairs))
    (tmp_path / "quiz.txt").write_text("fruit1 fruit2 metal1 metal2\nfruit1 fruit2 metal1 zebra\n")
    return [tmp_path / "pairs.csv", tmp_path / "quiz.txt"]


def test_scores_reach_tensorboard_and_change_nothing(old, staged, files, tmp_path):
    model = Word2Vec.for_shards(staged, 20)
    history = fit(model, staged, callbacks=[Evaluator(files, tmp_path / "logs")]).history
    np.testing.assert_array_equal(model.vectors.vectors, old.vectors.vectors)
    assert history["pairs_spearman"][-1] == model.vectors.evaluate(files[0]).value > 0.8

    logged = {}
    [events] = (tmp_path / "logs").iterdir()
    for event in tf.compat.v1.train.summary_iterator(str(events)):
        for value in event.summary.value:
            logged.setdefault(value.tag, {})[event.step] = value.simple_value
    assert logged["spearman/pairs"] == pytest.approx(dict(enumerate(history["pairs_spearman"])))
    assert logged["accuracy/quiz"] == pytest.approx(dict(enumerate(history["quiz_accuracy"])))
    assert logged["coverage/quiz"] == dict.fromkeys(range(3), 0.5)


def test_a_later_callback_can_go_by_a_score(staged, files):
    stop = keras.callbacks.EarlyStopping("pairs_spearman", min_delta=2, mode="max")
    history = fit(Word2Vec.for_shards(staged, 20), staged, callbacks=[Evaluator(files[0]), stop])
    assert history.epoch == [0, 1]


def test_the_files_are_checked_before_any_training(files):
    for given, cause in [("missing.tsv", "missing.tsv"), ([], "at least"), (files * 2, "several")]:
        with pytest.raises(InputError, match=cause):
            Evaluator(given)
