"""Small elements are read in bundles, and train as they do one by one."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from w2v_input import InputError, Word2Vec, build_pos_neg_dataset, from_matrices
from w2v_input._model import fit_setup
from w2v_input._model.small_steps import bundle_size

POSITIVE, NEGATIVE = np.random.default_rng(0).integers(9, size=(2, 35, 9))
CONF = {"vocab_size": 9, "num_pos_columns": 35, "num_neg_columns": 35, "num_ns": 1}
DATASETS = {
    "drop-in": lambda: build_pos_neg_dataset(POSITIVE.T, NEGATIVE.T, CONF),
    "blocks of one": lambda: from_matrices(POSITIVE, NEGATIVE, rows_per_step=1),
    "transformed": lambda: from_matrices(POSITIVE, NEGATIVE).take(66).prefetch(2),
}


def fitted(data, callbacks=(), fits=1, **options):
    model, calls = Word2Vec(9, 4), []
    model.compile()
    recorder = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: calls.append(
            (batch, logs["loss"], model._tables.read().words.sum())
        )
    )
    for _ in range(fits):
        model.fit(data, epochs=2, verbose=0, callbacks=[recorder, *callbacks], **options)
    return np.array(calls)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("drop-in", {"fits": 2}),
        pytest.param("blocks of one", {"steps_per_epoch": 50}, marks=pytest.mark.slow),
        pytest.param("transformed", {"fits": 2}, marks=pytest.mark.slow),
    ],
)
def test_callbacks_see_the_same_steps(monkeypatch, name, options):
    data = DATASETS[name]()
    assert bundle_size(data) == 32
    bundled = fitted(data, **options)
    monkeypatch.setattr(fit_setup, "bundle_size", lambda data: 0)
    np.testing.assert_allclose(bundled, fitted(DATASETS[name](), **options), rtol=1e-6)


def test_an_epoch_is_not_read_before_the_last_one_has_ended():
    def rows():
        events.append("read")
        yield from [(([0, 1], [1, 2]), [1, 0])] * 3

    events, spec = [], tf.TensorSpec([2], tf.int32)
    data = tf.data.Dataset.from_generator(rows, output_signature=((spec, spec), spec))
    ending = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: events.append("end"))
    fitted(data.apply(tf.data.experimental.assert_cardinality(3)), [ending])
    assert events == ["read", "end"] * 2


def test_data_that_cannot_be_read_again_is_an_error():
    rows, spec = iter([(([0, 1], [1, 2]), [1, 0])] * 5), tf.TensorSpec([2], tf.int32)
    data = tf.data.Dataset.from_generator(lambda: rows, output_signature=((spec, spec), spec))
    with pytest.raises(InputError, match="ran out in epoch 2, after 1 of its 4 steps"):
        fitted(data, steps_per_epoch=4)
