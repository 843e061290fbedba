import csv
import io
import itertools
from pathlib import Path

import numpy as np
import pytest
from gensim.models import KeyedVectors
from gensim.test.utils import datapath

from w2v_input import Vectors

QUICK = "--vector-size 20"
SAMPLE = datapath("euclidean_vectors.bin")


def test_evaluate_prints_gensims_figures(run):
    pairs, questions = datapath("wordsim353.tsv"), datapath("questions-words.txt")
    status, out, err = run(f"evaluate {SAMPLE} {pairs} {questions} --sections")
    assert (status, err) == (0, "")
    peer = KeyedVectors.load_word2vec_format(SAMPLE, binary=True)
    pearson, spearman, unknown = peer.evaluate_word_pairs(pairs)
    accuracy, sections = peer.evaluate_word_analogies(questions)
    _, first, second, *parts = (line.split()[-6:] for line in out.splitlines())
    assert first[:3] == ["spearman", f"{spearman[0]:.4f}", f"{pearson[0]:.4f}"]
    assert first[4:] == ["353", f"{100 - unknown:.1f}%"]
    assert second[:2] == ["accuracy", f"{accuracy:.4f}"]
    assert len(parts) == len(sections) - 1


def test_export_and_plot_write_their_files(run):
    assert run(f"export {SAMPLE} -o logs --limit 5")[0] == 0
    assert np.loadtxt("logs/vectors.tsv").shape == (5, 10)
    assert run(f"export {SAMPLE} -o v.txt")[0] == 0
    np.testing.assert_array_equal(Vectors.load("v.txt").vectors, Vectors.load(SAMPLE).vectors)
    assert run("plot v.txt Police water -o words.svg --topn 2")[0] == 0
    assert "<!-- police -->" in Path("words.svg").read_text()


@pytest.mark.filterwarnings("default::UserWarning")
def test_an_odd_word_stays_one_field(run):
    Path("odd.txt").write_text("a 1 0\nb\x1b[0m\x85 1 1\n", "utf-8")
    assert run("similar odd.txt a") == (0, "b\\x1b[0m\\x85\t0.707\n", "")


def test_evaluate_takes_the_layout_of_its_files(run):
    Path("v.txt").write_text("a 1 0\nb 1 1\nc 0 1\n")
    Path("set").write_bytes(b"r:p:q\n9:a:b\x92\n1:a:c\n")
    status, out, _ = run("evaluate v.txt set --separator : --columns p,q,r --errors ignore")
    assert (status, out.splitlines()[1].split()[:3]) == (0, ["set", "spearman", "1.0000"])


def test_baskets_keep_their_names(run, sentences, topic_purity):
    lines = (",".join(f"My {word}" for word in sentence) + "\n" for sentence in sentences)
    Path("baskets.csv").write_text("".join(lines))
    status, _, err = run(f"train baskets.csv --format baskets -o out {QUICK}")
    assert (status, err.count("\n")) == (0, 1)
    assert "warning: vectors.bin cannot hold spaces" in err
    assert topic_purity(Vectors.load("out")) == 1
    assert "My_fruit3" in KeyedVectors.load_word2vec_format("out/vectors.bin", binary=True)
    for path, spelling in {"out": "My fruit", "out/vectors.bin": "My_fruit"}.items():
        assert run(f"similar {path} 'My fruit3'")[1].startswith(spelling)


@pytest.mark.slow
def test_train_goes_on_from_a_model_and_resumes_only_with_it(run):
    run(f"train staged -o old {QUICK}")
    Path("more.txt").write_text("fruit0 kiwi fruit1 fruit2\n" * 20)
    status, out, _ = run("train more.txt -o new --start-from old")
    assert status == 0
    assert "matched 3 words, added 1 new ones, and kept 57" in out
    assert Vectors.load("new").vectors.shape == (61, 20)
    assert "nothing to do" in run("train more.txt -o new --start-from old --resume")[1]
    assert "--start-from was sha256" in run(f"train more.txt -o new --resume {QUICK}")[2]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"evaluate {SAMPLE} corpus.txt", "neither word pairs"),
        (f"evaluate {SAMPLE} missing.tsv", "cannot read 'missing.tsv'"),
        (f"evaluate {SAMPLE} {datapath('wordsim353.tsv')} --limit 1", "too few questions"),
        (f"export {SAMPLE} -o corpus.txt", "--overwrite"),
        (f"export {SAMPLE} -o corpus.txt --format projector", "need a folder"),
        (f"export {SAMPLE} -o out --format glove", "format must be one of"),
        (f"plot {SAMPLE} polise -o out.png", "close spellings: police"),
        (f"plot {SAMPLE} police -o out", "suffix must be one of"),
        (f"plot {SAMPLE} police -o out.png --topn 999", "the projector shows more"),
        ("train corpus.txt -o out --start-from staged", "model.keras' is missing"),
        (f"train corpus.txt -o out --start-from {SAMPLE} --vector-size 7", "cannot be 7"),
        ("stage https://a.example/b.txt -o out", "a URL must be downloaded"),
        ("train corpus.txt -o out --learning-rate 1e300", "learning_rate must be at most"),
        ("train corpus.txt -o out --format edges", "line 1 of 'corpus.txt' is not an edge"),
        ("stage corpus.txt -o out --directed", "has no use"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(run, contents, line, cause):
    before = contents(".")
    status, _, err = run(line)
    assert (status, err.count("\n")) == (1, 1)
    assert cause in err
    assert contents(".") == before


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.txt", "The man\r\n\r\nwoman, of\r\n", ""),
        ("a.txt", "The man\n\nwoman, of", "--format text"),
        ("a.csv", 'id,text\n1,"The\nman"\n,\n\n3,"woman, of"\n', "--field text"),
        ("a.csv", 'text\nThe man\n""\n"woman, of"\n', "--field text"),
        ("a.jsonl", '{"t": "The man"}\n{"t": null}\n{"t": "woman, of"}\n', "--field t"),
    ],
)
def test_embed_writes_a_row_for_each_record(run, name, content, options):
    Path(name).write_bytes(content.encode())
    expected = Vectors.load(SAMPLE).embed(["the man", "", "woman of"])
    for output, read in (("rows.npy", np.load), ("rows.tsv", np.loadtxt)):
        status, out, err = run(f"embed {SAMPLE} {name} -o {output} {options}")
        assert (status, err) == (0, "")
        assert out.startswith(f"wrote 3 vectors to {output}; 1 are zeros")
        np.testing.assert_array_equal(read(output).astype(np.float32), expected)


def test_subwords_and_phrases_from_the_command_line(run):
    Path("own.txt").write_text("fruit0 fruit1\n")
    assert (
        run(f"train corpus.txt -o out {QUICK} --rows 32 --subwords --add-phrases own.txt")[0] == 0
    )
    assert run("similar out 'Fruit0 Fruit1' --topn 1")[1:][1] == ""
    status, out, err = run("similar out FRUITT3 --topn 1")
    assert (status, out[:5]) == (0, "fruit")
    assert "'fruitt3' is not in the vocabulary" in err
    assert run("export out/vectors.bin -o model.bin --format fasttext --subwords")[0] == 0
    assert run("similar model.bin fruitt3 --topn 1")[1].startswith("fruit")
    assert "needs --format fasttext" in run("export out -o plain.bin --subwords")[2]


def test_compare_and_align(run):
    first = Vectors.load(SAMPLE, limit=200)
    second = Vectors(first, first.vectors[:, ::-1].copy())
    second.vectors[first.key_to_index["of"]] *= -1
    second.save("second.bin")
    [(word, cosine, *near)] = (
        line.split("\t") for line in run(f"compare {SAMPLE} second.bin --topn 1")[1].splitlines()
    )
    assert (word, len(near)) == ("of", 2)
    assert float(cosine) < -0.9
    assert run(f"export second.bin -o aligned.bin --align-to {SAMPLE}")[0] == 0
    np.testing.assert_allclose(Vectors.load("aligned.bin")["the"], first["the"], atol=0.1)


@pytest.mark.slow
def test_cells_stay_text_in_a_csv_reader_and_in_a_spreadsheet(run):
    items = ["=2+2", "'=2+2", "@a", "-5", 'say "hi"', "a,=1"]
    cells = ["'=2+2", "''=2+2", "'@a", "-5", 'say "hi"', "a,=1"]
    with open("log.csv", "w", newline="") as file:
        rows = [(user, item) for user in ('"bob', "+ann") for item in items]
        csv.writer(file).writerows([("user", "item"), *rows])
    log = "log.csv --user user --item item"
    assert run(f"train {log} --format events -o shop {QUICK}")[0] == 0

    def table(line):
        return list(csv.reader(io.StringIO(run(line)[1]), delimiter="\t"))

    ranked = [tuple(row[:2]) for row in table(f"recommend shop --log {log} --include-seen")]
    assert sorted(ranked) == sorted(itertools.product(['"bob', "'+ann"], cells))
    for line in ("recommend shop", "compare shop shop"):
        assert sorted(row[0] for row in table(line)) == sorted(cells)
    assert sorted(row[0] for row in table("similar shop =2+2")) == sorted(cells[1:])
    assert '"a,=1"' in run("recommend shop")[1]
    assert not any(
        cell.startswith(("=", "@")) for row in table("compare shop shop") for cell in row
    )
