import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from gensim.models import KeyedVectors

from w2v_input import Vectors, Word2Vec, from_shards
from w2v_input._cli import training

QUICK = "--vector-size 20 --epochs 2"


def names(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def test_train_writes_vectors_and_a_model(run, topic_purity):
    status, out, err = run(f"train corpus.txt -o out --rows 32 {QUICK}")
    assert (status, err) == (0, "")
    assert "15,000 tokens of 60 words" in out
    assert "epoch 2/2: loss" in out
    assert names("out") == ["model.keras", "vectors.bin"]
    vectors = Word2Vec.load("out/model.keras").vectors
    assert topic_purity(vectors) == 1
    peer = KeyedVectors.load_word2vec_format("out/vectors.bin", binary=True)
    np.testing.assert_array_equal(peer[vectors.index_to_key], vectors.vectors)


def test_text_shards_and_python_give_the_same_vectors(run, contents):
    run("stage corpus.txt -o own --rows 32 --seed 3")
    run(f"train corpus.txt -o a --rows 32 --seed 3 --keep-shards {QUICK}")
    run(f"train own -o b --seed 3 --threads 1 {QUICK}")
    assert contents("a/staged") == contents("own")
    model = Word2Vec.for_shards("own", 20, seed=3)
    model.compile()
    model.fit(from_shards("own", rows_per_step=6, seed=3), epochs=2, verbose=0)
    for folder in "ab":
        vectors = Vectors.load(f"{folder}/vectors.bin")
        np.testing.assert_array_equal(vectors.vectors, model.vectors.vectors)


def test_averaging_reaches_both_files(run):
    run(f"train staged -o plain {QUICK}")
    run(f"train staged -o mean --average-tables {QUICK}")
    plain = Word2Vec.load("plain")
    expected = (plain.vectors.vectors + plain.context_vectors.vectors) / 2
    for vectors in (Vectors.load("mean/vectors.bin"), Word2Vec.load("mean").vectors):
        np.testing.assert_array_equal(vectors.vectors, expected)


def test_overwriting_spares_the_shards_that_it_reads(run, contents):
    run(f"train corpus.txt -o out --rows 32 --keep-shards {QUICK}")
    before = contents("out")
    status, _, err = run("train out/staged -o out")
    assert (status, contents("out")) == (1, before)
    assert "--overwrite" in err
    assert run("train out/staged -o out --vector-size 7 --overwrite")[0] == 0
    assert contents("out/staged") == contents("staged")
    assert Vectors.load("out/vectors.bin").vectors.shape == (60, 7)


def test_overwriting_spares_what_it_does_not_replace(run, contents):
    shutil.copytree("staged", "out/staged")
    assert run(f"train corpus.txt -o out --rows 8 --overwrite {QUICK}")[0] == 0
    assert contents("out/staged") == contents("staged")
    Path("out/model.keras").write_text("someone's classifier")
    assert "holds something else" in run("train staged -o out --overwrite")[2]
    assert Path("out/model.keras").read_text() == "someone's classifier"


def test_an_output_folder_inside_the_corpus_is_not_read(run):
    for folder in ("out", "out", "other"):
        status, out, _ = run(f"train . -o {folder} --rows 8 --overwrite {QUICK}")
        assert status == 0
        assert "15,000 tokens" in out


def test_similar_prints_neighbours_and_fails_on_an_unknown_word(run):
    run(f"train staged -o out {QUICK}")
    status, out, _ = run("similar out Fruit3 --topn 4")
    expected = Vectors.load("out/vectors.bin").most_similar("fruit3", topn=4)
    assert (status, out) == (0, "".join(f"{word}\t{cosine:.3f}\n" for word, cosine in expected))
    status, out, err = run("similar out zebra")
    assert (status, out, err) == (1, "", "w2v-input: 'zebra' is not in the vocabulary\n")


@pytest.mark.slow
def test_demo_trains_on_docstrings_and_leaves_nothing(run, monkeypatch):
    monkeypatch.setattr(training, "_MAX_DEMO_WORDS", 30_000)
    status, out, _ = run("demo")
    assert status == 0
    assert len(out.partition(" file: ")[2].splitlines()[0].split(", ")) == 6
    assert names(".") == ["corpus.txt", "staged"]


def test_demo_prints_a_control_character_as_its_escape(run, monkeypatch):
    model = SimpleNamespace(vectors=Vectors(["file", "a\nb\x1b"], [[1], [2]]))
    monkeypatch.setattr(training, "train", lambda *_, **__: model)
    monkeypatch.setattr(training, "paragraphs", lambda _: [])
    assert run("demo")[1].endswith(" file: a\\nb\\x1b\n")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train missing.txt -o out", "no such file or folder: 'missing.txt'"),
        ("train empty.txt -o out", "no words in 'empty.txt'"),
        ("train corpus.txt -o out --min-count 99999", "lower --min-count"),
        ("train corpus.txt -o out --window 0", "window must be"),
        ("train corpus.txt -o out --epochs 0", "epochs must be"),
        ("train corpus.txt -o out --vector-size -4", "vector_size must be"),
        ("train corpus.txt -o out --learning-rate nan", "learning_rate must be"),
        ("train staged -o out --threads 0", "threads must be"),
        ("train corpus.txt -o out --epochs many", "--epochs: invalid int value: 'many'"),
        ("train corpus.txt", "required: -o"),
        ("train corpus.txt -o . --overwrite", "holds something else"),
        ("train corpus.txt -o staged --overwrite", "holds something else"),
        ("train corpus.txt -o corpus.txt", "is a file"),
        ("train corpus.txt -o corpus.txt/out", "corpus.txt/out"),
        ("train staged -o out --window 5 --min-count 2", "--window, --min-count cannot apply"),
        ("train staged corpus.txt -o out", "only input"),
        ("stage corpus.txt -o staged", "--overwrite"),
        ("stage corpus.txt -o .", "holds something else"),
        ("stage staged -o out", "holds output of w2v_input"),
        ("train staged -o out --learning-rate 1000 --epochs 5", "diverged"),
        ("train corpus.txt -o out --rows 999999999", "GB of disk"),
        ("train corpus.txt -o out --field a --format text", "has no use"),
        ("verify .", "not a staged folder"),
        ("similar staged king", "vectors.bin"),
        ("similar corpus.txt king", "not a vector file"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(run, contents, line, cause):
    Path("empty.txt").touch()
    before = contents(".")
    status, _, err = run(line)
    assert status in (1, 2)
    assert cause in err
    assert err.count("\n") == 1
    assert contents(".") == before


def test_a_flipped_byte_in_a_shard_stops_training(run):
    shard = Path("staged/negative-00000-00000.tfrecord")
    data = bytearray(shard.read_bytes())
    data[100] ^= 1
    shard.write_bytes(data)
    status, _, err = run("train staged -o out")
    assert (status, Path("out").exists()) == (1, False)
    assert repr(str(shard)) in err


def test_verify_prints_the_contents_or_every_damaged_file(run):
    status, out, _ = run("verify staged")
    assert status == 0
    for fact in ("60, from 15,000 tokens", "32 x ", "uint8", "window=5", "all 4 files match"):
        assert fact in out
    damaged = [Path("staged/vocabulary.json"), *Path("staged").glob("*.tfrecord")]
    for file in damaged:
        file.write_bytes(file.read_bytes()[::-1])
    status, out, err = run("verify staged")
    assert (status, out) == (1, "")
    assert all(repr(str(file)) in err for file in damaged)


def test_patterns_that_the_shell_has_left_are_expanded(run):
    for part in (0, 1):
        assert run(f"stage corpus.txt -o part[{part}] --rows 8 --part {part}/2")[0] == 0
    assert run("seal part* -o sealed")[0] == run("seal part[0] part[1] -o again")[0] == 0
    assert "'nothing*'" in run("seal nothing* -o other")[2]


def test_stage_shows_its_progress_in_a_terminal(run, monkeypatch):
    assert run("stage corpus.txt -o piped")[2] == ""
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert "reading" in run("stage corpus.txt -o shown")[2]
