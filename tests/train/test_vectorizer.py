import pickle

import numpy as np
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from w2v_input import InputError, Vectors, Word2VecVectorizer

GIVEN = Vectors(["tea", "milk"], np.eye(2))


def topics():
    """Texts of a word a line, from one of two sets of words."""
    labels = np.arange(80) % 2
    words = np.random.default_rng(0).integers(20, size=(80, 12)) + 20 * labels[:, None]
    return ["\n".join(f"w{word}" for word in row) for row in words], labels


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_it_passes_the_checks_of_scikit_learn():
    vectorizer = Word2VecVectorizer(phrases=True)
    estimator_checks.check_estimator(vectorizer)
    # It skips these for any transformer of texts, though they need no data.
    for name in (
        *("no_attributes_set_in_init", "parameters_default_constructible", "estimator_repr"),
        *("get_params_invariance", "set_params", "mixin_order", "valid_tag_types"),
    ):
        getattr(estimator_checks, f"check_{name}")("Word2VecVectorizer", vectorizer)
    assert clone(vectorizer).get_params()["phrases"] is True


def test_a_grid_search_tunes_any_option_and_its_result_pickles():
    texts, labels = topics()
    pipeline = make_pipeline(Word2VecVectorizer(vector_size=8, epochs=1), LogisticRegression())
    search = GridSearchCV(pipeline, {"word2vecvectorizer__seed": [1, 2]}, cv=2, error_score="raise")
    best = search.fit(texts, labels).best_estimator_
    assert search.best_score_ > 0.95
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(best))[0].transform(texts), best[0].vectors_.embed(texts)
    )
    other = (
        clone(best[0]).set_params(seed=3, field="text").fit_transform(pl.DataFrame({"text": texts}))
    )
    assert other.shape == (80, 8)
    assert not np.allclose(other, best[0].transform(texts))


def test_given_vectors_are_used_as_they_are(tmp_path):
    GIVEN.save(tmp_path / "vectors.bin")
    for given in (GIVEN, tmp_path / "vectors.bin"):
        vectorizer = Word2VecVectorizer(given).set_output(transform="pandas")
        frame = vectorizer.fit_transform(each for each in ["Milk!", None])
        assert frame.to_dict("list") == {
            "word2vecvectorizer0": [0, 0],
            "word2vecvectorizer1": [1, 0],
        }


def test_a_frame_of_one_column_is_cut_alike_in_fit_and_transform():
    frame = pl.DataFrame({"text": ["we love new\nyork"] * 30})
    vectorizer = Word2VecVectorizer(add_phrases=["new york"], vector_size=4, epochs=1).fit(frame)
    np.testing.assert_allclose(
        vectorizer.transform(["new\nyork"]), vectorizer.vectors_.embed(["new_york"])
    )
    assert vectorizer.transform(frame).any(axis=1).all()


def test_mistakes_are_named():
    with pytest.raises(NotFittedError):
        Word2VecVectorizer().transform(["tea"])
    with pytest.raises(TypeError, match="argument 'size'"):
        Word2VecVectorizer(size=5)
    with pytest.raises(InputError, match="window has no use beside vectors"):
        Word2VecVectorizer(GIVEN, window=5).fit(["tea"])
