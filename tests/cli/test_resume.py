import gzip
import io
import os
from pathlib import Path

import pytest

from w2v_input import Vectors, Word2Vec
from w2v_input._train.fit import _EpochProgress

TRAIN = "train corpus.txt -o out --rows 16 --vector-size 20 --epochs 2 --checkpoint-every 0"


@pytest.fixture(params=["interrupted", "finished"])
def earlier(request, run, monkeypatch):
    def interrupt(self, epoch, logs):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        if request.param == "interrupted":
            patch.setattr(_EpochProgress, "on_epoch_end", interrupt)
        assert run(TRAIN)[0] == (130 if request.param == "interrupted" else 0)
    return request.param


def test_other_data_or_settings_are_refused_with_both_values(run, earlier, contents):
    Path("other.txt").write_text(Path("corpus.txt").read_text().replace("metal", "petal", 1))
    before = contents("out")
    for line, values in [
        (
            f"{TRAIN} --window 3 --epochs 4",
            "--window was 5 and is now 3; --epochs was 2 and is now 4",
        ),
        (f"{TRAIN} --max-final-vocab 9", "was not set and is now 9"),
        (TRAIN.replace("corpus", "other"), "characters, sha256"),
        ("train staged -o out --vector-size 20 --epochs 2", "and is now 32 x"),
    ]:
        status, _, err = run(line)
        assert (status, contents("out")) == (1, before)
        assert values in err


@pytest.mark.slow
def test_the_same_text_and_options_may_be_spelled_otherwise(run, earlier, contents):
    Path("same.gz").write_bytes(gzip.compress(Path("corpus.txt").read_text().encode("utf-16")))
    before, stamp = contents("out"), os.stat("out").st_mtime_ns
    status, out, _ = run(
        f"{TRAIN.replace('corpus.txt', 'same.gz')} --window 5 --encoding latin1 --resume"
    )
    assert status == 0
    if earlier == "finished":
        assert (contents("out"), os.stat("out").st_mtime_ns) == (before, stamp)
    else:
        assert out.startswith("resuming after step 7 of 16\n")


@pytest.mark.slow
def test_averaging_may_be_chosen_until_the_vectors_are_written(run, earlier):
    status, _, err = run(f"{TRAIN} --average-tables --resume")
    if earlier == "finished":
        assert "--average-tables was False and is now True" in err
    else:
        assert status == 0
        assert Word2Vec.load("out").average_tables


def test_a_mistyped_command_leaves_the_earlier_run(run, earlier, contents):
    before = contents("out")
    assert run(f"{TRAIN} --overwrite --field typo")[0] == 1
    assert contents("out") == before


def pipe_in(monkeypatch, data):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(data))))


@pytest.mark.parametrize("earlier", ["interrupted"], indirect=True)
@pytest.mark.slow
def test_damaged_shards_are_staged_again_even_from_a_pipe(run, earlier, monkeypatch):
    Path("out/.unfinished/staged/positive-00000-00000.tfrecord").write_bytes(b"")
    text, again = Path("corpus.txt").read_bytes(), TRAIN.replace("corpus.txt", "-") + " --resume"
    pipe_in(monkeypatch, text + b"more")
    assert "the data was" in run(again)[2]
    pipe_in(monkeypatch, text)
    assert "resuming after step 7" in run(again)[1]
    run(f"{TRAIN} -o plain")
    assert Path("out/vectors.bin").read_bytes() == Path("plain/vectors.bin").read_bytes()


@pytest.mark.parametrize("earlier", ["finished"], indirect=True)
def test_a_pipe_is_not_used_up_by_comparing_it(run, earlier, monkeypatch):
    pipe_in(monkeypatch, b"new words\n" * 5)
    assert run(TRAIN.replace("corpus.txt", "corpus.txt -") + " --resume --overwrite")[0] == 0
    assert run("similar out new")[0] == 0


@pytest.mark.parametrize("earlier", ["finished"], indirect=True)
def test_damaged_vectors_are_not_a_finished_run(run, earlier):
    Path("out/vectors.bin").write_bytes(b"")
    status, _, err = run(f"{TRAIN} --resume")
    assert (status, "vectors.bin" in err) == (1, True)


def test_the_same_command_goes_on(run, earlier):
    status, out, err = run(TRAIN)
    assert status == 0
    assert ("nothing to do" if earlier == "finished" else "resuming after step 7") in out + err


def test_with_overwrite_it_resumes_too_but_repeats_a_finished_run(run, earlier):
    status, out, _ = run(f"{TRAIN} --overwrite")
    assert status == 0
    assert ("resuming after step 7" in out) == (earlier == "interrupted")
    assert "epoch 2/2" in out


@pytest.mark.parametrize("earlier", ["interrupted"], indirect=True)
@pytest.mark.parametrize("is_same", [True, False])
def test_with_overwrite_a_pipe_resumes_only_if_it_is_the_same(run, earlier, monkeypatch, is_same):
    pipe_in(monkeypatch, Path("corpus.txt").read_bytes() if is_same else b"new words\n" * 5)
    status, out, _ = run(TRAIN.replace("corpus.txt", "-") + " --overwrite")
    assert (status, "resuming after step 7" in out) == (0, is_same)
    assert ("new" in Vectors.load("out")) != is_same


@pytest.mark.parametrize("other", ["--epochs 1", "--no-resume", "--tokenizer whitespace"])
@pytest.mark.parametrize("earlier", ["interrupted"], indirect=True)
@pytest.mark.slow
def test_another_run_takes_its_place_only_with_overwrite(run, earlier, other, contents):
    before = contents("out")
    status, _, err = run(f"{TRAIN} {other}")
    assert (status, "--overwrite" in err, contents("out")) == (1, True, before)
    status, out, _ = run(f"{TRAIN} {other} --keep-shards --overwrite")
    assert (status, "resuming" in out) == (0, False)
    assert sorted(os.listdir("out")) == ["model.keras", "staged", "vectors.bin"]
