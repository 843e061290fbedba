"""`fit` takes the steps that it was asked for, and says when they cannot train the vectors."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from w2v_input import InputError, Word2Vec, from_matrices, from_shards, stage, train
from w2v_input._cli.profile import stock_model

IDS = np.arange(10) % 5
ARRAYS = {"x": (IDS, IDS[::-1]), "y": IDS % 2, "batch_size": 1}


def ten_steps():
    return from_matrices(*np.zeros((2, 5, 5)), rows_per_step=1)


def compiled(**options):
    model = Word2Vec(5, 4)
    model.compile(**{"step": "numba", "learning_rate": 0.1} | options)
    return model


@pytest.mark.parametrize(
    ("data", "options", "at_once", "steps"),
    [
        (ten_steps, {"steps_per_epoch": 4}, 1, 4),
        (ten_steps, {"steps_per_epoch": 11, "initial_epoch": 2}, 1, 11),
        (ten_steps, {}, 4, 10),
        (lambda: ten_steps().take(3), {"steps_per_epoch": 2}, 1, 2),
        (lambda: ten_steps().take(3), {}, 2, 3),
        (lambda: ten_steps().repeat(), {"steps_per_epoch": 5}, 4, 5),
        (lambda: ten_steps().filter(lambda *_: True), {"steps_per_epoch": 4}, 1, 4),
        (None, {"steps_per_epoch": 5}, 1, 5),
        (None, {"steps_per_epoch": 4}, 1, 4),
        (lambda: TenBatches(), {"steps_per_epoch": 4}, 1, 4),
        (lambda: TenBatches(workers=2), {}, 1, 10),
        pytest.param(None, {"validation_split": 0.5}, 3, 5, marks=pytest.mark.slow),
    ],
)
def test_the_rate_falls_over_the_steps_asked_for(rates, data, options, at_once, steps):
    given = {"x": data()} if data else ARRAYS
    compiled(steps_per_execution=at_once).fit(**given, epochs=3, verbose=0, **options)
    skipped = steps * options.get("initial_epoch", 0)
    np.testing.assert_allclose(rates, np.linspace(0.1, 0.001, 3 * steps)[skipped:], 1e-5)


@pytest.mark.slow
def test_short_epochs_go_on_through_the_staged_data(staged):
    def fitted(**options):
        model = Word2Vec.for_shards(staged, 20)
        model.compile()
        model.fit(from_shards(staged, rows_per_step=16), verbose=0, **options)
        return model.get_weights()[0]

    np.testing.assert_array_equal(fitted(epochs=3, steps_per_epoch=4), fitted(epochs=2))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"y": IDS[:9]}, "of one length"),
        ({"validation_split": 0.95}, "leaves no pairs"),
        ({"steps_per_epoch": -1}, "steps_per_epoch.*-1"),
        ({"initial_epoch": -1}, "initial_epoch.*-1"),
        ({"x": (IDS[:0], IDS[:0]), "y": IDS[:0]}, "no pairs"),
    ],
)
def test_counts_that_cannot_be_met_are_refused_before_any_step(rates, options, cause):
    with pytest.raises(InputError, match=cause):
        compiled().fit(**ARRAYS | options, epochs=3, verbose=0)
    assert not rates


class TenBatches(keras.utils.PyDataset):
    def __len__(self):
        return 10

    def __getitem__(self, index):
        return (IDS, IDS), IDS % 2


def test_data_that_runs_out_is_an_error():
    with pytest.raises(InputError, match="ran out in epoch 3, after 2 of its 4 steps"):
        compiled().fit((TenBatches()[i] for i in range(10)), epochs=3, steps_per_epoch=4, verbose=0)


@pytest.mark.slow
def test_an_epoch_is_not_read_before_the_last_one_has_ended():
    def rows():
        events.append("read")
        yield from [(([0, 1], [1, 2]), [1, 0])] * 3

    events, spec = [], tf.TensorSpec([2], tf.int32)
    data = tf.data.Dataset.from_generator(rows, output_signature=((spec, spec), spec))
    ending = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: events.append("end"))
    data = data.apply(tf.data.experimental.assert_cardinality(3))
    compiled().fit(data, epochs=2, verbose=0, callbacks=[ending])
    assert events == ["read", "end"] * 2


def test_data_that_cannot_be_read_again_is_an_error():
    rows, spec = iter([(([0, 1], [1, 2]), [1, 0])] * 5), tf.TensorSpec([2], tf.int32)
    data = tf.data.Dataset.from_generator(lambda: rows, output_signature=((spec, spec), spec))
    with pytest.raises(InputError, match="ran out in epoch 2, after 1 of its 4 steps"):
        compiled().fit(data, epochs=2, steps_per_epoch=4, verbose=0)


def test_callbacks_get_the_calls_of_stock_keras():
    class Recorder(keras.callbacks.Callback):
        def __getattribute__(self, name):
            if name.startswith(("on_train", "on_epoch", "on_test")):
                return lambda *args, logs=None: calls.append((name, *args[:1] * ("batch" in name)))
            return super().__getattribute__(name)

    seen = []
    for model in (compiled(), stock_model(5, 4)):
        calls, options = [], {"batch_size": 4, "validation_split": 0.2, "validation_freq": [2]}
        history = model.fit(**ARRAYS | options, epochs=2, verbose=0, callbacks=[Recorder()])
        seen.append((calls, history.params, {k: len(v) for k, v in history.history.items()}))
    assert seen[0] == seen[1]
    assert seen[0][2] == {"loss": 2, "val_loss": 1}


@pytest.mark.slow
def test_steps_per_execution_does_not_change_the_tensorflow_steps():
    models = [compiled(step="tensorflow", jit_compile=True, steps_per_execution=n) for n in (1, 4)]
    for model in models:
        model.fit(ten_steps().repeat(), epochs=2, steps_per_epoch=5, verbose=0)
    np.testing.assert_array_equal(*(model.get_weights()[0] for model in models))


@pytest.mark.parametrize("value", [1e300, 1e39, 10**400])
def test_factors_beyond_float32_are_refused(value):
    with pytest.raises(InputError, match="learning_rate must be"):
        compiled(learning_rate=value)
    with pytest.raises(InputError, match="negative_weight must be"):
        Word2Vec(5, negative_weight=value)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"rows": 1}, r"; stage with more --rows \(rows\) than 1$"),
        ({"learning_rate": 1e-50, "rows_per_step": 48}, r"; raise --learning-rate .* 1e-50$"),
    ],
)
def test_train_warns_of_an_option_that_leaves_the_vectors_untrained(options, advice):
    with pytest.warns(UserWarning, match=f"hardly trained.*{advice}"):
        train([list("abcab")] * 5, vector_size=4, **options)


@pytest.mark.slow
def test_a_larger_vocabulary_needs_more_rows(wide_staged):
    model = Word2Vec.for_shards(wide_staged, 4)
    model.compile()
    with pytest.warns(UserWarning, match="hardly trained.*than 16"):
        model.fit(from_shards(wide_staged, rows_per_step=6), verbose=0)


@pytest.mark.slow
def test_a_run_of_one_step_is_too_short(wide_sentences):
    with pytest.warns(UserWarning, match="hardly trained.*; lower --rows-per-step"):
        train(wide_sentences, vector_size=4, rows_per_step=1000)


def test_own_pairs_get_the_warning_for_the_rate():
    with pytest.warns(UserWarning, match="hardly trained.*learning_rate"):
        compiled(learning_rate=1e-50).fit(ten_steps(), verbose=0)


@pytest.mark.filterwarnings("error:.*hardly trained")
@pytest.mark.slow
def test_defaults_and_fine_tuning_get_no_warning(tmp_path):
    model = train([["a", "b"]], min_count=1, vector_size=4)
    assert model.history.history["loss"][0] < 0.6
    model.compile(learning_rate=0.001)
    model.fit(from_shards(stage([["a", "b"]], tmp_path, min_count=1), rows_per_step=48), verbose=0)
    compiled(learning_rate=None).fit(tf.data.Dataset.from_tensors((([0], [1]), [1])), verbose=0)
