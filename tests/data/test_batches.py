"""What `batch_size` gives a model of stock layers. test_sources.py has its order and its counts."""

from itertools import pairwise

import keras
import numpy as np
import pytest

from w2v_input import Vectors, Word2Vec, from_matrices, from_shards, read_vocabulary, stage
from w2v_input._cli.profile import stock_model
from w2v_input._data import dataset as mixing
from w2v_input._data import from_shards as shards


def pairs_in(dataset):
    """Each pair's target, context and label, as the columns of one array."""
    parts = (np.broadcast_arrays(*ids[:2], y) for ids, y in dataset.as_numpy_iterator())
    return np.hstack([np.reshape(each, (3, -1)) for each in parts])


def test_a_batch_spans_a_vocabulary_that_is_wider_than_a_bundle(monkeypatch):
    monkeypatch.setattr(mixing, "_CELLS_AT_ONCE", 100)
    zeros = np.zeros((2, 1000), int)
    for (targets, _), labels in from_matrices(zeros, zeros, batch_size=200).as_numpy_iterator():
        for label in (0, 1):
            assert {*targets[labels == label] // 250} == {0, 1, 2, 3}


@pytest.mark.parametrize("kind", ["text", "histories"])
@pytest.mark.slow
def test_a_staged_corpus_has_its_positives_and_as_many_negatives_as_in_rows(kind, staged, trained):
    folder = staged if kind == "text" else trained[1] / "staged"
    batches, rows = (pairs_in(from_shards(folder, num_ns=2, batch_size=n)) for n in (999, None))
    np.testing.assert_array_equal(*(np.sort(x[0] * 2 + x[2]) for x in (batches, rows)))
    np.testing.assert_array_equal(
        *(np.sort(x[2] * (x[0] * 99 + x[1] + 1)) for x in (batches, rows))
    )
    noise = [np.bincount(x[1, x[2] == 0]) / np.sum(x[2] == 0) for x in (batches, rows)]
    np.testing.assert_allclose(*noise, atol=0.003)


@pytest.mark.parametrize("draws_held", [1 << 22, 5000])
@pytest.mark.slow
def test_neighbouring_words_share_no_negatives(wide_staged, monkeypatch, draws_held):
    monkeypatch.setattr(shards, "_DRAWS_HELD", draws_held)
    dataset = from_shards(wide_staged, batch_size=4096)
    targets, contexts, labels = epoch = pairs_in(dataset)
    drawn = [{*contexts[(targets == word) & (labels == 0)]} for word in range(2000, 2050)]
    assert np.mean([len(a & b) / len(a) for a, b in pairwise(drawn)]) < 0.1
    assert np.array_equal(epoch, pairs_in(from_shards(wide_staged, batch_size=1000)))
    assert not np.array_equal(epoch, pairs_in(dataset))


@pytest.mark.slow
def test_word2vec_learns_from_batches(staged, topic_purity):
    model = Word2Vec.for_shards(staged, 20)
    model.compile()
    model.fit(from_shards(staged, batch_size=1024), verbose=0)
    assert topic_purity(model.vectors) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("format", ["auto", "baskets", "histories", "edges"])
def test_a_stock_model_learns_under_adam(sentences, format, topic_purity, tmp_path):
    corpus = [each[:2] for each in sentences] if format == "edges" else sentences
    words = read_vocabulary(stage(corpus, tmp_path, format=format)).words
    keras.utils.set_random_seed(0)
    model = stock_model(len(words), 20)
    model.fit(from_shards(tmp_path, batch_size=1024), shuffle=False, verbose=0)
    assert topic_purity(Vectors(words, model.get_layer("words").get_weights()[0])) > 0.95
