import math
from pathlib import Path

import numpy as np
import pytest
from gensim.models import KeyedVectors
from gensim.test.utils import datapath

from w2v_input import InputError, Vectors

PAIRS = [("king", "queen", "8.5"), ("man", "Café", "1.25"), ("man", "zebra", "3")]
PAIRS += [("woman", "queen", "6"), ("東京", "king", "1.25")]
ANALOGIES = [("man", "king", "woman", "queen"), ("king", "man", "café", "zebra")]


@pytest.fixture(scope="module")
def questions(tmp_path_factory):
    """A tenth of Google's, since gensim takes a millisecond for each."""
    lines = Path(datapath("questions-words.txt")).read_text().splitlines(keepends=True)
    path = tmp_path_factory.mktemp("questions") / "questions.txt"
    path.write_text("".join(x for i, x in enumerate(lines) if i % 10 == 0 or x.startswith(":")))
    return path


@pytest.fixture(scope="module")
def both(questions):
    """Vectors that answer some analogies, with words that are missing or differ in case alone."""
    rng, table = np.random.default_rng(0), {}
    for line in questions.read_text().splitlines():
        if line.startswith(":"):
            relation = rng.normal(size=16)
            continue
        a, b, c, d = line.split()
        for word, related in ((a, b), (c, d)):
            start = table.setdefault(word, rng.normal(size=16))
            table.setdefault(related, start + relation + rng.normal(0, 0.5, 16))
    for name in ("wordsim353.tsv", "simlex999.txt"):
        for word in Path(datapath(name)).read_text().split():
            table.setdefault(word, rng.normal(size=16))
    for word in list(table):
        for other in (word.upper(), word.swapcase(), word.title()):
            table.setdefault(other, table[word] + rng.normal(0, 0.1, 16))
    words = rng.permutation(list(table))[: len(table) * 3 // 4].tolist()
    peer = KeyedVectors(16)
    peer.add_vectors(words, np.array([table[word] for word in words]))
    return Vectors(words, peer.vectors), peer


RULES = [{}, {"restrict_vocab": 2500}, {"case_insensitive": False}]


@pytest.mark.parametrize("rules", RULES)
@pytest.mark.parametrize("name", ["wordsim353.tsv", "simlex999.txt"])
def test_correlations_are_gensims(both, name, rules):
    score = both[0].evaluate(datapath(name), **rules)
    pearson, spearman, unknown = both[1].evaluate_word_pairs(datapath(name), **rules)
    assert 0 < unknown < 100
    assert (score.pearson, score.value, 100 * score.coverage) == pytest.approx(
        (pearson[0], spearman[0], 100 - unknown), abs=1e-5
    )


@pytest.mark.parametrize("rules", RULES)
def test_accuracies_are_gensims(both, questions, rules):
    score = both[0].evaluate(questions, **rules)
    accuracy, sections = both[1].evaluate_word_analogies(questions, **rules)
    assert 0.1 < score.value == accuracy < 0.9
    for section in sections[:-1]:
        ours, right = score.sections[section["section"]], len(section["correct"])
        assert ours.covered == right + len(section["incorrect"])
        assert not ours.covered or ours.value == right / ours.covered


def test_an_answer_is_no_word_of_the_question_in_any_case(tmp_path):
    vectors = Vectors(["a", "b", "c", "B", "d"], [[1, 0], [0, 1], [1, 0], [0, 1], [1, 2]])
    (path := tmp_path / "set").write_text("a b c d\n")
    assert vectors.evaluate(path).value == 1
    assert vectors.evaluate(path, case_insensitive=False).value == 0


@pytest.fixture
def score(vectors, tmp_path):
    def score(text, encoding="utf-8", **options):
        (tmp_path / "set").write_text(text, encoding)
        return vectors.evaluate(tmp_path / "set", **options)

    return score


def table(rows, separator="\t"):
    return "".join(separator.join(row) + "\n" for row in rows)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("separator", ["\t", " ", "   ", ",", ", ", ";"])
@pytest.mark.parametrize("has_header", [False, True])
@pytest.mark.parametrize(
    ("rows", "header"),
    [(PAIRS, ("Word 1", "Word 2", "Human (mean)")), (ANALOGIES, ("a", "a*", "b", "b*"))],
)
def test_any_separator_with_or_without_a_header(score, rows, header, has_header, separator):
    clean = score(table(rows))
    assert (clean.covered, clean.total) == (len(rows) - 1, len(rows))
    assert score(table([header] * has_header + rows, separator)) == clean


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "text",
    [
        table(PAIRS, ";").replace(".", ","),
        "Ratings;;\n;;\n" + table(PAIRS, ";").replace("\n", ";\r\n"),
        table([[f'"{cell}"' for cell in row] for row in PAIRS], ","),
        ",first,second,rating\n" + table([(str(i), *row) for i, row in enumerate(PAIRS)], ","),
    ],
)
def test_pairs_as_spreadsheets_save_them(score, text):
    assert score(text, "utf-16") == score(table(PAIRS))


@pytest.mark.filterwarnings("error")
def test_columns_are_found_by_name_or_given(score):
    pairs = table([(str(i), row[2], *row[:2], "x") for i, row in enumerate(PAIRS)], ",")
    assert score(f",Similarity,word1,word2,relation\n{pairs}") == score(table(PAIRS))
    with pytest.raises(InputError, match="--columns"):
        score(f",r,p,q,k\n{pairs}")
    assert score(f",r,p,q,k\n{pairs}", columns=["p", "q", "r"]) == score(table(PAIRS))
    found = score(pairs.replace(",", "/"), columns=[3, 4, 2], separator="/", header=False)
    assert found == score(table(PAIRS))
    analogies = table([(str(i), "royal", *row) for i, row in enumerate(ANALOGIES)], ",")
    found = score(f",type,word1,word2,word3,target\n{analogies}")
    assert found == score(f": royal\n{table(ANALOGIES)}")
    assert [*found.sections] == ["royal"]


@pytest.mark.filterwarnings("error")
def test_punctuation_can_be_a_word(score):
    assert score('" king 1\nman " 2\n: man 3\n, ; 4\nking man 5\nman queen 6\nman b 7\n').total == 7


def test_ids_can_be_the_words(score):
    assert score("1 2 0.5\n3 4 0.1\n5 99 0.2\n").covered == 2
    assert score("0 11 12 1\n1 5 6 2\n2 7 8 3\n").metric == "spearman"
    assert score("11 12 13 14\n5 6 7 8\n").metric == "accuracy"


def test_what_is_left_out_is_told_and_more_columns_are_asked_about(score):
    with pytest.warns(UserWarning, match="line 6 is 'king.tman.tmuch'"):
        assert score(table([*PAIRS, ("king", "man", "much")])) == score(table(PAIRS))
    for row in [("king", "man", "n/a"), ("Total", "", "20")]:
        with pytest.warns(UserWarning, match="line 1 is"):
            assert score(table([row, *PAIRS])) == score(table(PAIRS))
    wide = table([(*row[:2], "N", row[2], "7") for row in PAIRS])
    with pytest.raises(InputError, match=r"has 5 columns.*--columns"):
        score(wide)
    assert score(wide, columns=[1, 2, 4]) == score(table(PAIRS))


def test_no_coverage_gives_no_value(score):
    for text in ("x y 1\nz w 2\n", "p q r s\n"):
        assert (math.isnan(score(text).value), score(text).coverage) == (True, 0)


@pytest.mark.parametrize(
    "text", ["", "king queen\n", "Some prose.\nIt has four words\nand then more than that.\nOK\n"]
)
def test_another_file_is_refused(score, text):
    with pytest.raises(InputError, match="neither word pairs"):
        score(text, header=False)
