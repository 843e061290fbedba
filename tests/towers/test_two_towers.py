import warnings
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from w2v_input import (
    Checkpoint,
    InputError,
    TwoTowers,
    from_matrices,
    from_shards,
    read_vocabulary,
    stage,
)
from w2v_input._io.errors import DivergedError
from w2v_input._towers.optimizer import TowerOptimizer, apply_gradients
from w2v_input._towers.two_towers import Outcome

SIZE = 60  # The words of `staged`.
slow = pytest.mark.slow


def table(size=SIZE, **options):
    return layers.Embedding(size, 16, **options)


def frozen(features):
    return layers.Embedding(*features.shape, weights=[np.float32(features)], trainable=False)


def compiled(staged, word_tower=None, context_tower=None, optimizer=None, **options):
    keras.utils.set_random_seed(0)
    model = TwoTowers.for_shards(staged, word_tower or table(), context_tower or table(), **options)
    model.compile(optimizer)
    return model


def fit(model, dataset, epochs=4, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "the towers are hardly trained")
        return model.fit(dataset, epochs=epochs, verbose=0, **options).history


def assert_same_weights(one, other):
    for a, b in zip(one.get_weights(), other.get_weights(), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-6)


def test_two_tables_learn_the_topics_and_predict_their_dot_products(staged, dataset, topic_purity):
    fit(model := compiled(staged), dataset)
    assert topic_purity(model.vectors) > 0.95
    assert model.vectors.index_to_key == read_vocabulary(staged).words
    words, contexts = (each.get_weights()[0] for each in (model.word_tower, model.context_tower))
    (targets, cells), _ = next(iter(dataset))
    expected = (words[targets] * contexts[cells]).sum(axis=2)
    np.testing.assert_allclose(model((targets, cells)), expected, atol=1e-5)


def test_batch_normalization_serves_the_vectors_that_it_trained(staged, dataset):
    towers = [keras.Sequential([table(), layers.BatchNormalization()]) for _ in range(2)]
    fit(compiled(staged, *towers), dataset, epochs=12)
    served, trained = (towers[0](np.arange(SIZE), training=each) for each in (False, True))
    np.testing.assert_allclose(served, trained, atol=0.05)
    assert towers[0].layers[1].momentum == 0.99


def test_an_id_out_of_range_and_a_path_are_named(staged):
    with pytest.raises(InputError, match="targets must hold ids from 0 to 59, got 65"):
        compiled(staged).predict(([65], [1]))
    with pytest.raises(InputError, match="give from_shards"):
        compiled(staged).fit(staged)


def network(scale):
    features = scale * (1 + np.random.default_rng(0).normal(size=(SIZE, 80)))
    return keras.Sequential([frozen(features), layers.Dense(64, "relu"), layers.Dense(16)])


def with_a_second_axis():
    ids = keras.Input((1,), dtype="int32")
    return keras.Model(ids, layers.Dropout(0.1)(table()(ids)))


@slow
@pytest.mark.parametrize("tower", [lambda: network(1), lambda: network(0.1), with_a_second_axis])
def test_the_default_optimizer_trains_other_layers(staged, dataset, topic_purity, tower):
    fit(model := compiled(staged, tower(), tower()), dataset, epochs=8)
    assert topic_purity(model.vectors) > 0.9
    np.testing.assert_array_equal(model.vectors.vectors, model.vectors.vectors)  # No dropout.


@slow
@pytest.mark.parametrize("how", ["tied", "by ops", "eager", "mixed_float16", "adam", "batches"])
def test_other_ways_to_the_topics(staged, dataset, topic_purity, how, request):
    if how == "mixed_float16":
        keras.config.set_dtype_policy(how)
        request.addfinalizer(lambda: keras.config.set_dtype_policy("float32"))
    model = compiled(staged, *[table()] * 2 * (how == "tied"))
    options = {"by ops": {"step": "tensorflow"}, "eager": {"run_eagerly": True}}.get(how, {})
    model.compile("adam" if how == "adam" else None, **options)
    data = from_shards(staged, batch_size=4096) if how == "batches" else dataset
    fit(model, data)
    assert topic_purity(model.vectors) > 0.95


@slow
@pytest.mark.parametrize("optimizer", ["sgd", "rmsprop", lambda: keras.optimizers.Adam()])
def test_an_optimizer_that_cannot_train_in_so_few_steps_is_named(staged, dataset, optimizer):
    model = compiled(staged, optimizer=optimizer() if callable(optimizer) else optimizer)
    with pytest.warns(UserWarning, match=r"hardly trained after 64 steps.*default optimizer"):
        model.fit(dataset, epochs=4, verbose=0)


@slow
def test_a_step_is_that_of_a_stock_model_with_the_same_regularizers_and_optimizer():
    def towers():
        keras.utils.set_random_seed(0)
        shared = layers.Dense(8, activity_regularizer=keras.regularizers.L2(1e-3))
        options = {"embeddings_regularizer": "l2", "embeddings_constraint": "non_neg"}
        made = [
            keras.Sequential([table(9, **options), shared]),
            keras.Sequential([table(9), shared]),
        ]
        made[1].layers[0].trainable = False
        return [each for each in made if each(np.arange(9)) is not None]

    # Each id occurs once, so that a stock model's activity is the same.
    pairs, labels = (np.arange(9), np.arange(9)[::-1]), np.arange(9) % 2
    ids, ours = [keras.Input((), dtype="int32") for _ in pairs], TwoTowers(9, *towers())
    stock = keras.Model(ids, layers.Dot(-1)([f(x) for f, x in zip(towers(), ids, strict=True)]))
    stock.compile(keras.optimizers.SGD(2.0), keras.losses.BinaryCrossentropy(from_logits=True))
    ours.compile(keras.optimizers.SGD(2.0))
    for _ in range(3):
        expected = stock.train_on_batch(pairs, labels)
        assert ours.train_on_batch(pairs, labels) == pytest.approx(expected, rel=1e-5)
    for ours_, theirs in zip(ours.trainable_weights, stock.trainable_weights, strict=True):
        np.testing.assert_allclose(ours_.numpy(), theirs.numpy(), atol=1e-6)


@slow
def test_vectors_that_a_penalty_keeps_short_are_named(staged, dataset):
    with pytest.warns(UserWarning, match="hardly trained.*regularizer"):
        towers = (table(embeddings_regularizer=keras.regularizers.L2(0.01)) for _ in range(2))
        compiled(staged, *towers).fit(dataset, epochs=4, verbose=0)


@slow
def test_a_feature_that_is_not_a_number_is_named(staged, dataset):
    with pytest.raises(DivergedError, match="NaN among their features"):
        compiled(staged, network(np.nan)).fit(dataset, verbose=0)


def test_the_outcome_goes_by_the_loss_and_by_what_popularity_leaves():
    rng, outcome = np.random.default_rng(0), Outcome()
    varied, popularity = rng.normal(size=(99, 8)), rng.normal(size=(99, 1)) * np.ones(8)
    outcome.add(0.9, 1.0, 10.0)
    with pytest.warns(UserWarning, match="would beat their loss of 0.9"):
        outcome.check(varied, varied, steps=1)
    outcome.reset()
    outcome.add(0.32, 1.0, 10.0)  # A constant has 0.325.
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        outcome.check(varied, varied, steps=1)
    with pytest.warns(UserWarning, match="nearly alike"):
        outcome.check(5 + popularity, popularity + varied / 99, steps=1)


@slow
def test_the_loss_of_a_dataset_does_not_depend_on_its_steps(staged):
    model = compiled(staged, network(1))
    rows, batches = (from_shards(staged, **x) for x in ({}, {"batch_size": 999}))
    assert model.evaluate(rows, verbose=0) == pytest.approx(
        model.evaluate(batches, verbose=0), 0.03
    )


def test_towers_with_the_same_weights_are_tied(staged):
    shared = table()
    assert compiled(staged, *(keras.Sequential([shared]) for _ in range(2))).bias is not None
    assert compiled(staged, shared, keras.Sequential([shared, layers.Dense(16)])).bias is None


def test_any_weight_whose_rows_are_looked_up_is_a_table():
    variables = [keras.Variable(np.zeros((4, 4), "f4")) for _ in range(2)]
    values = tf.constant(np.random.default_rng(0).normal(size=(4, 4)), tf.float32)
    gradients = [tf.IndexedSlices(values, tf.range(4), tf.constant([4, 4])), values]
    apply_gradients(TowerOptimizer(), gradients, variables, with_xla=False)
    np.testing.assert_allclose(variables[0].numpy(), -0.1 * np.sign(values), rtol=1e-4)
    assert np.abs(variables[1].numpy()).max() < 0.03


@pytest.mark.parametrize("ids", [[0, 1, 2], [2, 0, 1], [0, 1], [0, 1, 2, 2]])
def test_sparse_gradients_reach_their_rows(ids):
    variable, values = keras.Variable(np.zeros((3, 1), "f4")), np.float32(range(1, len(ids) + 1))
    gradient = tf.IndexedSlices(tf.constant(values[:, None]), tf.constant(ids), tf.constant([3, 1]))
    apply_gradients(keras.optimizers.SGD(1.0), [gradient], [variable], with_xla=False)
    np.testing.assert_array_equal(-variable.numpy()[:, 0], np.bincount(ids, values, 3))


@pytest.mark.parametrize("shape", [(30, 7), (7, 30), (3, 10, 7)])
def test_a_matrix_moves_about_as_far_in_every_direction(shape):
    gradient = np.random.default_rng(0).normal(size=shape) + 5  # One direction is far the largest.
    variable = keras.Variable(np.zeros(shape, "f4"))
    TowerOptimizer().apply([tf.constant(1e-6 * gradient, tf.float32)], [variable])
    move = variable.numpy().reshape(-1, shape[-1])
    lengths = np.linalg.svd(move, compute_uv=False)
    assert lengths.max() < 2 * lengths.min()
    assert move.std() == pytest.approx(0.01, rel=0.3)
    assert np.vdot(move, gradient) < 0


@slow
def test_new_items_get_their_kinds_vectors_and_are_recommended(tmp_path):
    rng = np.random.default_rng(0)
    baskets = [[f"{kind}{i}" for i in rng.choice(9, 4, False)] for kind in "abcd" * 100]
    staged, new = stage(baskets, tmp_path / "s", format="baskets", rows=128), ["d9", "a9", "c9"]
    items = read_vocabulary(staged).words + new

    def tower():
        ids, kinds = keras.Input((), dtype="int32"), np.array(["abcd".index(x[0]) for x in items])
        return keras.Model(ids, table(len(items))(ids) + table(4)(keras.ops.take(kinds, ids)))

    fit(
        model := compiled(staged, tower(), tower(), new_words=new),
        from_shards(staged, rows_per_step=6),
        2,
    )
    model.save(tmp_path / "model.keras")
    for each in (model, keras.saving.load_model(tmp_path / "model.keras")):
        best = each.recommender.recommend(
            [["a1", "a2"], ["c0"], ["d9", "d1"]], 1, among=new, include_seen=True
        )
        assert [ranking[0][0] for ranking in best] == ["a9", "c9", "d9"]
        assert [each.vectors.most_similar(x, topn=1)[0][0][0] for x in new] == ["d", "a", "c"]


@slow
def test_own_matrices_with_contexts_of_their_own():
    rng, users = np.random.default_rng(0), np.arange(20)
    positive, negative = (
        users % 3 * 10 + rng.integers(10, size=(200, 20)),
        rng.integers(30, size=(200, 20)),
    )
    model = TwoTowers(20, table(20), table(30), context_size=30)
    model.compile()
    fit(model, from_matrices(positive, negative, context_size=30, rows_per_step=16))
    logits = model.predict((users[:, np.newaxis], np.arange(30)))
    np.testing.assert_array_equal(logits.argmax(axis=1) // 10, users % 3)
    pairs = users.repeat(30), np.tile(range(30), 20)
    np.testing.assert_allclose(model.predict(pairs, verbose=0), logits.ravel(), atol=1e-5)
    assert len(model.context_vectors) == 30


@slow
@pytest.mark.parametrize("sharing", ["nothing", "a layer", "all"])
def test_a_saved_model_trains_on_as_the_first_does(staged, tmp_path, sharing):
    dense = layers.Dense(16)
    word_tower = keras.Sequential([table(), dense])
    others = {"all": word_tower, "a layer": keras.Sequential([table(), dense])}
    model = compiled(staged, word_tower, others.get(sharing), negative_weight=3)
    model.fit(from_shards(staged, rows_per_step=6), verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.vectors.most_similar("fruit1") == model.vectors.most_similar("fruit1")
    for each in (model, loaded):
        each.fit(from_shards(staged, rows_per_step=6), verbose=0)
    assert_same_weights(model, loaded)


@slow
def test_an_export_gives_the_logits(staged, tmp_path):
    model, pairs = compiled(staged, network(1)), (np.int32([1, 2, 3]), np.int32([4, 5, 59]))
    model.export(tmp_path / "served")
    served = tf.saved_model.load(tmp_path / "served")
    np.testing.assert_allclose(served.serve(pairs), model(pairs), rtol=1e-5)
    _, named = served.signatures["serving_default"].structured_input_signature
    assert named.keys() == {"targets", "contexts"}


@slow
def test_backup_and_restore_goes_on_at_the_same_rate(staged, dataset, tmp_path):
    blocks = dataset.cache()
    list(blocks)
    fit(whole := compiled(staged), blocks)

    def interrupt(epoch, logs):
        if epoch == 2:
            raise KeyboardInterrupt

    backup = keras.callbacks.BackupAndRestore(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        fit(
            compiled(staged),
            blocks,
            callbacks=[backup, keras.callbacks.LambdaCallback(on_epoch_begin=interrupt)],
        )
    resumed = compiled(staged)
    assert len(fit(resumed, blocks, callbacks=backup)["loss"]) == 2
    assert_same_weights(whole, resumed)


@slow
def test_a_validation_set_that_lacks_words(staged, dataset, sentences, tmp_path):
    few = [each for each in sentences[:200] if each[0].startswith("fruit")]
    held_out = from_shards(stage(few, tmp_path, vocabulary=staged))
    history = fit(compiled(staged), dataset, validation_data=held_out)
    assert history["val_loss"][-1] < 0.69
    with pytest.raises(InputError, match="is a validation set"):
        compiled(tmp_path)


class WithBias(TwoTowers):
    def call(self, inputs):
        return super().call(inputs) + 1


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda s, d: compiled(s, table(SIZE - 1)), "word_tower must take all ids from 0 to 59"),
        (lambda s, d: compiled(s, new_words=["x"]), "word_tower must take all ids from 0 to 60"),
        (lambda s, d: compiled(s, new_words=["fruit1"]), "'fruit1', which has an id already"),
        (lambda s, d: compiled(s, new_words="tea"), "new_words must be a list"),
        (
            lambda s, d: (m := TwoTowers(SIZE, table(), table()), m.compile(), m.fit(d)),
            "for_shards",
        ),
        (lambda s, d: compiled(s, None, layers.Embedding(SIZE, 8)), r"one size, got \[16, 8\]"),
        (lambda s, d: compiled(s, layers.Identity()), "one vector for each id"),
        (lambda s, d: compiled(s, table), "must be a Keras layer"),
        (lambda s, d: compiled(s).compile(loss="mse"), "would ignore loss.*PairLoss"),
        (lambda s, d: compiled(s).compile("sgd", learning_rate=1), "to your optimizer"),
        (lambda s, d: TwoTowers(SIZE, table(), table()).fit(d), "call compile"),
        (lambda s, d: compiled(s, *[table(trainable=False)] * 2).fit(d), "no weights to train"),
        (lambda s, d: compiled(s).fit(from_matrices([[0, 1]], [[1, 0]])), "columns for 2 ids"),
        (lambda s, d: compiled(s).fit(d, callbacks=Checkpoint("x")), "Word2Vec only"),
        (lambda s, d: compiled(s).fit(d.filter(lambda *x: True)), "unknown length"),
        (lambda s, d: compiled(s).fit(d.map(lambda x, y: (x, y, y))), "with no weights"),
        (lambda s, d: (m := WithBias(SIZE, table(), table()), m.compile(), m.fit(d)), "your call"),
        pytest.param(
            lambda s, d: compiled(s).fit(from_shards(s)), "^a step.*rows_per_step", marks=slow
        ),
        pytest.param(
            lambda s, d: compiled(s).fit(d.map(lambda x, y: (x, 2 * y))),
            "^labels must be from 0 to 1, got 2$",
            marks=slow,
        ),
    ],
)
def test_mistakes_are_named(staged, dataset, mistake, message):
    with pytest.raises(InputError, match=message):
        mistake(staged, dataset)


def test_version_1_of_its_file_opens():
    model = keras.saving.load_model(Path(__file__).parents[1] / "formats/version-1/towers.keras")
    assert model.vectors.index_to_key == ["tea", "milk", "sugar", "cream"]
    assert int(model.optimizer.iterations) == 3
    np.testing.assert_allclose(
        model((np.int32([0, 3]), np.int32([1, 2]))), [-0.05015776, -0.004174673], rtol=1e-5
    )


@pytest.mark.filterwarnings("ignore:the towers are hardly trained")
def test_a_square_batch_of_arrays_has_a_target_and_a_label_for_each_row():
    targets, contexts = np.arange(32), np.random.default_rng(0).integers(SIZE, size=(32, 32))

    def losses(targets):
        keras.utils.set_random_seed(0)
        model, data = TwoTowers(SIZE, table(), table()), ((targets, contexts), targets % 2)
        model.compile(jit_compile=False)
        history = model.fit(*data, validation_data=data, shuffle=False, verbose=0).history
        return history, model.evaluate(*data, verbose=0)

    assert losses(targets) == losses(targets[:, np.newaxis])
