import itertools
import sys
import unicodedata

import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

from w2v_input import InputError, stage
from w2v_input._corpus.files import composed, normalize
from w2v_input._corpus.tables import as_ids
from w2v_input._corpus.tokenizers import (
    MAX_TOKEN_LENGTH,
    _spelling,
    split_lines,
    tokenize,
    word_characters,
)


def lines_of(chunks, tokenizer="words"):
    tokens = itertools.chain.from_iterable(tokenize("text", chunks, tokenizer))
    return [list(line) for ends, line in itertools.groupby(tokens, lambda t: t is None) if not ends]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("The King's men, 2 of them!", ["the", "king", "s", "men", "2", "of", "them"]),
        ("Cafe\u0301 CAFÉ café", ["café"] * 3),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        ("İyi I\u0307YI iyi", ["iyi"] * 3),
        ("ΟΔΟΣ Straße", ["οδος", "straße"]),
        ("می\u200cشنیدم ภาษาไทย 한국어", ["می\u200cشنیدم", "ภาษาไทย", "한국어"]),
        ("hy\u00adphen \u2764\ufe0fyou \U0001f469\u200d\U0001f4bb", ["hyphen", "you"]),
        ("no\u00a0break\ttab", ["no", "break", "tab"]),
    ],
)
def test_words_are_lower_cased_composed_and_whole(text, words):
    assert lines_of([text]) == [words]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("words", ["我 爱 北京 天安门", "私 は 学生 です", "ภาษา ไทย เขียน ติด กัน"])
def test_text_without_spaces_between_words_is_refused(words, tmp_path):
    (file := tmp_path / "corpus.txt").write_text(
        f"{words.replace(' ', '')}。{words}\n" * 9, "utf-8"
    )
    for corpus, format in ((file, "text"), ([file.read_text("utf-8")], "documents")):
        with pytest.raises(InputError, match=r"no spaces.*jieba.*--tokenizer words"):
            stage(corpus, tmp_path / "refused", format=format)
    (english := tmp_path / "english.txt").write_text("most of the corpus has spaces\n" * 99)
    stage([file, english], tmp_path / "mixed", rows=2)
    stage(file, tmp_path / "chosen", tokenizer="words", rows=2)
    stage([words] * 9, tmp_path / "segmented", format="documents", rows=2)


def test_whitespace_keeps_tokens_as_written():
    text = "New_York, Cafe\u0301  C++\nend"
    assert lines_of([text], "whitespace") == [["New_York,", "Cafe\u0301", "C++"], ["end"]]


TRICKY = "aB.=Σİ \n\t\x1c\u00a0\u00ad\u0301\u0338\u200d\u1100\u1161"
texts = st.text(st.sampled_from(TRICKY) | st.characters(codec="utf-8"))


def cut_up(text, size):
    return [text[i : i + size] for i in range(0, len(text), size)]


@settings(max_examples=300)
@given(texts, st.integers(1, 9))
def test_any_cut_of_any_text_gives_the_plain_result(text, size):
    lines = regex.sub("[\u00ad\u2060]", "", text).split("\n")
    found = [regex.findall(r"(?![\p{M}\u200c\u200d])\w+", line) for line in lines]
    expected = [[*map(normalize, line)] for line in found if line]
    assert lines_of(cut_up(text, size)) == expected
    as_written = [line.split() for line in text.split("\n") if line.split()]
    assert lines_of(cut_up(text, size), "whitespace") == as_written


def test_every_character_gives_the_same_words_composed_or_not():
    characters = [c for c in map(chr, range(sys.maxunicode + 1)) if unicodedata.decomposition(c)]
    text = "\n".join(f"x {c} a{c} {c}b" for c in characters)
    composed, decomposed = (unicodedata.normalize(form, text) for form in ("NFC", "NFD"))
    assert lines_of([text]) == lines_of([composed]) == lines_of([decomposed])


def test_the_characters_that_skip_normalizing_are_spelled_as_if_they_had_not():
    is_unsettled = _spelling("words").is_unsettled
    letters = [c for c in word_characters() if not is_unsettled[ord(c)]]
    assert {*"AÉЖΩ한中\U00010400"} <= {*letters}
    words = [f"A{c}{c}\u1100{c}" for c in letters]
    assert split_lines("\u2014".join(words), "words") == [[*map(normalize, words)]]


def test_a_line_without_spaces_is_never_held_whole():
    batches = tokenize("text", itertools.repeat("one,two." * 100), "words")
    assert list(next(batches))[:3] == ["one", "two", "one"]


def test_a_token_past_the_limit_is_refused_with_its_line():
    longest = "a" * MAX_TOKEN_LENGTH
    assert lines_of(cut_up(f"b\n{longest} c", 9999)) == [["b"], [longest, "c"]]
    with pytest.raises(InputError, match=r"line 2 of 'text'.*1,000,000 characters.*--tokenizer"):
        lines_of(cut_up(f"b\n{longest}a c", 9999))


@given(
    st.text("ae\u0301\u0316\u0307\u0344\u0f73\u0f71\u0cd5\u2014", max_size=8), st.integers(1, 99)
)
def test_long_runs_of_marks_are_composed_as_short_ones_are(piece, times):
    text = f"e{piece * times}a{piece}"
    assert composed(text) == unicodedata.normalize("NFC", text)


@pytest.mark.parametrize("marks", ["\u0301\u0316", "\u0f73"])
def test_python_is_never_given_a_long_run_of_marks_to_sort(marks, monkeypatch):
    """That takes it quadratic time."""

    def normalize(form, text):
        classes = [unicodedata.combining(x) for each in text for x in real("NFD", each)]
        assert sum(a > b > 0 for a, b in itertools.pairwise(classes)) < 64
        return real(form, text)

    real, text = unicodedata.normalize, "a" + marks * 1000
    monkeypatch.setattr(unicodedata, "normalize", normalize)
    assert lines_of([text]) == [as_ids([text])] == [[real("NFC", text)]]
