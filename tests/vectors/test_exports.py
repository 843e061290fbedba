"""What runs without this package gives the rows of `embed`: the Keras layers, and model2vec."""

import json
import subprocess
import sys
import unicodedata

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from w2v_input import InputError, Vectors
from w2v_input._vectors.text_ops import GraphSplitter

# The first lines of Austen's Pride and Prejudice, of Kafka's Verwandlung, and of Goethe's Erlkönig.
PROSE = [
    "It is a truth universally acknowledged, that a single man in possession of a good fortune,\n"
    'must be in want of a wife. "My dear Mr. Bennet," said his lady to him one day.',
    "Als Gregor Samsa eines Morgens aus unruhigen Träumen erwachte, fand er sich in seinem Bett zu "
    "einem ungeheueren Ungeziefer verwandelt. »Was ist mit mir geschehen?« dachte er.",
    "Wer reitet so spät durch Nacht und Wind?\r\n"
    "Es ist der Vater mit seinem Kind; er faßt ihn sicher.",
]
TEXTS = [
    *PROSE,
    *(unicodedata.normalize("NFD", text.upper()) for text in PROSE),
    *("", "?!", "a single\nman", "a single mandrill", "Träu\u00admerei İS ΟΔΟΣ 😀\ufe0f"),
]
ODD = "iIİΣaAeo \n\r\t.-_\u0307\u0301\u0323\u0345\u00ad\ufeff"
ODD += "\u200d\x1c\0\xa0😀ⒶʰÅ각\u1100\u1161\u11a8"


def vectors_of(tokenizer="words", subwords=False):
    plain = Vectors(["a"], [[0]])
    plain.tokenizer = tokenizer
    phrases = [("a", "single"), ("a", "single", "man"), ("man", "in"), ("unruhigen", "träumen")]
    words = {word: 0 for text in PROSE for word in plain.tokenize(text)[::2]}
    words = [*words, *map("_".join, phrases), "Träumerei", "οδος"]
    rng = np.random.default_rng(0)
    counts = rng.integers(1, 10, len(words)) ** 4
    vectors = Vectors(words, rng.normal(size=(len(words), 8)), counts=counts)
    vectors.tokenizer, vectors.phrases = tokenizer, phrases
    return vectors.with_subwords() if subwords else vectors


pytestmark = pytest.mark.filterwarnings("ignore:most of the texts' words")


@pytest.mark.parametrize(("tokenizer", "subwords"), [("words", True), ("whitespace", False)])
def test_the_encoder_gives_the_rows_of_embed(tokenizer, subwords):
    vectors = vectors_of(tokenizer, subwords)
    encoder = vectors.to_encoder()
    for texts in (TEXTS, [""], []):
        np.testing.assert_allclose(
            encoder(tf.constant(texts, tf.string)), vectors.embed(texts), atol=1e-5
        )
    np.testing.assert_allclose(
        encoder([b"is \xff truth"]), vectors.embed(["is \ufffd truth"]), atol=1e-5
    )


@pytest.mark.parametrize("tokenizer", ["words", "whitespace"])
def test_the_graph_cuts_any_text_as_tokenize_does(tokenizer):
    vectors = Vectors(["a"], [[0]])
    vectors.tokenizer, vectors.phrases = tokenizer, [("a", "a"), ("a", "e", "o"), ("e", "a")]
    split = GraphSplitter(tokenizer, vectors.phrases)
    words = st.lists(st.sampled_from([*"aeo", "\n"])).map(" ".join)

    @settings(max_examples=60, deadline=None)
    @given(st.lists(st.text(ODD) | st.text() | words, min_size=8, max_size=8))
    def check(texts):
        found = [[word.decode() for word in row] for row in split(tf.constant(texts)).to_list()]
        assert found == list(map(vectors.tokenize, texts))

    check()


@pytest.mark.slow
def test_a_trained_model_is_saved_and_then_served_without_this_package(tmp_path):
    vectors, texts = vectors_of(subwords=True), keras.Input((), dtype="string")
    encoded = vectors.to_encoder(trainable=True)(texts)
    model = keras.Model(texts, keras.layers.Dense(1)(encoded))
    model.compile("adam", "mse")
    model.fit(tf.constant(TEXTS), np.ones(len(TEXTS)), verbose=0)
    lookup, _ = vectors.to_keras(raw_text=True)
    keras.Model(texts, [encoded, lookup(texts)]).save(tmp_path / "text.keras")
    loaded = keras.models.load_model(tmp_path / "text.keras")
    loaded.export(tmp_path / "served", verbose=False)

    code = """
import json, sys
sys.modules["w2v_input"] = None
import tensorflow as tf
model = tf.saved_model.load("served")
found = model.serve(tf.constant(json.load(sys.stdin)))
print(json.dumps([each.numpy().tolist() for each in found]))
"""
    command, given = [sys.executable, "-c", code], json.dumps(TEXTS)
    rows, ids = json.loads(subprocess.check_output(command, cwd=tmp_path, input=given, text=True))
    assert ids == lookup(TEXTS).numpy().tolist()
    np.testing.assert_allclose(rows, keras.Model(texts, encoded)(tf.constant(TEXTS)), atol=1e-5)
    assert 1e-4 < np.abs(rows - vectors.embed(TEXTS)).max() < 0.1  # One step of training.


def test_a_tokenizer_in_python_is_refused_where_it_cannot_run(tmp_path):
    vectors = vectors_of(str.split)
    with pytest.raises(InputError, match="an encoder cannot hold a tokenizer in Python"):
        vectors.to_encoder()
    lookup, _ = vectors.to_keras(raw_text=True)
    assert lookup(["It a single man"]).numpy().tolist() == [
        [2, 2 + vectors.key_to_index["a_single_man"]]
    ]
    with pytest.raises(InputError, match="a SavedModel cannot hold"):
        tf.saved_model.save(lookup, tmp_path)


@pytest.mark.hub
@pytest.mark.parametrize("tokenizer", ["words", "whitespace"])
def test_model2vec_gives_the_rows_of_embed(tokenizer, tmp_path):
    from model2vec import StaticModel

    vectors, texts = vectors_of(tokenizer), [*TEXTS, "is " * 1000 + PROSE[1]]
    vectors.save(tmp_path, format="model2vec")
    found = StaticModel.from_pretrained(tmp_path).encode(texts)
    np.testing.assert_allclose(found, vectors.embed(texts), atol=1e-4)
    with pytest.raises(InputError, match="exists"):
        vectors.save(tmp_path, format="model2vec")
    with pytest.raises(InputError, match="no subwords"):
        vectors.with_subwords().save(tmp_path / "other", format="model2vec")
