import numpy as np
import pytest

from w2v_input import Vectors

WORDS = ["king", "queen", "man", "woman", "café", "東京", *map(str, range(30))]


@pytest.fixture
def vectors():
    return Vectors(WORDS, np.random.default_rng(0).normal(size=(len(WORDS), 8)))


@pytest.fixture
def odd_words():
    """Words with control characters, and how they are shown."""
    return {
        "a\tb": r"a\tb",
        "two\r\nlines": r"two\r\nlines",
        "\0\x1b[0m\x7f\x85": r"\x00\x1b[0m\x7f\x85",
        "\u2028\u202e\ud800\uffff": r"\u2028\u202e\ud800\uffff",
        "a\\b caf\xe9\xa0\u200c": "a\\b caf\xe9\xa0\u200c",
    }
