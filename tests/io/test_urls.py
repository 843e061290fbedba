"""A URL works or is refused, and never becomes a local folder."""

import os
from pathlib import Path

import pytest
import tensorflow as tf

from w2v_input import (
    Checkpoint,
    InputError,
    StepProfiler,
    Vectors,
    Word2Vec,
    from_shards,
    seal,
    stage,
    train,
    write_shards,
)
from w2v_input._cli.main import main
from w2v_input._io.files import replacing

VECTORS, CORPUS = Vectors("ab", [[1], [2]]), [["a", "b"]] * 5
UNUSABLE = [Path("ram://b/x"), Path("ram://"), "unknown://b/x", "my-fs://b/x", "out/ram://b/x"]


def trace(folder):
    profiler = StepProfiler(folder, steps=1, skip=0)
    profiler.on_train_batch_begin(0)
    profiler.on_train_batch_end(0)


LOCAL_ONLY = {
    "binary": VECTORS.save,
    "text": lambda path: VECTORS.save(path, format="text"),
    "projector": lambda path: VECTORS.save(path, format="projector"),
    "load": Vectors.load,
    "Checkpoint": Checkpoint,
    "train": lambda path: train(CORPUS, path),
    "start_from": lambda path: train(CORPUS, start_from=path),
    "table_dir": lambda path: Word2Vec(2, table_dir=path),
    "replacing": lambda path: replacing(path).__enter__(),
}
ANYWHERE = {
    "stage": lambda path: stage(CORPUS, path),
    "write_shards": lambda path: write_shards(path, [[0, 1]], [[1, 0]]),
    "seal": lambda path: seal(stage(CORPUS, "ram://urls/part", part=(0, 1), overwrite=True), path),
    "from_shards": from_shards,
    "StepProfiler": trace,
}


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", LOCAL_ONLY | ANYWHERE)
def test_a_url_that_cannot_be_used_is_refused(name):
    for url in UNUSABLE + ["ram://b/x"] * (name in LOCAL_ONLY):
        with pytest.raises(InputError, match=r"URL|local folder|TensorFlow cannot open"):
            (LOCAL_ONLY | ANYWHERE)[name](url)
    assert os.listdir() == []


@pytest.mark.parametrize("name", LOCAL_ONLY | ANYWHERE)
def test_a_name_with_a_null_character_is_refused(name):
    with pytest.raises(InputError, match="must be a path"):
        (LOCAL_ONLY | ANYWHERE)[name]("a\0b")


def test_the_profile_command_refuses_a_url(capsys):
    for url in ("ram://b/x", "ram:/b/x"):
        assert main(["profile", "-o", url]) == 1
        assert "local folder" in capsys.readouterr().err
    assert os.listdir() == []


def test_a_trace_goes_to_a_remote_folder():
    trace("ram://urls/trace")
    files = [name for *_, names in tf.io.gfile.walk("ram://urls/trace") for name in names]
    assert sum(name.endswith(".xplane.pb") for name in files) == 1
    assert os.listdir() == []


@pytest.mark.parametrize("name", ["12:30", "run:1", "c:", "a/b:"])
def test_a_colon_alone_makes_no_url(name):
    VECTORS.save(name, format="projector")
    assert Path(name, "vectors.tsv").exists()
