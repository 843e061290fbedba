"""Nothing is removed or moved while it is open or mapped. Windows refuses that, and NFS keeps the
file under another name, so that its folder cannot be removed."""

import os
import sys
from contextlib import nullcontext, suppress
from pathlib import Path

import keras
import numpy as np
import pytest

from w2v_input import InputError, Vectors, Word2Vec, seal, stage, train, write_table
from w2v_input._cli.main import main
from w2v_input._io.errors import DivergedError
from w2v_input._staging import shards as tiles

QUICK = {"vector_size": 8, "rows": 64}
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")

violations = None


def in_use():
    """A nameless file shows as "folder/#1 (deleted)", as NFS would keep one in that folder."""
    paths = [
        line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().split("\n")[:-1]
    ]
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            paths += [] if descriptor.is_dir() else [os.readlink(descriptor)]
    return paths


def audit(event, args):
    if violations is not None and event in ("os.remove", "os.rmdir", "os.rename"):
        names, folder = args[: 1 + (event == "os.rename")], args[-1]
        for name in map(os.fsdecode, names):
            path = os.path.realpath(name if folder == -1 else f"/proc/self/fd/{folder}/{name}")
            violations.extend(x for x in in_use() if x == path or x.startswith(f"{path}/"))


sys.addaudithook(audit)


@pytest.fixture(autouse=True)
def found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(tiles, "TILE_BYTES", 2000)  # So that shards are open in mid-epoch.
    monkeypatch.setitem(globals(), "violations", found := [])
    yield found
    assert not found


def test_the_rule_is_watched(found):
    np.save("a.npy", np.zeros(9))
    mapped = np.load("a.npy", mmap_mode="r")
    os.replace("a.npy", "b.npy")
    assert {Path(each).name for each in found} == {"a.npy"} and len(mapped)
    found.clear()


@pytest.mark.parametrize("is_file", [True, False])
def test_staging(corpus_file, sentences, is_file):
    corpus = corpus_file if is_file else sentences
    for _ in range(2):
        stage(corpus, "staged", rows=8, overwrite=True)
    seal([stage(corpus, f"part{i}", rows=8, part=(i, 2)) for i in range(2)], "sealed")
    assert {*os.listdir("staged")} == {*os.listdir("sealed")}


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
@pytest.mark.parametrize("is_file", [True, False])
def test_a_staging_that_stops(corpus_file, sentences, monkeypatch, error, is_file):
    def fail(*_):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(tiles.Tiling, "write_band", fail)
        for call, output in ((stage, "staged"), (train, "out"), (train, None)):
            with pytest.raises(error):
                call(corpus_file if is_file else sentences, output)
    stage(corpus_file, "staged", rows=8)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"tables_on_disk": True},
        {"output": "out", "keep_shards": True, "checkpoint_every": 0},
        {"output": "out", "tables_on_disk": True, "subwords": True},
    ],
    ids=str,
)
def test_training(corpus_file, options):
    model = train(corpus_file, **QUICK | options)
    assert len(model.vectors) == 60
    assert os.listdir() == ["out"] * ("output" in options)


@pytest.mark.parametrize("output", [None, "out"])
@pytest.mark.parametrize("error", [KeyboardInterrupt, DivergedError, None])
@pytest.mark.slow
def test_training_that_stops(corpus_file, output, error):
    def stop(batch, logs):
        stopper.model.stop_training = batch == 2
        if batch == 2 and error:
            raise error

    stopper = keras.callbacks.LambdaCallback(on_train_batch_end=stop)
    with pytest.raises(error) if error else nullcontext():
        train(corpus_file, output, callbacks=[stopper], **QUICK)
    assert os.listdir() == ["out"] * bool(output and error is not DivergedError)


@pytest.mark.slow
def test_replacing_what_a_run_has_read(corpus_file):
    train(corpus_file, "out", subwords=True, **QUICK)
    for start in ("out", "out/vectors.bin"):
        train(corpus_file, "out", start_from=start, overwrite=True, resume=True, rows=8)
    model = Word2Vec.load("out", table_dir="tables")
    model.save("out/model.keras")
    assert main(["export", "out/vectors.bin", "-o", "out/vectors.bin", "--overwrite"]) == 0
    assert len(Vectors.load("out")) == 60


def test_input_that_is_refused():
    with pytest.raises(InputError, match="no pairs"):
        stage([["a"], ["b"]] * 9, "staged")
    with pytest.raises(InputError, match="have one id"):
        write_table([(1, [0.5]), (1, [1.5])], "table")
    assert os.listdir("table") == []


def test_an_event_log():
    Path("log.csv").write_text("u,i,t\n" + "".join(f"{n % 5},{n % 7},{n}\n" for n in range(99)))
    train("log.csv", "out", format="events", user="u", item="i", time="t", **QUICK)
    assert sorted(os.listdir("out")) == ["model.keras", "vectors.bin"]
