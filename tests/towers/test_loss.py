"""The kernel's gradients against autodiff of the reference, and that against the plain formula."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from w2v_input import InputError, PairLoss, Word2Vec, from_shards, read_vocabulary, stage
from w2v_input._kernel.dealing import COHORT, Panels
from w2v_input._kernel.gradients import GradientKernel
from w2v_input._kernel.step import Block
from w2v_input._staging.plan import Layout
from w2v_input._towers.reference import loss_of_pairs, loss_of_panels
from w2v_input._trainer.batches import MatrixReader, as_block


def random_tables(*sizes, width=20):
    rng = np.random.default_rng(0)
    return [tf.constant(rng.normal(0, 0.4, (size, width)), tf.float32) for size in sizes]


def by_autodiff(loss_of, tables):
    with tf.GradientTape() as tape:
        tape.watch(tables)
        loss = loss_of(*tables)
    return loss, *map(tf.convert_to_tensor, tape.gradient(loss, tables))


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert np.abs(other).max() > 0
        np.testing.assert_allclose(one, other, atol=2e-5 * np.abs(other).max())


@pytest.fixture(scope="module")
def histories(log, options, tmp_path_factory):
    reading = {key: value for key, value in options.items() if key != "vector_size"}
    return stage(log, tmp_path_factory.mktemp("histories"), rows=8, **reading)


@pytest.mark.parametrize(
    ("folder", "rows", "width"),
    [("wide_staged", 6, 100), ("wide_staged", 15, 3), ("histories", 6, 16)],
)
def test_the_kernel_gives_the_gradients_of_shared_negatives(request, folder, rows, width):
    folder = request.getfixturevalue(folder)
    size = len(read_vocabulary(folder))
    block = as_block(next(iter(from_shards(folder, rows_per_step=rows))), (size, size))
    panels, *cells, share = shared = MatrixReader(shares_negatives=True).read(block).shared
    ratio = np.random.default_rng(0).uniform(0.5, 2, size).astype(np.float32)
    tables, rest = random_tables(size, size, width=width), (panels.targets, panels.members, *cells)
    expected = by_autodiff(lambda *x: loss_of_panels(*x, ratio, *rest, 3 * share) / 7, tables)
    arrays = [each.numpy() for each in tables]
    one, three = (GradientKernel(3, n).gradients(arrays, ratio, shared, 1 / 7) for n in (1, 3))
    assert_same(one, expected)
    assert all(map(np.array_equal, one, three))


@pytest.mark.parametrize("labels", [(40, 1), (40, 900)])
def test_the_kernel_gives_the_gradients_of_any_pairs(labels):
    rng, tables = np.random.default_rng(0), random_tables(50, 70)
    block = Block(
        rng.integers(45, size=900), rng.integers(65, size=(40, 900)), rng.random(labels, "f4")
    )
    expected = by_autodiff(lambda *x: loss_of_pairs(*x, *block[:3], 3) / 7, tables)
    assert_same(
        GradientKernel(3, 2).gradients([x.numpy() for x in tables], None, block, 1 / 7), expected
    )


def test_the_reference_for_panels_is_that_of_their_pairs_one_by_one():
    columns = np.append([21, 18], np.random.default_rng(0).integers(1, 4, COHORT + 20))
    layout, size, rng = Layout(columns, COHORT), len(columns), np.random.default_rng(1)
    targets, members = layout.targets(), Panels(layout.targets()).members
    panel_of = np.nonzero(members >= 0)[0][np.argsort(members[members >= 0])]
    positives, reverse = rng.integers(size, size=(2, 2, len(targets)))
    negatives, ratio = rng.integers(size, size=(16, len(members))), rng.uniform(0.5, 2, size)
    tables = random_tables(size, size)

    def gradient_of_first(moving, frozen, positives, ratio):
        ids = np.vstack([positives, negatives[:, panel_of]])
        labels = np.arange(18)[:, np.newaxis] < 2
        weights = np.where(labels, 1, 0.7 * ratio[targets] / ratio[ids])
        logits = (moving[targets] * frozen[ids]).sum(axis=2)
        errors, gradient = weights * (1 / (1 + np.exp(-logits)) - labels), np.zeros(moving.shape)
        np.add.at(gradient, targets, (errors[..., np.newaxis] * frozen[ids]).sum(axis=0))
        return (weights * (np.logaddexp(0, logits) - labels * logits)).sum(), gradient

    words, contexts = (each.numpy() for each in tables)
    expected = gradient_of_first(words, contexts, positives, np.ones(size))
    expected += gradient_of_first(contexts, words, reverse, ratio)[1:]
    rest = np.float32(ratio), targets, members, positives, reverse, negatives, 0.7
    assert_same(by_autodiff(lambda *x: loss_of_panels(*x, *rest), tables), expected)


@pytest.mark.parametrize("step", ["numba", pytest.param("tensorflow", marks=pytest.mark.slow)])
def test_the_layer_is_kerass_weighted_cross_entropy(step):
    rng, tables = np.random.default_rng(0), random_tables(50, 70)
    targets, contexts, labels = (rng.integers(size, size=300) for size in (50, 70, 2))

    def by_keras(words, others):
        logits = tf.reduce_sum(tf.gather(words, targets) * tf.gather(others, contexts), 1)
        loss = keras.losses.BinaryCrossentropy(from_logits=True, reduction="sum")
        weights = np.where(labels, 1, 4)
        return 3 * loss(labels[:, None], logits[:, None], weights) / weights.sum()

    layer = PairLoss(negative_weight=4, step=step)
    found = by_autodiff(lambda *x: 3 * layer(*x, (targets, contexts), labels), tables)
    assert_same(found, by_autodiff(by_keras, tables))


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["wide_staged", "histories"])
@pytest.mark.parametrize("serving", [{"rows_per_step": 6}, {"batch_size": 999}])
def test_both_steps_agree_in_a_graph(request, folder, serving):
    folder = request.getfixturevalue(folder)
    element = next(iter(from_shards(folder, **serving)))
    tables = random_tables(*[len(read_vocabulary(folder))] * 2)

    def by(step):
        layer = PairLoss.for_shards(folder, step=step)
        return tf.function(lambda: by_autodiff(lambda *x: layer(*x, *element), tables))()

    assert_same(by("numba"), by("tensorflow"))


def test_a_corpus_shares_its_negatives_whatever_came_before(wide_staged, staged, monkeypatch):
    size = len(read_vocabulary(wide_staged))
    layer, tables, kinds = PairLoss.for_shards(wide_staged), random_tables(size, size), []
    gradients = GradientKernel.gradients
    monkeypatch.setattr(
        GradientKernel, "gradients", lambda *x: kinds.append(type(x[3]).__name__) or gradients(*x)
    )
    block, other = (next(iter(from_shards(x, rows_per_step=6))) for x in (wide_staged, staged))
    (targets, contexts), labels = block
    changed = (targets, (contexts + targets) % size), labels
    losses = [float(layer(*tables, *each)) for each in (block, other, changed, block)]
    assert kinds == ["SharedBlock", "SharedBlock", "Block", "SharedBlock"]
    assert losses[0] == losses[-1]

    (model := Word2Vec.for_shards(wide_staged, 20)).compile()
    model.set_weights(tables)
    expected = model.evaluate(tf.data.Dataset.from_tensors(block), verbose=0)
    assert losses[0] == pytest.approx(expected, rel=0.02)


def test_the_rows_of_histories_train_only_with_their_reverse(histories):
    (targets, contexts, _), labels = next(iter(from_shards(histories, rows_per_step=6)))
    layer, given = (
        PairLoss.for_shards(histories),
        (*random_tables(30, 30), (targets, contexts), labels),
    )
    assert layer(*given, training=False) > 0
    with pytest.raises((InputError, tf.errors.InvalidArgumentError), match="all three of their"):
        layer(*given)


def test_a_single_row_trains_only_as_the_last_after_blocks(staged):
    layer, tables = PairLoss.for_shards(staged), random_tables(60, 60)
    block, row = (next(iter(from_shards(staged, rows_per_step=n))) for n in (6, None))
    layer(*tables, *block), layer(*tables, *row), layer(*tables, *row, training=False)
    with pytest.raises((InputError, tf.errors.InvalidArgumentError), match="single row"):
        layer(*tables, *row)


@pytest.mark.parametrize(
    ("sizes", "width", "contexts", "message"),
    [
        ((60, 60), 20, [60], "contexts must hold ids from 0 to 59, got 60"),
        ((60, 60), 20, [-1], "contexts must hold ids"),
        ((61, 60), 20, [0], "the folder has 60 words"),
        ((60, 60), 21, [0], "two matrices of one width"),
    ],
)
def test_what_does_not_fit_never_reaches_the_kernel(staged, sizes, width, contexts, message):
    tables = *random_tables(sizes[0]), *random_tables(sizes[1], width=width)
    with pytest.raises((InputError, tf.errors.InvalidArgumentError), match=message):
        PairLoss.for_shards(staged)(*tables, (np.array([0]), np.array(contexts)), np.ones(1))
