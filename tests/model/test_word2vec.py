import keras
import numpy as np
import pytest
import tensorflow as tf

from w2v_input import InputError, Word2Vec, from_matrices, from_shards, stage
from w2v_input._kernel import pairs as kernel_step


def test_fit_finds_the_topics(model, dataset, topic_purity):
    assert topic_purity(model.vectors) < 0.4
    losses = model.fit(dataset, epochs=3, verbose=0).history["loss"]
    assert losses == sorted(losses, reverse=True)
    assert topic_purity(model.vectors) == 1


@pytest.mark.slow
def test_the_defaults_suit_a_dozen_words(tmp_path, topic_purity):
    rng = np.random.default_rng(0)
    lines = [[f"{topic}{i}" for i in rng.permutation(6)] for topic in "ab" * 5]
    model = Word2Vec.for_shards(stage(lines, tmp_path))
    model.compile()
    model.fit(from_shards(tmp_path, rows_per_step=6), epochs=3, verbose=0)
    assert topic_purity(model.vectors) == 1


def test_the_result_follows_the_seed_and_not_the_threads(staged, monkeypatch):
    monkeypatch.setattr(kernel_step, "_TASK_PAIRS", 200)

    def train(seed, threads):
        model = Word2Vec.for_shards(staged, 20, seed=seed)
        model.compile(step="numba", threads=threads)
        history = model.fit(from_shards(staged, rows_per_step=6), epochs=2, verbose=0).history
        return model.vectors.vectors.tobytes(), history

    assert train(1, 1) == train(1, 2) == train(1, 7) != train(2, 1)


def test_vectors_lose_the_mean_as_far_as_their_counts_allow(tmp_path):
    stage([["often"] * 1000 + ["sometimes"] * 40 + ["rarely"] * 5], tmp_path, rows=1)
    for model, shares in [(Word2Vec.for_shards(tmp_path), [0.9, 0.5, 0]), (Word2Vec(2), [1, 1])]:
        words = model.get_weights()[0]
        expected = words - np.outer(shares, words.mean(axis=0))
        np.testing.assert_allclose(model.vectors.vectors, expected, atol=1e-7)


@pytest.mark.parametrize("rows_per_step", [None, 6, 7])
@pytest.mark.slow
def test_predict_gives_each_pairs_logit(model, staged, rows_per_step):
    words, contexts, *_ = model.get_weights()
    dataset, twin = (from_shards(staged, rows_per_step=rows_per_step) for _ in range(2))
    expected = [np.sum(words[t] * contexts[c], -1) for (t, c), _ in twin.as_numpy_iterator()]
    logits = model.predict(dataset, verbose=0)
    np.testing.assert_allclose(logits, np.concatenate(expected), atol=1e-7)


@pytest.mark.filterwarnings("ignore:.*hardly trained")
def test_the_loss_is_the_mean_over_all_pairs(model, capsys):
    """Steps differ in size and in labels here, so a mean of the steps' means would be wrong."""
    rng = np.random.default_rng(0)
    words, contexts, *_ = weights = [*rng.normal(0, 0.5, (2, 60, 20)), *np.ones((2, 60))]
    pairs, labels = tuple(rng.integers(60, size=(2, 50))), np.arange(50) < 20
    scores = np.sum(words[pairs[0]] * contexts[pairs[1]], axis=1)
    losses = np.logaddexp(0, np.where(labels, -scores, scores))
    expected = pytest.approx(np.average(losses, weights=np.where(labels, 1, 5)), abs=1e-4)
    dataset = tf.data.Dataset.from_tensor_slices((pairs, labels.astype(int))).batch(16)

    model.set_weights(weights)
    assert model.evaluate(dataset, verbose=0) == expected
    np.testing.assert_array_equal(model.get_weights()[:2], np.float32(weights[:2]))
    model.compile(**model.get_compile_config() | {"learning_rate": 1e-9})
    history = model.fit(dataset, epochs=2, validation_data=dataset, verbose=2).history
    assert history == {"loss": [expected] * 2, "val_loss": [expected] * 2}
    assert float(capsys.readouterr().out.split(" loss: ")[-1].split()[0]) == expected


@pytest.mark.slow
def test_fit_takes_arrays(model):
    pairs = (np.array([0, 1, 0, 2]), np.array([1, 0, 2, 0]))
    model.fit(pairs, np.array([1, 1, 0, 0]), batch_size=4, epochs=150, verbose=0)
    assert list(model.predict(pairs, verbose=0) > 0.2) == [True, True, False, False]


def test_with_no_rate_given_a_longer_run_on_own_pairs_starts_lower(rates):
    model = Word2Vec(5)
    model.compile(step="numba")
    dataset = from_matrices(*np.zeros((2, 1000, 5)), rows_per_step=900)
    for epochs in (1, 4):
        model.fit(dataset, epochs=epochs, verbose=0)
    starts = 5.5 / np.sqrt([3 * 900, 12 * 900])
    expected = [*starts[0] * np.linspace(1, 0.01, 3), *starts[1] * np.linspace(1, 0.01, 12)]
    np.testing.assert_allclose(rates, expected, rtol=1e-5)


def test_each_fit_decays_the_rate_over_its_own_steps(staged, dataset, rates):
    model = Word2Vec.for_shards(staged, 20)
    model.compile(step="numba", learning_rate=0.1)
    model.fit(dataset, epochs=2, verbose=0)
    model.fit(dataset.repeat(), steps_per_epoch=5, verbose=0)
    model.fit(dataset, epochs=2, initial_epoch=1, verbose=0)
    two_epochs = np.linspace(0.1, 0.001, 32)
    np.testing.assert_allclose(
        rates, [*two_epochs, *np.linspace(0.1, 0.001, 5), *two_epochs[16:]], 1e-5
    )


@pytest.mark.slow
def test_early_stopping_restores_the_best_tables(model, dataset):
    seen = []
    watch = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: seen.append(model.vectors))
    stop = keras.callbacks.EarlyStopping("loss", mode="max", patience=2, restore_best_weights=True)
    model.fit(dataset, epochs=9, callbacks=[watch, stop], verbose=0)
    assert len({vectors.vectors.tobytes() for vectors in seen}) == 3
    np.testing.assert_array_equal(model.vectors.vectors, seen[0].vectors)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"optimizer": "adam"}, "ignore optimizer='adam'"),
        ({"loss": "mse"}, "ignore loss='mse'"),
        ({"metrics": ["accuracy"]}, "ignore metrics"),
        ({"learning_rate": 0}, "learning_rate.*0"),
        ({"step": "cuda"}, "step.*cuda"),
        ({"step": "numba", "jit_compile": True}, "XLA"),
    ],
)
def test_compile_refuses_what_it_would_ignore(options, cause):
    with pytest.raises(InputError, match=cause):
        Word2Vec(5).compile(**options)


def test_fit_needs_compile_and_a_known_length(dataset):
    model = Word2Vec(60)
    with pytest.raises(InputError, match="compile"):
        model.fit(dataset)
    model.compile()
    with pytest.raises(InputError, match="steps_per_epoch"):
        model.fit(dataset.filter(lambda *_: True), verbose=0)


def test_fit_refuses_what_it_would_ignore(model, dataset):
    with pytest.raises(InputError, match="ReduceLROnPlateau needs an optimizer"):
        model.fit(dataset, callbacks=[keras.callbacks.ReduceLROnPlateau("loss")])
    model.trainable = False
    with pytest.raises(InputError, match="trainable=False"):
        model.fit(dataset)


def test_shards_of_another_vocabulary_are_refused(model, dataset, tmp_path):
    other = from_shards(stage([["some", "other", "words"]], tmp_path, min_count=1)).take(3)
    for use in (model.fit, model.evaluate, lambda data: model.fit(dataset, validation_data=data)):
        with pytest.raises(InputError, match="another vocabulary"):
            use(other)


@pytest.mark.parametrize("factor", [np.nan, 1000])
@pytest.mark.slow
def test_divergence_stops_the_run(model, dataset, factor):
    model.set_weights([weight * factor for weight in model.get_weights()])
    with pytest.raises(InputError, match="diverged in epoch 1"):
        model.fit(dataset, epochs=2, verbose=0)
