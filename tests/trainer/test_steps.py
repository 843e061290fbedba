"""Both steps against a plain statement of their update."""

import math
import re
from unittest.mock import Mock

import keras
import numpy as np
import pytest
import tensorflow as tf

from w2v_input import InputError, Word2Vec
from w2v_input._kernel import pairs as kernel_step
from w2v_input._kernel.step import Block
from w2v_input._model.word2vec import parts_of
from w2v_input._trainer import trainer

SIZE, RATE, NEGATIVE_WEIGHT = 11, 0.1, 3.0
# How many of a word's pairs are summed into one move.
GROUP = {"numba": 32, "tensorflow": 10**9}


def reference_half(moving, frozen, pairs, rates, group, ratio=None, shrink=0):
    moving, loss, weight = moving.copy(), 0, 0
    movers, partners, labels = (cells.T.ravel() for cells in np.broadcast_arrays(*pairs))
    for word in np.unique(movers):
        ids, truths, rate = partners[movers == word], labels[movers == word], rates[word]
        for start in range(0, len(ids), group):
            others, y = ids[start : start + group], truths[start : start + group]
            factor = 1 if ratio is None else ratio[word] / ratio[others]
            weights = np.where(y == 1, 1, NEGATIVE_WEIGHT * factor)
            scores = frozen[others] @ moving[word]
            errors = weights * (y - 1 / (1 + np.exp(-scores)))
            damped = rate / (1 + rate * np.abs(errors).sum())
            moving[word] /= 1 + damped * shrink * weights.sum()
            moving[word] += damped * errors @ frozen[others]
            loss += weights @ (np.logaddexp(0, scores) - y * scores)
            weight += weights.sum()
    return moving, loss / weight


def reference_step(words, contexts, ratio, counts, pairs, group, symmetric):
    rates = np.full(SIZE, RATE)
    if symmetric:
        rates /= 1 + counts
        words, loss = reference_half(words, contexts, pairs, rates, group)
        contexts, _ = reference_half(contexts, words, pairs, rates, group, ratio)
        return words, contexts, loss
    words, loss = reference_half(words, contexts, pairs, rates, group, shrink=0.004)
    targets, ids, labels = np.broadcast_arrays(*pairs)
    counts = counts + np.bincount(ids.ravel(), labels.ravel(), SIZE)
    rates *= np.minimum(4, (counts.sum() / SIZE + 1) / (counts + 1))
    contexts, _ = reference_half(
        contexts, words, (ids, targets, labels), rates, group, shrink=0.004
    )
    return words, contexts, loss


def random_model(step, symmetric, vector_size=20, deviation=0.5, **options):
    rng = np.random.default_rng(0)
    model = Word2Vec(SIZE, vector_size, negative_weight=NEGATIVE_WEIGHT)
    model = Word2Vec.from_config(model.get_config() | {"symmetric": symmetric})
    model.compile(step=step, learning_rate=RATE, **options)
    tables = rng.normal(0, deviation, (2, SIZE, vector_size))
    inertia = np.arange(SIZE) % 3 if symmetric else 2.0 ** np.arange(SIZE)
    weights = [*tables, rng.uniform(0.5, 2, SIZE), inertia]
    model.set_weights(weights)
    return model, weights


def random_pairs(rows=6):
    rng = np.random.default_rng(1)
    targets = np.repeat(np.arange(SIZE), [23, 9, 6, 5, 0, 2, 1, 1, 1, 0, 1])
    labels = (np.arange(rows) % 3 == 0).astype(int)[:, np.newaxis]
    return targets, rng.integers(SIZE, size=(rows, len(targets))), labels


def assert_step_matches(model, weights, element, pairs, group):
    reported = model.train_on_batch(*element)
    *tables, loss = reference_step(*weights, pairs, group, model.get_config()["symmetric"])
    np.testing.assert_allclose(model.get_weights()[:2], tables, atol=2e-4)
    assert reported == pytest.approx(loss, rel=1e-4)


@pytest.fixture(params=GROUP)
def step(request):
    return request.param


@pytest.fixture(params=[True, False], ids=["symmetric", "any"])
def symmetric(request):
    return request.param


@pytest.mark.parametrize(("vector_size", "deviation"), [(1, 1), (20, 0.5), (20, 3), (100, 0.2)])
def test_a_block(step, symmetric, vector_size, deviation, monkeypatch):
    monkeypatch.setattr(kernel_step, "_TASK_PAIRS", 40)
    targets, contexts, labels = pairs = random_pairs()
    element = ((targets[np.newaxis], contexts), labels)
    assert_step_matches(
        *random_model(step, symmetric, vector_size, deviation), element, pairs, GROUP[step]
    )


def test_a_single_row(step, symmetric):
    targets, contexts, labels = pairs = random_pairs(rows=1)
    assert_step_matches(
        *random_model(step, symmetric), ((targets, contexts[0]), labels[0]), pairs, GROUP[step]
    )


def test_unordered_pairs_with_a_label_each(step, symmetric):
    rng = np.random.default_rng(2)
    targets, contexts, labels = (rng.integers(n, size=(500, 1)) for n in (SIZE, SIZE, 2))
    order = np.argsort(targets[:, 0], kind="stable")
    pairs = (targets[order, 0], contexts[order].T, labels[order].T)
    assert_step_matches(
        *random_model(step, symmetric), ((targets, contexts), labels), pairs, GROUP[step]
    )


@pytest.mark.parametrize("flat", [0, 1, 2])
def test_flat_and_upright_lists_of_pairs_mix(step, flat):
    targets, contexts, _ = pairs = random_pairs(rows=1)
    parts = [targets[:, np.newaxis], contexts.T, np.ones_like(contexts.T)]
    parts[flat] = parts[flat].ravel()
    assert_step_matches(*random_model(step, True), (parts[:2], parts[2]), pairs, GROUP[step])


def test_the_ops_step_under_xla(symmetric):
    targets, contexts, labels = pairs = random_pairs()
    model, weights = random_model("tensorflow", symmetric, jit_compile=True)
    assert_step_matches(model, weights, ((targets, contexts), labels), pairs, GROUP["tensorflow"])


@pytest.mark.parametrize(
    ("devices", "replicas", "jit_compile", "is_kernel"),
    [
        (["/device:GPU:0"], 1, "auto", True),
        (["/device:CPU:0", "/device:CPU:1"], 2, "auto", True),
        (["/device:GPU:0", "/device:GPU:1"], 2, "auto", False),
        (["/job:worker/task:1/device:GPU:0"], 2, "auto", False),
        (["/device:GPU:0"], 1, True, False),
    ],
)
def test_auto_takes_gpus_that_were_asked_for(
    monkeypatch, devices, replicas, jit_compile, is_kernel
):
    monkeypatch.setattr(trainer, "has_gpu", lambda: True)
    strategy = Mock(num_replicas_in_sync=replicas, extended=Mock(worker_devices=devices))
    assert (trainer.choose_step("auto", False, jit_compile, strategy) == "auto") == is_kernel


def test_a_full_device_gets_one_line_of_advice():
    model, _ = random_model("tensorflow", symmetric=True)
    parts_of(model)[0].tensorflow_step._train = Mock(
        side_effect=tf.errors.ResourceExhaustedError(None, None, "OOM\n")
    )
    with pytest.raises(MemoryError, match=r"^the device is full; lower --vector-size.*$"):
        model.fit((np.arange(3), np.arange(3)), np.ones(3), verbose=0)
    parts_of(model)[0].tensorflow_step._train.side_effect = tf.errors.ResourceExhaustedError(
        None, None, "No space left"
    )
    with pytest.raises(tf.errors.ResourceExhaustedError):
        model.fit((np.arange(3), np.arange(3)), np.ones(3), verbose=0)


@pytest.mark.slow
def test_a_traced_train_step_has_the_rates_and_the_loss_of_a_plain_one(step):
    class Traced(Word2Vec):
        @tf.function(autograph=False)
        def train_step(self, data):
            return super().train_step(data)

    ids, outcomes = np.arange(2000) % 5, []
    for kind in (Word2Vec, Traced):
        (model := kind(5, 4)).compile(step=step)
        for epochs in (1, 3):
            model.fit((ids, ids**2 % 5), ids % 2, 500, epochs, verbose=0, shuffle=False)
        outcomes.append([*model.get_weights()[0].flat, *model.history.history["loss"]])
    np.testing.assert_allclose(*outcomes, rtol=1e-4)


def test_the_loss_is_a_keras_metric():
    model, _ = random_model("numba", symmetric=True)
    targets, contexts, labels = random_pairs()
    loss = float(model.train_step(((targets, contexts), labels))["loss"])
    assert float(model.metrics[0].result()) == pytest.approx(loss)
    model.metrics[0].update_state(7.0, sample_weight=1e12)
    assert float(model.train_step(((targets, contexts), labels))["loss"]) == pytest.approx(7)


def test_the_tensorflow_steps_loss_is_read_seldom_but_ends_exact():
    model, _ = random_model("tensorflow", symmetric=False)
    totals = [[step + 1.0, 100] for step in range(20)]
    parts_of(model)[0].tensorflow_step._train, logged = Mock(side_effect=totals), []
    watcher = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: logged.append(logs["loss"])
    )
    ids = np.zeros(20, int)
    history = model.fit((ids, ids), ids, batch_size=1, verbose=0, callbacks=[watcher])
    assert logged == pytest.approx([0.01] * 16 + [0.09] * 4)
    assert history.history["loss"] == pytest.approx([0.105])


def test_the_ops_step_holds_no_more_than_a_row_of_vectors(symmetric):
    targets, contexts, labels = random_pairs(rows=18)
    model, _ = random_model("tensorflow", symmetric, vector_size=64)
    state, block = parts_of(model)[0], Block(*map(tf.constant, (targets, contexts, labels)))
    work = state.weights.as_variables(), block, tf.constant(RATE)
    step = tf.function(lambda: state.tensorflow_step._train_on(*work), jit_compile=True)
    program = step.experimental_get_compiler_ir()(stage="hlo")
    shapes = re.findall(r"f32\[([\d,]+)\]", program)
    assert max(math.prod(map(int, shape.split(","))) for shape in shapes) == len(targets) * 64


@pytest.mark.parametrize("targets_shape", [(-1,), (-1, 1)])
@pytest.mark.parametrize("batch", [1, 5, 8])
@pytest.mark.parametrize("step", ["numba", pytest.param("tensorflow", marks=pytest.mark.slow)])
def test_batches_of_the_tensorflow_tutorial(step, batch, targets_shape):
    """With five targets for five contexts each, only the labels tell it from a block."""
    targets = np.arange(batch) + 2
    contexts = np.random.default_rng(3).integers(SIZE, size=(batch, 5))
    labels = np.tile([1, 0, 0, 0, 0], (batch, 1))
    model, weights = random_model(step, symmetric=False)
    element = (targets.reshape(targets_shape), contexts), labels
    logits = model.predict(tf.data.Dataset.from_tensors(element), verbose=0)
    expected = np.einsum("bd,bkd->bk", weights[0][targets], weights[1][contexts])
    np.testing.assert_allclose(logits, expected, atol=1e-5)
    pairs = targets.repeat(5), contexts.reshape(1, -1), labels.reshape(1, -1)
    assert_step_matches(model, weights, element, pairs, GROUP[step])


@pytest.mark.parametrize("label_columns", [1, 49])
def test_a_square_block_has_a_target_for_each_column(label_columns):
    targets, contexts, labels = pairs = random_pairs(rows=49)
    element = (targets, contexts), labels.repeat(label_columns, axis=1)
    assert_step_matches(*random_model("numba", True), element, pairs, GROUP["numba"])


BAD_BATCHES = [
    ([SIZE], [0], [1], "targets must hold ids from 0 to 10, got 11"),
    ([-1], [0], [1], "targets must hold ids from 0 to 10, got -1"),
    ([0], [-1], [1], "contexts must hold ids from 0 to 10, got -1"),
    ([0], [2**32], [1], "contexts must hold ids from 0 to 10, got 4294967296"),
    ([0], [0.5], [1], "contexts must hold integer ids, got float32"),
    ([0], [1], [2], "labels must be from 0 to 1, got 2"),
    ([0], [1], [-1], "labels must be from 0 to 1, got -1"),
    ([0], [1], [np.nan], "labels must be from 0 to 1, got nan"),
    ([0], [1], ["yes"], "labels must be numbers from 0 to 1, got string"),
    ([0, 1], [1, 2, 3], [1], "targets of shape (2,) do not fit contexts of shape (3,)"),
    ([0, 1], [1, 2], [1, 0, 1], "labels of shape (3,) do not fit pairs of shape (2,)"),
    ([[0, 1]], [[1, 2]], [[1], [0]], "labels of shape (2, 1) do not fit pairs of shape (1, 2)"),
]


@pytest.mark.parametrize(
    ("step", "jit_compile"), [("numba", False), ("tensorflow", False), ("tensorflow", True)]
)
def test_every_step_refuses_a_bad_batch_before_it_trains(step, jit_compile):
    model, _ = random_model(step, symmetric=True, jit_compile=jit_compile)
    before = model.get_weights()
    for *pair, labels, message in BAD_BATCHES:
        element = tuple(map(tf.constant, pair)), tf.constant(labels)
        for use in (model.train_on_batch, model.test_on_batch):
            with pytest.raises(InputError, match=f"^{re.escape(message)}"):
                use(*element)
        with pytest.raises(InputError, match=f"^{re.escape(message)}"):
            model.fit(tf.data.Dataset.from_tensors(element), verbose=0)
    assert all(map(np.array_equal, model.get_weights(), before))


@pytest.mark.parametrize("shape", [(0,), (0, 5)])
@pytest.mark.slow
def test_an_empty_batch_has_no_loss(shape):
    model, _ = random_model("numba", symmetric=False)
    nothing = np.zeros(shape, int)
    assert model.train_on_batch((np.zeros((1,) * len(shape), int), nothing), nothing) == 0
