import json
import math
import tempfile
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from w2v_input import InputError, stage
from w2v_input._corpus import phrases as collocations
from w2v_input._corpus.phrases import Joiner

NAMES = ["new york", "new york times", "hong kong", "a b c d", "of the"]


@pytest.fixture(scope="module")
def texts():
    """Names among random words, of which "of" and "the" are frequent."""
    rng = np.random.default_rng(0)
    words = rng.choice([*map("w{}".format, range(300)), *["of", "the"] * 30, "new"], (1500, 8))
    return [" ".join([*each[:4], NAMES[i % 5], *each[4:]]) for i, each in enumerate(words)]


@pytest.fixture
def staged_words(tmp_path):
    def run(corpus, **options):
        options = {"format": "documents", "rows": 1, "overwrite": True} | options
        saved = json.loads(
            Path(stage(corpus, tmp_path / "s", **options), "vocabulary.json").read_text()
        )
        phrases = {" ".join(each) for each in saved.get("phrases", [])}
        return dict(zip(saved["words"], saved["counts"], strict=True)), phrases

    return run


def test_names_are_joined_and_no_word_is_swallowed(texts, staged_words):
    (plain, _), (counts, phrases) = staged_words(texts), staged_words(texts, phrases=True)
    assert {*NAMES[:4]} <= phrases
    assert all(set(phrase.split()) <= {*" ".join(NAMES[:4]).split()} for phrase in phrases)
    assert counts.keys() == plain.keys() | {phrase.replace(" ", "_") for phrase in phrases}
    assert all(4 * counts[word] >= plain[word] for word in plain)
    assert (counts["hong_kong"], counts["kong"]) == (225, 75)
    assert sum(n * len(word.split("_")) for word, n in counts.items()) == sum(plain.values())


def test_the_pairs_are_those_of_the_formula(monkeypatch):
    monkeypatch.setattr(collocations, "_PAIRS_AT_ONCE", 5000)
    rng = np.random.default_rng(0)
    ids = rng.zipf(1.2, 60_000) % 3000
    ids[1:] = np.where(rng.random(len(ids) - 1) < 0.3, (ids[:-1] + 7) % 3000, ids[1:])
    counts, expected = np.bincount(ids), set()
    for (a, b), n in Counter(pairwise(ids.tolist())).items():
        score = math.log(n * len(ids) / (counts[a] * counts[b])) / math.log(len(ids) / n)
        doublings = math.log2(max(counts[[a, b]]) / 60)
        if n >= 5 and score >= (0.5 if doublings < 0 else min(0.8, 0.6 + 0.1 * doublings)):
            expected.add((a, b))
    with tempfile.NamedTemporaryFile() as file:
        file.write(ids.astype(np.int32).data)
        found = collocations.find_collocations(file, counts, 5, 0.5, threads=2)
    assert {each for each in found if len(each) == 2} == expected != set()


@given(
    st.lists(st.lists(st.integers(0, 3), min_size=2, max_size=4).map(tuple), unique=True),
    st.lists(st.integers(-1, 3), max_size=40),
)
def test_the_longest_phrase_wins_from_the_left(phrases, ids):
    expected, rest = [], tuple(ids)
    while rest:
        best = max((each for each in phrases if rest[: len(each)] == each), key=len, default=None)
        expected.append(4 + phrases.index(best) if best else rest[0])
        rest = rest[len(best or "1") :]
    assert Joiner(phrases, 4).join(np.array(ids)).tolist() == expected


def test_neither_a_rare_word_nor_a_line_end_is_bridged(staged_words):
    corpus = [f"hong rare{i} kong\nsan\ndiego" for i in range(50)]
    assert staged_words(corpus, phrases=True)[1] == set()


def test_own_phrases_are_always_joined(texts, staged_words, tmp_path):
    (path := tmp_path / "own.txt").write_text("Hong Kong\r\n\r\nof the\r\nno such\r\n", "utf-8-sig")
    for own in (path, ["Hong-Kong", ("of", "the"), "no such"]):
        with pytest.warns(UserWarning, match="1 of the added phrases, such as 'no such'"):
            counts, phrases = staged_words([*texts, "hong_kong"], add_phrases=own)
        assert phrases == {"hong kong", "of the"}
        assert counts["hong_kong"] == 301
        assert {"kong", "no"}.isdisjoint(counts)


def test_the_limit_counts_phrases_too(texts, staged_words):
    counts, phrases = staged_words(texts, phrases=True, max_final_vocab=8)
    assert len(counts) == 8
    assert set() < {phrase.replace(" ", "_") for phrase in phrases} < counts.keys()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"phrase_threshold": 0.7}, "needs --phrases"),
        ({"phrases": True, "phrase_threshold": 10}, "from 0 to 1"),
        ({"phrases": ["new york"]}, "add_phrases"),
        ({"add_phrases": "new york"}, "a file or a list"),
        ({"add_phrases": [7]}, "must hold text"),
        ({"phrases": True, "format": "baskets"}, "no use"),
        ({"add_phrases": ["a b"]}, "needs two words"),
    ],
)
def test_mistakes_are_named(staged_words, options, cause):
    with pytest.raises(InputError, match=cause):
        staged_words(["a b"] * 9, **options)
