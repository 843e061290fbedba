"""Training on a user's matrices, whose pairs need not be symmetric."""

import numpy as np
import pytest

from w2v_input import InputError, Word2Vec, from_matrices, from_shards, write_shards

STEPS = ["numba", "tensorflow"]


@pytest.mark.slow
@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(("users", "items"), [(24, 8), (8, 24), (12, 12)])
def test_scores_reach_the_log_odds_of_positives_against_noise(step, users, items):
    rng = np.random.default_rng(0)
    tastes = rng.dirichlet(np.full(items, 5), users)
    noise = rng.dirichlet(np.full(items, 5))
    positive = np.stack([rng.choice(items, 4096, p=taste) for taste in tastes], axis=1)
    negative = rng.choice(items, (4096, users), p=noise)
    model = Word2Vec(users, 32, context_size=items)
    model.compile(step=step)
    dataset = from_matrices(positive, negative, num_ns=2, rows_per_step=96, context_size=items)
    model.fit(dataset, verbose=0)
    scores = model.predict((np.arange(users)[:, np.newaxis], np.arange(items)), 5, verbose=0)
    assert np.average(np.abs(scores - np.log(tastes / (2 * noise))), weights=tastes) < 0.2


def test_a_model_of_users_and_items_saves_and_trains_on(tmp_path):
    rng = np.random.default_rng(0)
    matrices = rng.integers(300, size=(2, 20, 3))
    staged = write_shards(tmp_path / "staged", *matrices, words="abc", context_size=300)
    model = Word2Vec.for_shards(staged, 4)
    model.compile()
    model.fit(from_shards(staged, rows_per_step=4), verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = Word2Vec.load(tmp_path / "model.keras")
    for each in (model, loaded):
        each.fit(from_shards(staged, rows_per_step=4), verbose=0)
    assert loaded.vectors.index_to_key == ["a", "b", "c"]
    assert loaded.context_vectors.vectors.shape == (300, 4)
    np.testing.assert_array_equal(loaded.context_vectors["299"], model.context_vectors["299"])


def test_contexts_are_named_as_the_words_unless_they_have_their_own_ids():
    assert Word2Vec(2, words="ab").context_vectors.index_to_key == ["a", "b"]
    assert Word2Vec(2, words="ab", context_size=2).context_vectors.index_to_key == ["0", "1"]


def test_contexts_beyond_the_models_never_reach_the_kernel():
    model = Word2Vec(3, context_size=2)
    model.compile(step="numba")
    with pytest.raises(InputError, match=r"contexts.*0 to 1, got 2"):
        model.fit((np.arange(3), np.arange(3)), np.ones(3), verbose=0)


@pytest.mark.parametrize(("size", "cause"), [(4, "3 ids.*vocab_size=4"), (3, "same context_size")])
def test_a_model_of_other_sizes_than_its_dataset_is_refused(size, cause):
    model = Word2Vec(size)
    model.compile(step="tensorflow", jit_compile=True)
    with pytest.raises(InputError, match=cause):
        model.fit(from_matrices([[0, 1, 2]], [[0, 1, 2]], context_size=9))


def test_words_in_no_order_are_refused():
    with pytest.raises(InputError, match="order of the ids, got a dict"):
        Word2Vec(2, words={"a": 1, "b": 0})
