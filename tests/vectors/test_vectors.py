import keras
import numpy as np
import pytest
import tensorflow as tf
from gensim.models import KeyedVectors

from w2v_input import InputError, Vectors


@pytest.fixture
def peer(vectors):
    return vectors.to_gensim()


def test_gensim_gets_a_copy_with_the_words_as_they_are():
    vectors = Vectors(["whole milk", "tea"], np.eye(2))
    peer = vectors.to_gensim()
    assert (type(peer), peer.index_to_key) == (KeyedVectors, ["whole milk", "tea"])
    np.testing.assert_array_equal(peer.vectors, np.eye(2))
    assert not np.shares_memory(peer.vectors, vectors.vectors)


@pytest.mark.parametrize("query", [("king",), (["king", "woman"], ["man"]), ([], ["café"])])
def test_neighbours_are_gensims(vectors, peer, query):
    expected = [(word, pytest.approx(c, abs=1e-6)) for word, c in peer.most_similar(*query)]
    assert vectors.most_similar(*query) == expected


def test_similarity_is_gensims(vectors, peer):
    assert vectors.similarity("man", "東京") == pytest.approx(peer.similarity("man", "東京"), 1e-5)


@pytest.mark.parametrize("kind", [KeyError, InputError])
def test_an_unknown_word_gets_close_spellings(vectors, kind):
    with pytest.raises(kind, match=r"^'quene' is not in the vocabulary.*queen"):
        vectors.most_similar("quene")


def test_close_spellings_may_differ_in_case():
    with pytest.raises(KeyError, match="close spellings: PARIS"):
        Vectors(["PARIS", "london"], np.eye(2))["Pariss"]


@pytest.mark.parametrize("words", [{"a", "b"}, {"a": 1, "b": 0}, {0: "a", 1: "b"}])
def test_words_that_lack_the_order_of_the_rows_are_refused(words):
    with pytest.raises(InputError, match="in the order of the rows"):
        Vectors(words, np.eye(2))


@pytest.mark.parametrize("words", [{"b": 0, "a": 1}, {"b": [1, 0], "a": [0, 1]}])
def test_a_dict_in_the_order_of_the_rows_gives_its_keys(words):
    assert Vectors(words, np.eye(2)).index_to_key == ["b", "a"]


def test_a_repeated_word_is_refused():
    with pytest.raises(InputError, match="'a' is repeated"):
        Vectors("aba", np.eye(3))


def test_words_stored_as_bytes_are_decoded():
    words = tf.constant(["tea", "café"]).numpy()
    assert Vectors(words, np.eye(2)).index_to_key == ["tea", "café"]


@pytest.mark.parametrize("method", ["__getitem__", "most_similar", "neighbours", "plot"])
def test_bytes_are_no_list_of_ids(method):
    vectors = Vectors(range(100), np.eye(100))  # The bytes of b"50" are 53 and 48.
    with pytest.raises(InputError, match="a string or an integer id, got b'50'"):
        getattr(vectors, method)(b"50")


@pytest.mark.parametrize("first", ["king", "[UNK]"])
def test_keras_layers_give_each_word_its_vector(first, tmp_path):
    vectors = Vectors([first, "whole milk", "東京"], np.arange(1, 7).reshape(3, 2))
    lookup, embedding = vectors.to_keras()
    model = keras.Sequential([keras.Input((None,), dtype="string"), lookup, embedding])
    model.save(tmp_path / "model.keras")
    words = tf.constant([["東京", first, "whole milk", "zebra", ""]])
    expected = [[[5, 6], [1, 2], [3, 4], [1, 2] if first == "[UNK]" else [0, 0], [0, 0]]]
    for each in (model, keras.models.load_model(tmp_path / "model.keras")):
        np.testing.assert_array_equal(each(words), expected)
    assert embedding.compute_mask(lookup(words)).numpy().tolist() == [[True] * 4 + [False]]
    assert not model.trainable_weights
    assert vectors.to_keras(trainable=True)[1].trainable_weights


def test_vectors_and_lists_of_words_are_taken_as_gensim_takes_them():
    words, table = list("abcdef"), np.random.default_rng(0).normal(size=(6, 4))
    ours, peer = Vectors(words, table), KeyedVectors(4)
    peer.add_vectors(words, table)
    np.testing.assert_array_equal(ours[["c", "a"]], peer[["c", "a"]])
    for query in (ours["a"], [ours["a"], "b"]):
        assert dict(ours.most_similar(query, topn=3)) == pytest.approx(
            dict(peer.most_similar(query, topn=3)), abs=1e-6
        )


def test_an_integer_is_the_word_of_its_digits_and_never_a_row():
    vectors = Vectors(["50", "7", "-3", "1", "True"], np.random.default_rng(0).normal(size=(5, 4)))
    assert [key in vectors for key in (50, np.int8(-3), 0, True, 50.0)] == [1, 1, 0, 0, 0]
    np.testing.assert_array_equal(vectors[1], vectors["1"])
    np.testing.assert_array_equal(vectors[np.array([50, 7])], vectors[["50", "7"]])
    assert vectors.similarity(50, 7) == vectors.similarity("50", "7")
    assert vectors.most_similar(50, np.int64(7)) == vectors.most_similar("50", "7")
    for ids in ([50, 7], np.array([50, 7])):
        assert vectors.most_similar(ids) == vectors.most_similar(["50", "7"])
    assert len(vectors.most_similar(np.array([50, 7, 1, 1]))) == 5  # As wide as a vector.
    assert {text.get_text() for text in vectors.plot(50, topn=4).axes[0].texts} >= {*vectors}
    with pytest.raises(KeyError, match="'0' is not in the vocabulary"):
        vectors[0]
