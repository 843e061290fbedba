import numpy as np
import pytest

from w2v_input import Vectors

WORDS = ["king", "queen", "man", "woman", "café", "東京", *map(str, range(30))]


@pytest.fixture
def vectors():
    return Vectors(WORDS, np.random.default_rng(0).normal(size=(len(WORDS), 8)))
