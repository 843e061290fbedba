"""What a user of stock Keras models expects of this one."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from w2v_input import Evaluator, InputError, Vectors, Word2Vec, from_matrices
from w2v_input._cli.profile import stock_model
from w2v_input._model import logits

PAIRS = tuple(np.random.default_rng(0).integers(6, size=(2, 12)))


def dot_products(model, targets, contexts):
    words, others, *_ = model.get_weights()
    return np.sum(words[targets] * others[contexts], axis=-1)


@pytest.mark.parametrize(
    ("policy", "step"),
    [
        ("mixed_float16", "numba"),
        pytest.param("mixed_bfloat16", "numba", marks=pytest.mark.slow),
        pytest.param("float64", "numba", marks=pytest.mark.slow),
        pytest.param("mixed_float16", "tensorflow", marks=pytest.mark.slow),
    ],
)
def test_a_precision_policy_changes_nothing(policy, step, tmp_path):
    def results():
        model = Word2Vec(6, 4)
        model.compile(step=step)
        data = tf.data.Dataset.from_tensors((PAIRS, np.arange(12) % 3 / 2))
        losses = [*model.fit(data, verbose=0).history["loss"], model.evaluate(data, verbose=0)]
        model.save(tmp_path / "model.keras")
        loaded = Word2Vec.load(tmp_path / "model.keras")
        return losses, loaded.predict(data, verbose=0), loaded(PAIRS), *loaded.get_weights()

    expected = results()
    keras.config.set_dtype_policy(policy)
    try:
        got = results()
    finally:
        keras.config.set_dtype_policy("float32")
    for ours, plain in zip(got, expected, strict=True):
        np.testing.assert_array_equal(ours, plain, strict=True)


def test_the_loss_does_not_overflow_with_a_floatx_of_16_bits():
    keras.config.set_floatx("float16")
    try:
        model, ids = Word2Vec(6, 4), np.zeros(100_000, int)
        model.compile()
        assert model.test_on_batch((ids, ids), ids) == pytest.approx(np.log(2), abs=0.01)
    finally:
        keras.config.set_floatx("float32")


@pytest.mark.parametrize("on_disk", [False, True])
def test_predict_broadcasts_arrays(on_disk, tmp_path, monkeypatch):
    monkeypatch.setattr(logits, "_CELLS_AT_ONCE", 12)
    model, rng = Word2Vec(7, 4, table_dir=tmp_path if on_disk else None), np.random.default_rng(0)
    outer = [((5, 1), (8,)), ((8,), (5, 1)), ((5,), (5, 1)), ((2, 1, 4), (3, 1)), ((), (5,))]
    paired = [((), ()), ((9,), (9,)), ((4, 1), (4, 5)), ((5,), (4, 5)), ((0,), (0,))]
    for shapes in [*outer, *paired, ((0, 1), (3,))]:
        pair = [rng.integers(7, size=shape) for shape in shapes]
        scores, expected = model.predict(pair), dot_products(model, *pair)
        assert (scores.shape, scores.dtype) == (expected.shape, np.float32)
        np.testing.assert_allclose(scores, expected, atol=1e-8)
    assert model.predict(([], []), steps=1).shape == (0,)
    targets, contexts = np.arange(4), rng.integers(7, size=(4, 5))
    expected = dot_products(model, targets[:, np.newaxis], contexts)
    np.testing.assert_allclose(model.predict((targets, contexts)), expected, atol=1e-8)


def test_predict_does_not_guess_what_square_contexts_mean():
    pairs = np.arange(3), np.ones((3, 3), int)
    for data in (pairs, tf.data.Dataset.from_tensors((pairs,))):
        with pytest.raises(InputError, match=r"shape \(3, 1\) or \(1, 3\)"):
            Word2Vec(7, 4).predict(data, verbose=0)


def test_all_users_with_all_items_read_each_vector_once(monkeypatch):
    model, vectors, read = Word2Vec(6040, 32, context_size=3416), logits._vectors, []
    monkeypatch.setattr(logits, "_vectors", lambda *args: read.extend(args[1:]) or vectors(*args))
    scores = model.predict((np.arange(6040)[:, np.newaxis], np.arange(3416)), verbose=0)
    assert [len(ids) for ids in read] == [6040, 3416]
    np.testing.assert_allclose(scores[77], dot_products(model, 77, np.arange(3416)), atol=1e-7)


@pytest.mark.slow
def test_predict_keeps_to_callbacks_and_to_a_subclasss_call():
    class Doubled(Word2Vec):
        def call(self, inputs):
            return 2 * super().call(inputs)

    model, batches = Word2Vec(6, 4), []
    counter = keras.callbacks.Callback()
    counter.on_predict_batch_end = lambda batch, logs: batches.append(batch)
    scores = model.predict(PAIRS, batch_size=6, verbose=0, callbacks=[counter])
    assert batches == [0, 1]
    np.testing.assert_allclose(Doubled(6, 4).predict(PAIRS, verbose=0), 2 * scores, atol=1e-8)


def test_predict_refuses_what_it_cannot_score():
    model = Word2Vec(6, 4)
    model.compile()
    for data, cause in [
        (([0, 1], [0, 1, 2]), "do not fit"),
        (([[0], [1, 2]], [0]), "arrays of ids"),
        (([-1], [0]), "targets.*got -1"),
        (tf.data.Dataset.from_tensors((([0], [6]),)), "contexts.*got 6"),
        (from_matrices([range(6)], [range(6)]).take(0), "empty dataset"),
    ]:
        with pytest.raises(InputError, match=cause):
            model.predict(data, verbose=0)


@pytest.mark.parametrize("on_disk", [False, True])
def test_set_weights_takes_a_stock_models_two_tables(staged, on_disk, tmp_path):
    model = Word2Vec.for_shards(staged, 4, table_dir=tmp_path if on_disk else None)
    tables, rest = stock_model(60, 4).get_weights(), model.get_weights()[2:]
    model.set_weights(tables)
    assert all(map(np.array_equal, model.get_weights(), [*tables, *rest]))
    for wrong in (tables[:1], [table.T for table in tables]):
        with pytest.raises(InputError, match="shapes"):
            model.set_weights(wrong)


def test_a_url_is_written_there_or_refused(staged, tmp_path, monkeypatch):
    (tmp_path / "pairs.tsv").write_text("fruit0\tfruit1\t1\n")
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    model, other = Word2Vec(60, 4), Word2Vec(60, 4, seed=2)
    model.save("ram://urls/model.keras")
    model.save_weights("ram://urls/model.weights.h5")
    on_disk = Word2Vec(60, 4, table_dir=tmp_path)
    evaluator = Evaluator(tmp_path / "pairs.tsv", "unknown://logs")
    evaluator.set_model(model)
    for use in [
        lambda: model.save("ram://urls/model.h5"),
        lambda: model.save("ram://urls/folder", zipped=False),
        lambda: model.save("unknown://urls/model.keras"),
        lambda: model.save_weights("unknown://urls/model.weights.h5"),
        lambda: model.save_weights("ram://urls/model.weights.json", max_shard_size=1),
        lambda: on_disk.save_weights("ram://urls/model.weights.h5"),
        lambda: model.load_weights("ram://urls/missing.weights.h5"),
        lambda: Word2Vec.load("ram://urls/missing.keras"),
        lambda: Word2Vec.load("ram://urls"),
        lambda: Word2Vec.for_shards(staged, start_from="unknown://urls/model.keras"),
        lambda: Word2Vec(60, table_dir="ram://urls"),
        lambda: Evaluator("unknown://urls/pairs.tsv"),
        evaluator.on_train_begin,
    ]:
        with pytest.raises(InputError):
            use()
    other.load_weights("ram://urls/model.weights.h5")
    for each in (other, Word2Vec.load("ram://urls/model.keras")):
        np.testing.assert_array_equal(each.get_weights()[0], model.get_weights()[0])
    assert not [*(tmp_path / "work").iterdir()]


@pytest.mark.slow
@pytest.mark.parametrize("trainable", [False, True])
def test_a_classifier_that_averages_words_survives_an_empty_text(trainable, tmp_path):
    lookup, embedding = Vectors("ab", np.eye(2)).to_keras(trainable=trainable)
    words = keras.Input((None,), dtype="string")
    ids = lookup(words)
    is_word = keras.ops.cast(keras.ops.not_equal(ids, 0), embedding.compute_dtype)[:, :, None]
    total = keras.ops.sum(embedding(ids) * is_word, axis=1)
    mean = total / keras.ops.maximum(keras.ops.sum(is_word, axis=1), 1)
    classifier = keras.Model(words, keras.layers.Dense(1)(mean))

    texts = tf.constant([["a", "b"], ["a", ""], ["", ""]])
    np.testing.assert_array_equal(keras.Model(words, mean)(texts), [[0.5, 0.5], [1, 0], [0, 0]])
    classifier.compile("adam", "mse")
    history = classifier.fit(texts, np.ones(3), epochs=2, verbose=0).history
    classifier.save(tmp_path / "classifier.keras")
    loaded = keras.models.load_model(tmp_path / "classifier.keras")
    assert np.isfinite([*history["loss"], loaded.evaluate(texts, np.ones(3), verbose=0)]).all()
