import numpy as np
import pytest
from scipy.stats import ortho_group

from w2v_input import InputError, Vectors
from w2v_input._vectors import queries


def assert_same_ranking(ours, theirs):
    assert [word for word, _ in ours] == [word for word, _ in theirs]
    np.testing.assert_allclose([x for _, x in ours], [x for _, x in theirs], atol=1e-5)


@pytest.mark.parametrize(
    "query",
    [
        {"positive": [("king", 2), "woman"], "negative": ["man"]},
        {"positive": ["king"], "negative": [("man", -0.3), ("queen", 0.5)]},
        {"positive": ["king"], "restrict_vocab": 5},
        {"positive": ["20"], "restrict_vocab": 5, "topn": 3},
    ],
)
def test_weights_and_restrictions_are_gensims(vectors, query):
    assert_same_ranking(vectors.most_similar(**query), vectors.to_gensim().most_similar(**query))


def test_a_bare_pair_is_still_two_words(vectors):
    assert vectors.most_similar(("king", 2)) == vectors.most_similar(["king", "2"])


@pytest.mark.parametrize("topn", [1, 4, 99])
def test_neighbours_are_those_of_each_word(vectors, monkeypatch, topn):
    monkeypatch.setattr(queries, "_QUERIES_AT_ONCE", 5)
    monkeypatch.setattr(queries, "_SCORES_AT_ONCE", 35)
    peer = vectors.to_gensim()
    for word, ranking in zip(vectors, vectors.neighbours(vectors, topn), strict=True):
        assert_same_ranking(ranking, peer.most_similar(word, topn=topn))
    assert [each[0][0] for each in vectors.neighbours(vectors.vectors, topn)] == list(vectors)
    assert vectors.neighbours([vectors["man"]]) == [vectors.most_similar(vectors["man"])]
    assert vectors.neighbours([]) == []
    with pytest.raises(InputError, match="a word must be a string"):
        vectors.neighbours([vectors["man"], "king"])


def test_ties_go_to_the_first_and_nan_to_nobody():
    vectors = Vectors("abcde", [[1, 0], [np.nan, 0], [0, 1], [0, 2], [0, 0]])
    assert vectors.most_similar("a") == [("c", 0), ("d", 0), ("e", 0)]


def test_doesnt_match_is_gensims(vectors):
    for start in range(10):
        words = vectors.index_to_key[start : start + 4]
        assert vectors.doesnt_match(words) == vectors.to_gensim().doesnt_match(words)
    with pytest.raises(KeyError, match="kingg"):
        vectors.doesnt_match(["kingg", "man", "woman"])
    with pytest.raises(InputError, match="three words"):
        vectors.doesnt_match("king man woman")


def test_counts_reach_gensim(vectors):
    counted = Vectors("ab", [[1], [2]], counts=[7, 3])
    assert counted.get_vecattr("b", "count") == counted.to_gensim().get_vecattr("b", "count") == 3
    with pytest.raises(InputError, match="no counts"):
        vectors.get_vecattr("king", "count")
    for counts in ([7], [7, np.inf]):
        with pytest.raises(InputError, match="counts must be 2 numbers"):
            Vectors("ab", [[1], [2]], counts=counts)


def test_alignment_undoes_a_rotation_and_finds_the_word_that_moved(vectors):
    turned = vectors.vectors @ (rotation := ortho_group.rvs(8, random_state=0))
    other = Vectors([*vectors.index_to_key[:0:-1], "new"], turned[::-1])
    own = vectors.with_subwords(keep_known=True)
    aligned = own.align_to(other)
    np.testing.assert_allclose(aligned.vectors, turned, atol=1e-4)
    np.testing.assert_allclose(aligned["kings"], own["kings"] @ rotation, atol=2e-3)
    other.vectors[other.key_to_index["café"]] *= -1
    (word, cosine), (_, next_cosine) = vectors.most_changed(other, topn=2)
    assert word == "café"
    assert cosine < -0.9 < 0.9 < next_cosine
    assert len(vectors.most_changed(other, restrict_vocab=3)) == 3


def test_spaces_that_cannot_be_aligned(vectors):
    with pytest.raises(InputError, match="8 and of 2 dimensions"):
        vectors.align_to(Vectors(["king"], [[1, 2]]))
    with pytest.raises(InputError, match="no word in common"):
        vectors.align_to(Vectors(["roi"], np.ones((1, 8))))
    with pytest.warns(UserWarning, match="too few"):
        vectors.align_to(Vectors(["king"], np.ones((1, 8))))
