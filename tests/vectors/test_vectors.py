import numpy as np
import pytest
from gensim.models import KeyedVectors

from w2v_input import InputError, Vectors

WORDS = ["king", "queen", "man", "woman", "café", "東京", *map(str, range(30))]


@pytest.fixture
def vectors():
    return Vectors(WORDS, np.random.default_rng(0).normal(size=(len(WORDS), 8)))


@pytest.fixture
def peer(vectors, tmp_path):
    vectors.save(tmp_path / "ours.bin")
    return KeyedVectors.load_word2vec_format(str(tmp_path / "ours.bin"), binary=True)


def test_files_go_to_gensim_and_back(vectors, peer, tmp_path):
    peer.save_word2vec_format(str(tmp_path / "theirs.bin"), binary=True)
    for loaded in (peer, Vectors.load(tmp_path / "theirs.bin")):
        assert loaded.index_to_key == WORDS
        np.testing.assert_array_equal(loaded.vectors, vectors.vectors)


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


def test_a_file_is_replaced_only_when_asked(vectors, tmp_path):
    path = tmp_path / "vectors.bin"
    path.write_text("precious")
    with pytest.raises(InputError, match="overwrite"):
        vectors.save(path)
    assert path.read_text() == "precious"
    vectors.save(path, overwrite=True)
    assert list(Vectors.load(path)) == WORDS


def test_a_word_that_would_break_the_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="whole milk"):
        Vectors(["whole milk"], [[1.0]]).save(tmp_path / "vectors.bin")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("length", [0, 3, 100, -5])
def test_a_cut_file_is_refused(vectors, tmp_path, length):
    path = tmp_path / "vectors.bin"
    vectors.save(path)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(InputError, match=r"vectors\.bin' is cut short"):
        Vectors.load(path)


def test_vectors_and_lists_of_words_are_taken_as_gensim_takes_them():
    words, table = list("abcdef"), np.random.default_rng(0).normal(size=(6, 4))
    ours, peer = Vectors(words, table), KeyedVectors(4)
    peer.add_vectors(words, table)
    np.testing.assert_array_equal(ours[["c", "a"]], peer[["c", "a"]])
    for query in (ours["a"], [ours["a"], "b"]):
        assert dict(ours.most_similar(query, topn=3)) == pytest.approx(
            dict(peer.most_similar(query, topn=3)), abs=1e-6
        )
