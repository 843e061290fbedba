import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from w2v_input import InputError, Vectors
from w2v_input._corpus.tokenizers import tokenize
from w2v_input._vectors import documents as splitting

TEXTS = ["The KING of New York!", "", "new\nyork", "Cafe\u0301, king's zebra", "new york times"]


@pytest.fixture
def model():
    words = ["the", "king", "new", "york", "new_york", "new_york_times", "café"]
    vectors = Vectors(words, np.eye(7), counts=[900, 94, 2, 1, 1, 1, 1])
    vectors.phrases = [("new", "york"), ("new", "york", "times")]
    return vectors


def test_texts_are_cut_by_the_tokenizer_and_the_longest_phrase(model):
    assert list(map(model.tokenize, [*TEXTS, ["New", "new", "york"]])) == [
        ["the", "king", "of", "new_york"],
        [],
        ["new", "york"],
        ["café", "king", "s", "zebra"],
        ["new_york_times"],
        ["New", "new_york"],
    ]


@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\r\ufeff")))
def test_any_text_is_cut_as_in_staging(text):
    vectors = Vectors(["a"], [[1]])
    for vectors.tokenizer in ("words", "whitespace", str.split):
        staged = [token for batch in tokenize("", [text], vectors.tokenizer) for token in batch]
        assert vectors.tokenize(text) == [token for token in staged if token is not None]


def test_frequent_words_are_weighed_down(model):
    expected = np.array([1 / 901, 2 / 95, 0, 0, 1 / 2, 0, 0])
    [row] = model.embed(["the king king zebra new york"])
    np.testing.assert_allclose(row, expected / np.linalg.norm(expected), rtol=1e-5)


def test_a_row_depends_on_its_own_text_alone(model, monkeypatch):
    texts = [*TEXTS, None, float("nan"), [], "zebra", ["new"], ["york"]]
    rows = model.embed(pd.Series(texts, index=range(20, 9, -1)))
    assert rows.dtype == np.float32
    assert np.flatnonzero(~rows.any(axis=1)).tolist() == [1, 5, 6, 7, 8]
    np.testing.assert_array_equal(rows, [model.embed([text])[0] for text in texts])
    monkeypatch.setattr(splitting, "_BATCH_SIZE", 9)
    np.testing.assert_array_equal(rows, model.embed(iter(texts)))
    assert model.embed([]).shape == (0, 7)


def test_subwords_serve_unknown_words(model):
    fitted = model.with_subwords()
    assert fitted.tokenize("new york") == ["new_york"]
    assert fitted.embed(["kingg"]).argmax() == 1


def test_a_column_of_texts_is_no_list_of_tokens(model):
    column = np.array([TEXTS]).T
    for texts in (column, column.astype(object), column.tolist(), iter(column)):
        np.testing.assert_array_equal(model.embed(texts), model.embed(TEXTS))
    np.testing.assert_array_equal(model.embed([["King!"], [None]]), model.embed(["king", ""]))
    assert model.embed(column)[0].any()


def test_a_vocabulary_with_capitals_is_found_from_raw_text():
    vectors = Vectors(["das", "Haus", "Das", "HAUS"], np.eye(4))
    np.testing.assert_array_equal(vectors.embed(["Haus", "Das"]), np.eye(4)[[1, 0]])
    assert vectors.to_keras(raw_text=True)[0](["Das Haus"]).numpy().tolist() == [[2, 3]]
    np.testing.assert_array_equal(vectors.with_subwords(keep_known=True)["haus"], vectors["Haus"])
    vectors.tokenizer = "whitespace"
    assert not vectors.embed(["haus"]).any()


def test_mistakes_are_named(model):
    for wrong in ("a text", pd.DataFrame({"text": TEXTS}), 7):
        with pytest.raises(InputError, match="a list or a column of texts"):
            model.embed(wrong)
    with pytest.raises(InputError, match="text 2 must hold text"):
        model.embed(["king", 7])
    with pytest.warns(UserWarning, match="whitespace"):
        Vectors(["a-1"], [[1]]).embed(["a-1"] * 20)


def test_the_keras_layer_cuts_as_tokenize_does(model, tmp_path):
    lookup, embedding = model.to_keras(raw_text=True)
    expected = [[2, 3, 1, 6], [0, 0, 0, 0], [4, 5, 0, 0], [8, 3, 1, 1], [7, 0, 0, 0]]
    for texts in (TEXTS, np.array(TEXTS), tf.constant(TEXTS)[:, None]):
        assert lookup(texts).numpy().tolist() == expected
    assert next(iter(tf.data.Dataset.from_tensor_slices([""]).map(lookup))).numpy().tolist() == [0]
    with pytest.raises(InputError, match="one whole text a row"):
        lookup([["the", "king"]])

    layers = [keras.Input((), dtype="string"), lookup, embedding]
    keras.Sequential(layers).save(tmp_path / "text.keras")
    loaded = keras.models.load_model(tmp_path / "text.keras")
    found = loaded.predict(tf.constant(TEXTS), verbose=0)
    np.testing.assert_array_equal(found, embedding(np.array(expected)))


@pytest.mark.parametrize("name", ["_convert_input_args", "_allow_non_tensor_positional_args"])
def test_keras_still_has_the_private_flags_that_let_strings_through(name):
    assert name in vars(keras.layers.Layer()), "TextLookup needs another way to take strings"
