import itertools
import unicodedata

import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

from w2v_input._text.tokenizers import tokenize


def lines_of(chunks, tokenizer="words"):
    tokens = itertools.chain.from_iterable(tokenize(chunks, tokenizer))
    return [list(line) for ends, line in itertools.groupby(tokens, lambda t: t is None) if not ends]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("The King's men, 2 of them!", ["the", "king", "s", "men", "2", "of", "them"]),
        ("Cafe\u0301 CAFÉ café", ["café"] * 3),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        ("ΟΔΟΣ Straße", ["οδος", "straße"]),
        ("no\u00a0break\ttab", ["no", "break", "tab"]),
    ],
)
def test_words_are_lower_cased_composed_and_whole(text, words):
    assert lines_of([text]) == [words]


def test_whitespace_keeps_tokens_as_written():
    text = "New_York, Cafe\u0301  C++\nend"
    assert lines_of([text], "whitespace") == [["New_York,", "Cafe\u0301", "C++"], ["end"]]


@given(st.text(st.sampled_from("aB \n\u0301") | st.characters(codec="utf-8")), st.integers(1, 9))
def test_any_cut_of_any_text_gives_the_plain_result(text, size):
    lines = unicodedata.normalize("NFC", text.lower()).split("\n")
    expected = [words for line in lines if (words := regex.findall(r"\w+", line))]
    assert lines_of([text[i : i + size] for i in range(0, len(text), size)]) == expected
