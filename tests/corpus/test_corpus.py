"""Each kind of corpus in Python gives the shards of the same text in a file."""

import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from w2v_input import InputError, stage, train
from w2v_input._cli.main import main

TEXTS = ["The King's café", "see http://a.example/*?[x]", "two\r\nlines of\0 text\n", "*", "-"]
FILE = "The King's café\nsee http://a.example/*?[x]\ntwo\nlines of text\n"


@pytest.fixture
def shards(tmp_path, monkeypatch, contents):
    monkeypatch.chdir(tmp_path)
    Path("text").write_text(FILE, "utf-8")
    return lambda corpus, **options: contents(
        stage(corpus, "out", min_count=1, rows=8, overwrite=True, **options)
    )


def words(shards):
    return json.loads(shards["vocabulary.json"])["words"]


WITH_GAPS = [None, np.nan, *TEXTS[:2], pd.NA, "", *TEXTS[2:], pd.NaT]
KINDS = {
    "series": lambda: (pd.Series(TEXTS, index=range(9, 4, -1)), {}),
    "series with gaps": lambda: (pd.Series(WITH_GAPS, dtype=object), {}),
    "nullable": lambda: (pd.Series([None, *TEXTS], dtype="string"), {}),
    "categories": lambda: (pd.Series([*TEXTS, None], dtype="category"), {}),
    "starts like a glob": lambda: (pd.Series(["*", *TEXTS]), {}),
    "frame": lambda: (pd.DataFrame({"id": 1, "body": WITH_GAPS}), {"field": "body"}),
    "unnamed column": lambda: (pd.DataFrame(TEXTS), {"field": 0, "format": "documents"}),
    "list": lambda: (WITH_GAPS, {"format": "documents"}),
    "generator": lambda: (iter(TEXTS), {"format": "documents"}),
    "array": lambda: (np.array(TEXTS), {"format": "documents"}),
    "open file": lambda: (io.StringIO(FILE), {"format": "documents"}),
    "series of file names": lambda: (pd.Series(["text"]), {}),
    "series of globs": lambda: (pd.Series(["t*"]), {}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_texts(shards, kind):
    corpus, options = KINDS[kind]()
    assert shards(corpus, **options) == shards("text")


def test_documents_are_never_taken_for_file_names(shards):
    texts = ["text", "text again"]
    assert words(shards(texts, format="documents")) == ["text", "again"]
    assert words(shards(pd.DataFrame({"a": texts}), field="a")) == ["text", "again"]


def test_lists_of_integers_are_read_as_arrays_are(shards):
    expected = shards([np.array([7, -12, 905]), np.array([905, 7])])
    lists = [[7, -12, 905], None, (np.int64(905), 7), []]
    assert shards(lists) == shards(pd.DataFrame({"ids": lists}), field="ids") == expected
    assert words(expected) == ["7", "905", "-12"]


def test_a_function_cuts_each_line_of_texts_and_of_files(shards):
    Path("chinese").write_text("我爱 北京\r\n\n北京A\n", "utf-8")
    seen = []

    def characters(line):
        seen.append(line)
        yield from line

    found = shards("chinese", tokenizer=characters)
    assert (seen, words(found)) == (["我爱 北京", "北京A"], ["北", "京", "我", "爱", "A"])
    assert shards(pd.Series(["我爱 北京\n北京A"]), tokenizer=list) == found
    assert json.loads(found["manifest.json"])["settings"]["tokenizer"] == "callable"


def test_a_changed_function_is_another_corpus(shards):
    options = {"min_count": 1, "rows": 8, "vector_size": 20, "resume": True}
    train("text", "run", tokenizer=lambda line: line.split(), **options)
    with pytest.raises(InputError, match="the data was"):
        train("text", "run", tokenizer=lambda line: line.upper().split(), **options)


@pytest.mark.parametrize(
    ("corpus", "options", "cause"),
    [
        (TEXTS, {}, 'no such file.*King.*format="documents"'),
        ("long text " * 9999, {}, 'no such file.*format="documents"'),
        (["a/\0*", "b"], {}, 'no such file.*format="documents"'),
        (["text", None], {}, 'NoneType among paths.*format="documents"'),
        (pd.Series(["text", "typo"]), {}, "no such file or folder: 'typo'"),
        ("text", {"format": "documents"}, "not for files"),
        (pd.DataFrame({"a": TEXTS}), {}, r"field .*must name.*\['a'\]"),
        (pd.DataFrame({"a": TEXTS}), {"field": "b"}, r"no column 'b'.*\['a'\]"),
        (pd.DataFrame([["x", "y"]], columns=["a", "a"]), {"field": "a"}, "more than one column"),
        (pd.Series(TEXTS), {"field": "a"}, "field='a' has no use with a Series"),
        (pd.Series(["gone/a 1.txt", "gone/b.GZ"]), {}, "no such file or folder: 'gone/a 1.txt'"),
        (pd.Series([42, "a b"]), {}, "text 1 must hold text, and has 42"),
        ("text", {"tokenizer": lambda line: {"input_ids": [1]}}, "it gave {'input_ids'"),
        (pd.Series(["a b", 42]), {}, "text 2 must hold text"),
        (pd.Series([None, np.nan]), {}, "the corpus is empty"),
        ([["word"] * 9999], {"format": "documents"}, "text 1 must hold text"),
        (["caf\udce9"], {"format": "documents"}, "text 1 holds"),
        ([[1, 2.5]], {}, r"all be integers.*2\.5"),
        ([[True, False]], {}, "holds True"),
        ([["a", "b"]], {"tokenizer": str.split}, "already token lists"),
        ("text", {"tokenizer": str.lower}, "must return a list of strings.*the king"),
        ("text", {"tokenizer": lambda line: [1]}, r"it gave \[1\]"),
        ("text", {"tokenizer": lambda line: None}, "it gave None"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_mistake_gets_one_short_line(shards, corpus, options, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        shards(corpus, **options)
    assert len(str(refusal.value)) < 320
    assert not Path("out").exists()


def test_the_command_line_has_file_names_only(shards, capsys):
    assert main(["stage", "text", "-o", "out", "--format", "documents"]) == 1
    assert "not for files" in capsys.readouterr().err


def test_texts_need_no_pandas():
    code = """
import sys
sys.modules["pandas"] = None
from w2v_input._corpus.corpus import open_corpus
from w2v_input._corpus.options import ReadingOptions
print(open_corpus(["a b", None], ReadingOptions(format="documents"), None).describe())
"""
    assert subprocess.check_output([sys.executable, "-c", code]).startswith(b"2 tokens")


def test_empty_tokens_are_left_out_and_counted(tmp_path, caplog):
    with caplog.at_level("INFO", "w2v_input"):
        staged = stage(["hot  tea ".split(" ")] * 9, tmp_path, rows=2)  # noqa: SIM905
    assert json.loads(Path(staged, "vocabulary.json").read_text())["words"] == ["hot", "tea"]
    assert "left out 18 empty tokens" in caplog.text
