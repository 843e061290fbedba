"""The weights exist once. These tests fail if Keras or TensorFlow change what that relies on."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from w2v_input import Word2Vec
from w2v_input._model.word2vec import parts_of


@pytest.fixture
def compiled(staged):
    (model := Word2Vec.for_shards(staged, 8)).compile()
    return model


def cells_in_variables(model):
    stored = (weight.storage.handle for weight in model.weights[:2])
    return sum(tf.raw_ops.ReadVariableOp(resource=x, dtype=tf.float32).numpy().size for x in stored)


def test_the_kernel_trains_and_saves_with_empty_variables(compiled, dataset, tmp_path):
    compiled.fit(dataset, verbose=0, validation_data=dataset.take(1))
    compiled.save(tmp_path / "model.keras")
    assert len(compiled.vectors) == 60
    assert cells_in_variables(compiled) == 0


@pytest.mark.parametrize(
    "read", [np.array, tf.identity, keras.ops.convert_to_numpy, lambda x: x + 0, lambda x: x[:]]
)
def test_any_read_of_a_variable_moves_the_weights_there(compiled, dataset, read):
    compiled.train_on_batch(*next(iter(dataset)))
    expected = compiled.get_weights()[0]
    np.testing.assert_array_equal(read(compiled.weights[0]), expected)
    assert cells_in_variables(compiled) == 2 * expected.size
    assert not isinstance(parts_of(compiled)[0].weights.home[0], np.ndarray)


def test_a_tensor_that_was_read_or_assigned_is_never_trained(compiled, dataset):
    given = tf.fill((60, 8), 0.01)
    compiled.weights[0].assign(given)
    read = tf.identity(compiled.weights[0])
    compiled.fit(dataset, verbose=0)
    assert (np.array([given, read]) == np.float32(0.01)).all()


def test_a_traced_function_follows_training_and_set_weights(compiled, dataset):
    traced, pairs, seen = tf.function(compiled), (np.arange(9), np.arange(9)), []
    traced(pairs)
    look = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: seen.append(traced(pairs)))
    compiled.fit(dataset, verbose=0, callbacks=[look], validation_data=dataset.take(1))
    np.testing.assert_allclose(seen[0], compiled.predict(pairs), rtol=1e-5)
    for use in (
        compiled.train_on_batch,
        compiled.test_on_batch,
        lambda *_: compiled.evaluate(dataset),
    ):
        use(*next(iter(dataset)))
        np.testing.assert_allclose(traced(pairs), compiled.predict(pairs), rtol=1e-5)
    compiled.set_weights(np.ones((2, 60, 8)))
    np.testing.assert_array_equal(traced(pairs), np.full(9, 8))


@pytest.mark.slow
def test_an_exported_model_has_the_trained_tables(compiled, dataset, tmp_path):
    compiled.fit(dataset, verbose=0)
    pairs, ids = (np.arange(9), np.arange(9)), tf.TensorSpec([None], tf.int64)
    compiled.export(tmp_path, input_signature=[(ids, ids)], verbose=False)
    loaded = tf.saved_model.load(tmp_path)
    np.testing.assert_allclose(loaded.serve(pairs), compiled.predict(pairs), rtol=1e-5)
    compiled.export(tmp_path / "plain", verbose=False)
    loaded = tf.saved_model.load(tmp_path / "plain")
    served = loaded.serve(tuple(np.int32(pairs)))
    np.testing.assert_allclose(served, compiled.predict(pairs), rtol=1e-5)


def test_saving_and_loading_compute_no_vectors(compiled, tmp_path, monkeypatch):
    for name in ("vectors", "context_vectors", "recommender"):
        monkeypatch.setattr(Word2Vec, name, property(lambda _: pytest.fail("Keras read it")))
    compiled.save(tmp_path / "model.keras")
    keras.models.load_model(tmp_path / "model.keras")
