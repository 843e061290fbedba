import sys

from hypothesis import given
from hypothesis import strategies as st

from w2v_input._corpus.tokenizers import tokenize
from w2v_input._corpus.tokens import Numbering, Tokens


def check_against_a_dict(batches):
    numbering, known = Numbering(), {}
    for batch in batches:
        expected = [-1 if word is None else known.setdefault(word, len(known)) for word in batch]
        assert numbering.numbers_of(Tokens.of_list(batch)).tolist() == expected
    assert [numbering[i] for i in range(len(numbering))] == list(known)


@given(st.lists(st.lists(st.none() | st.text("a \n\0é\ud83d\ude00", max_size=3))))
def test_any_strings_are_numbered_as_by_a_dict(batches):
    check_against_a_dict(batches)


def test_words_keep_their_numbers_as_the_table_grows():
    check_against_a_dict(
        [[str(i * 7 % 5003) for i in range(n, n + 50)] for n in range(0, 9000, 50)]
    )


@given(st.text("ab \n"))
def test_text_is_cut_as_by_split(text):
    expected = [token for line in text.split("\n") for token in (*line.split(), None)]
    assert list(Tokens.of_text(bytearray(text, "ascii"))) == expected[:-1]


def test_whitespace_is_that_of_split():
    text = "x".join(c for c in map(chr, range(sys.maxunicode + 1)) if c.isspace() or c < "\u3100")
    batches = tokenize("text", [text], "whitespace")
    assert [token for batch in batches for token in batch if token] == text.split()
