"""What `fit` does follows from the elements that it is given, and from nothing else."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from w2v_input import (
    Checkpoint,
    InputError,
    Word2Vec,
    build_pos_neg_dataset,
    from_matrices,
    from_shards,
    train,
)
from w2v_input._trainer import batches


def tables(staged, data, kind=Word2Vec, **options):
    model = kind.for_shards(staged, 8)
    model.compile()
    model.fit(data, verbose=0, **options)
    return np.array(model.get_weights()[:2])


def blocks(staged, **options):
    return from_shards(staged, rows_per_step=6, **options)


@pytest.fixture(scope="module", params=["staged", "wide_staged"])
def folder(request):
    """The first is so small that its words share negatives only in twos."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def plain(folder):
    return tables(folder, blocks(folder))


def as_generator(folder):
    """It fills the same arrays again and again."""
    arrays = None
    for inputs, labels in from_shards(folder).as_numpy_iterator():
        arrays = np.array([*inputs, labels]) if arrays is None else arrays
        arrays[:] = *inputs, labels
        yield (arrays[0], arrays[1]), arrays[2]


SAME_ELEMENTS = {
    "prefetch": lambda folder: blocks(folder).prefetch(2),
    "cache": lambda folder: blocks(folder).cache(),
    "take": lambda folder: blocks(folder).repeat().take(len(blocks(folder))),
    "map": lambda folder: blocks(folder).map(lambda x, y: (x, tf.cast(y, tf.float32))),
    "a list": lambda folder: tf.data.Dataset.from_generator(
        blocks(folder).as_numpy_iterator, output_signature=blocks(folder).element_spec
    ).apply(tf.data.experimental.assert_cardinality(len(blocks(folder)))),
    "single rows": from_shards,
    "batched rows": lambda folder: from_shards(folder).batch(6),
    "as pairs": lambda folder: blocks(folder, as_pairs=True),
}


@pytest.mark.parametrize("make", SAME_ELEMENTS.values(), ids=SAME_ELEMENTS)
def test_the_same_pairs_give_the_same_vectors(folder, plain, make):
    np.testing.assert_array_equal(tables(folder, make(folder)), plain)


def test_so_do_rows_from_a_generator(folder, plain):
    steps = len(from_shards(folder))
    np.testing.assert_array_equal(
        tables(folder, as_generator(folder), steps_per_epoch=steps), plain
    )


def test_so_do_later_epochs(staged):
    expected = tables(staged, blocks(staged), epochs=3)
    for data, steps in [(blocks(staged).prefetch(2), None), (blocks(staged).repeat(), 16)]:
        np.testing.assert_array_equal(
            tables(staged, data, epochs=3, steps_per_epoch=steps), expected
        )


def test_so_does_a_train_step_that_changes_nothing(folder, plain):
    class Passing(Word2Vec):
        def train_step(self, data):
            return super().train_step(data)

    np.testing.assert_array_equal(tables(folder, blocks(folder), Passing), plain)


def test_the_defaults_give_the_vectors_of_train(staged):
    expected = train(staged, vector_size=8).get_weights()[:2]
    np.testing.assert_array_equal(tables(staged, from_shards(staged)), expected)


@pytest.mark.parametrize(("rows", "gathered"), [(96, 1), (384, 6)])
def test_own_single_rows_are_gathered_if_the_run_is_long_enough(rows, gathered):
    positive, negative = np.random.default_rng(0).integers(9, size=(2, rows, 9))
    conf = {"vocab_size": 9, "num_pos_columns": rows, "num_neg_columns": rows, "num_ns": 1}
    drop_in, found = build_pos_neg_dataset(positive.T, negative.T, conf), []
    for data in (drop_in, from_matrices(positive, negative, rows_per_step=gathered)):
        (model := Word2Vec(9, 4)).compile()
        model.fit(data, verbose=0)
        found.append(model.get_weights()[:2])
    np.testing.assert_array_equal(*found)


def test_a_cache_is_filled_by_one_epoch(staged, tmp_path):
    tables(staged, blocks(staged).cache(str(tmp_path / "cache")))
    assert (tmp_path / "cache.index").exists()


def test_negatives_that_a_map_changes_train_as_they_are_given(folder, plain, monkeypatch):
    def next_word_as_negative(inputs, labels):
        targets, contexts = inputs
        return (targets, tf.where(labels == 1, contexts, (targets + 1) % size)), labels

    size = plain.shape[1]
    found = tables(folder, blocks(folder).map(next_word_as_negative))
    scores = found[0] @ found[1].T
    own, others = (np.diagonal(scores, shift)[:50].mean() for shift in (1, 2))
    assert own < others - 0.01
    monkeypatch.setattr(batches, "as_whole_rows", lambda block: None)
    np.testing.assert_array_equal(found, tables(folder, blocks(folder).map(next_word_as_negative)))


@pytest.mark.parametrize("within_group", [lambda noise: 1, lambda noise: noise % 18])
@pytest.mark.slow
def test_so_do_negatives_that_whole_cohorts_get_by_their_group(folder, within_group, monkeypatch):
    """Groups of 18 words are whole cohorts, of 2 or of 9."""

    def from_own_group(inputs, labels):
        targets, contexts = inputs
        negatives = tf.minimum(targets // 18 * 18 + within_group(contexts), tf.reduce_max(targets))
        return (targets, tf.where(labels == 1, contexts, negatives)), labels

    found = tables(folder, blocks(folder).map(from_own_group))
    monkeypatch.setattr(batches, "as_whole_rows", lambda block: None)
    np.testing.assert_array_equal(found, tables(folder, blocks(folder).map(from_own_group)))


def test_a_stop_trains_the_rows_that_were_waiting(staged):
    stop = keras.callbacks.Callback()
    stop.on_train_batch_end = lambda batch, logs: setattr(stop.model, "stop_training", batch == 3)
    untrained = Word2Vec.for_shards(staged, 8).get_weights()[:2]
    assert not np.array_equal(tables(staged, from_shards(staged), callbacks=[stop]), untrained)


def test_a_square_batch_of_arrays_has_a_target_for_each_row(staged):
    targets, contexts = np.arange(32), np.random.default_rng(0).integers(60, size=(32, 32))
    options = {"y": np.ones((32, 1)), "shuffle": False}
    found = (tables(staged, (each, contexts), **options) for each in (targets, targets[:, None]))
    np.testing.assert_array_equal(*found)


def test_a_square_batch_of_arrays_has_a_label_for_each_row(staged):
    targets, contexts = np.arange(32), np.random.default_rng(0).integers(60, size=(32, 32))
    labels = targets % 2
    found = (tables(staged, (targets, contexts), y=each) for each in (labels, labels[:, None]))
    np.testing.assert_array_equal(*found)


def test_a_path_is_not_taken_for_a_dataset(model, tmp_path):
    for path in (tmp_path, str(tmp_path)):
        with pytest.raises(InputError, match="for a corpus, use"):
            model.fit(path)


def test_positives_that_a_map_changes_are_those_that_train(staged):
    def partner_as_positive(inputs, labels):
        return (inputs[0], tf.where(labels == 1, 59 - inputs[0], inputs[1])), labels

    words, contexts = tables(staged, blocks(staged).map(partner_as_positive), epochs=10)
    assert np.mean(np.argmax(words @ contexts.T, axis=1) == 59 - np.arange(60)) > 0.9


@pytest.mark.slow
def test_histories_keep_both_directions_in_their_blocks(trained):
    model, folder = trained[0], trained[1] / "staged"
    again = Word2Vec.for_shards(folder, model.vector_size)
    again.compile()
    again.fit(blocks(folder).prefetch(2), validation_data=blocks(folder).take(1), verbose=0)
    np.testing.assert_array_equal(again.get_weights()[:2], model.get_weights()[:2])
    assert again.predict(blocks(folder).take(1), verbose=0).shape[0] == 6
    for data in (from_shards(folder), blocks(folder).map(lambda x, y: (x[:2], y))):
        with pytest.raises(InputError, match="both of their directions"):
            again.fit(data, verbose=0)


@pytest.mark.parametrize("step", ["numba", pytest.param("tensorflow", marks=pytest.mark.slow)])
def test_histories_keep_their_direction_where_a_map_changes_the_negatives(trained, step):
    def fresh_negatives(inputs, labels):
        seed = [tf.reduce_sum(inputs[1]), 0]
        noise = tf.random.stateless_uniform(tf.shape(inputs[1]), seed, 0, 30, tf.int32)
        return (inputs[0], *(tf.where(labels == 1, each, noise) for each in inputs[1:])), labels

    model = Word2Vec.for_shards(folder := trained[1] / "staged", 16)
    model.compile(step=step)
    model.fit(blocks(folder).map(fresh_negatives), epochs=2, verbose=0)
    best = [ranking[0][0] for ranking in model.recommend([[item] for item in range(30)], 1)]
    assert np.mean([int(next_) == (item + 1) % 30 for item, next_ in enumerate(best)]) > 0.9


@pytest.mark.parametrize("last_step", [8, 11])
@pytest.mark.slow
def test_single_rows_resume_exactly_from_within_a_block(wide_staged, tmp_path, last_step):
    stop = keras.callbacks.Callback()
    stop.on_train_batch_end = lambda batch, logs: setattr(
        stop.model, "stop_training", batch == last_step
    )
    tables(wide_staged, from_shards(wide_staged), callbacks=[stop, saver := Checkpoint(tmp_path)])
    assert saver.steps_done == (last_step + 1) // 6 * 6
    resumed = tables(wide_staged, from_shards(wide_staged), callbacks=[saver])
    np.testing.assert_array_equal(resumed, tables(wide_staged, blocks(wide_staged)))


def test_resuming_begins_at_its_step(staged, tmp_path):
    stop = keras.callbacks.Callback()
    stop.on_train_batch_end = lambda batch, logs: setattr(stop.model, "stop_training", batch == 12)
    tables(staged, blocks(staged), callbacks=[stop, Checkpoint(tmp_path)])
    seen = []
    watch = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda batch, logs: seen.append(batch)
    )
    tables(staged, blocks(staged), callbacks=[watch, Checkpoint(tmp_path)])
    assert seen == [13, 14, 15]


class Biased(Word2Vec):
    def call(self, inputs):
        return super().call(inputs) + 1


class OwnLoss(Word2Vec):
    def compute_loss(self, *args, **kwargs):
        return 0


class MoreWeights(Word2Vec):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.bias = self.add_weight((), "zeros")


class BiasedWithOwnStep(Biased):
    def train_step(self, data):
        return super().train_step(data)


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        (Biased, "your call"),
        (BiasedWithOwnStep, "your call"),
        (OwnLoss, "your compute_loss"),
        (MoreWeights, "weights you added"),
    ],
)
def test_a_subclass_that_would_be_ignored_is_refused(staged, kind, cause):
    with pytest.raises(InputError, match=rf"{cause}.*TwoTowers"):
        tables(staged, blocks(staged), kind)


def test_an_own_step_keeps_its_weights_and_its_loss(staged, tmp_path):
    class Counting(MoreWeights):
        def train_step(self, data):
            self.bias.assign_add(1)
            return {"loss": 1000 * super().train_step(data)["loss"]}

    model, other = (Counting.for_shards(staged, 8) for _ in range(2))
    model.compile()
    assert model.fit(blocks(staged), verbose=0).history["loss"][0] > 100
    other.set_weights(model.get_weights())
    assert other.bias.numpy() == 16
    with pytest.raises(InputError, match="Checkpoint would not save"):
        model.fit(blocks(staged), callbacks=[Checkpoint(tmp_path)])


def test_validation_that_cannot_run_is_refused_before_training(model, dataset):
    for options, cause in [
        ({"validation_steps": 2}, "needs validation_data"),
        ({"validation_data": iter(dataset), "epochs": 2}, "read only once"),
        ({"validation_data": dataset, "validation_freq": 0}, "validation_freq"),
    ]:
        with pytest.raises(InputError, match=cause):
            model.fit(dataset, **options)
    model.negative_weight = 1
    with pytest.raises(InputError, match=r"compile\(\) again"):
        model.fit(dataset)


def test_so_is_a_frozen_table_a_constraint_and_an_option_for_arrays(model, dataset):
    for name, value in {"batch_size": 64, "validation_split": 0.1}.items():
        with pytest.raises(InputError, match=f"{name} applies to arrays"):
            model.fit(dataset, **{name: value})
    model.weights[0].constraint = keras.constraints.UnitNorm()
    with pytest.raises(InputError, match="constraint"):
        model.fit(dataset)
    model.weights[1].trainable = False
    with pytest.raises(InputError, match="trainable=False"):
        model.train_on_batch(*next(iter(dataset)))


def test_evaluate_takes_flat_arrays_by_rows_too(staged):
    model = Word2Vec.for_shards(staged)
    model.compile()
    model.fit(from_shards(staged, rows_per_step=6), verbose=0)
    targets, contexts = np.arange(32), np.random.default_rng(0).integers(60, size=(32, 32))
    flat = model.evaluate((targets, contexts), targets % 2, verbose=0)
    assert flat == model.evaluate((targets[:, None], contexts), targets[:, None] % 2, verbose=0)


def test_tensorboard_cannot_count_an_optimizers_steps(staged, tmp_path):
    board = keras.callbacks.TensorBoard(tmp_path, write_steps_per_second=True)
    with pytest.raises(InputError, match="write_steps_per_second needs an optimizer"):
        tables(staged, from_shards(staged), callbacks=[board])
