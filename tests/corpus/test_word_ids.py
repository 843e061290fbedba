import tempfile

import numpy as np
import pytest

from w2v_input._corpus import word_ids
from w2v_input._corpus.options import Summary
from w2v_input._corpus.tokens import Tokens
from w2v_input._corpus.vocabulary import WantedPhrases


@pytest.mark.parametrize(
    ("min_count", "max_words", "words", "counts", "ids"),
    [
        (1, None, ["a", "c", "b", "rare"], [3, 2, 2, 1], [-1, 1, 0, 3, 2, -1, 0, 0, 2, 1, -1]),
        (2, None, ["a", "c", "b"], [3, 2, 2], [-1, 1, 0, 2, -1, 0, 0, 2, 1, -1]),
        (1, 2, ["a", "c"], [3, 2], [-1, 1, 0, -1, 0, 0, 1, -1]),
    ],
)
def test_ids_go_by_count_and_close_over_dropped_words(
    monkeypatch, min_count, max_words, words, counts, ids
):
    monkeypatch.setattr("w2v_input._corpus.tokens._PIECE_BYTES", 16)
    batches = [["c", "a", "rare", "b", None, "a"], ["a", "b", "c", None]]
    with tempfile.TemporaryFile() as scratch:
        tokens, limits = map(Tokens.of_list, batches), (min_count, max_words)
        vocabulary = word_ids.encode(tokens, scratch, *limits, 1, Summary("it"), WantedPhrases())
        assert (vocabulary.words, vocabulary.counts.tolist()) == (words, counts)
        scratch.seek(0)
        assert np.fromfile(scratch, np.int32).tolist() == ids
