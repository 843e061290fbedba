"""An interrupted staging goes on, and a bounded one stays within its memory."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from w2v_input import InputError, stage
from w2v_input._cli.main import main
from w2v_input._staging import sampling
from w2v_input._staging import shards as tiles
from w2v_input._staging import stage as staging

OPTIONS = {"rows": 8, "threads": 1}


@pytest.fixture
def work(monkeypatch, tmp_path):
    """Logs each reading and each band. After `work.limit` entries, Ctrl-C strikes."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tiles, "TILE_BYTES", 2000)

    class Log(list):
        limit = None

    def logged(name, function):
        def run(*args):
            if len(log) == log.limit:
                raise KeyboardInterrupt
            log.append(name)
            return function(*args)

        return run

    log = Log()
    monkeypatch.setattr(staging, "encode", logged("read", staging.encode))
    monkeypatch.setattr(tiles.Tiling, "write_band", logged("band", tiles.Tiling.write_band))
    return log


def interrupt(work, after, corpus, **options):
    work.clear()
    work.limit = after
    with pytest.raises(KeyboardInterrupt):
        stage(corpus, "staged", **OPTIONS | options)
    work.clear()
    work.limit = None


@pytest.mark.parametrize("is_file", [True, False])
def test_no_finished_work_is_done_again(work, sentences, corpus_file, contents, is_file):
    corpus = corpus_file if is_file else sentences
    expected, steps = contents(stage(corpus, "plain", **OPTIONS)), len(work)
    for done in range(1, steps, 3):
        interrupt(work, done, corpus, overwrite=True)
        assert contents(stage(corpus, "staged", overwrite=True, **OPTIONS)) == expected
        assert work == ["read"] * (not is_file) + ["band"] * (steps - done)


@pytest.mark.parametrize("change", [{"seed": 2}, {"min_count": 150}, {"window": 2}, "text"])
def test_the_work_of_another_job_is_not_used(work, corpus_file, contents, change):
    Path("text").write_text(text := corpus_file.read_text())
    interrupt(work, 5, "text")
    if change == "text":
        Path("text").write_text("".join(text.splitlines(keepends=True)[::-1]))
    options = OPTIONS | ({} if change == "text" else change)
    assert contents(stage("text", "staged", **options)) == contents(stage("text", "b", **options))


@pytest.mark.parametrize("name", [".ids", "corpus.json", "negative-0.json", "negative-*1.tfrecord"])
def test_damaged_work_is_done_again(work, corpus_file, contents, name):
    interrupt(work, 5, corpus_file)
    [path] = Path("staged").rglob(name)
    path.write_bytes(bytes(path.stat().st_size))
    again = contents(stage(corpus_file, "staged", **OPTIONS))
    assert again == contents(stage(corpus_file, "plain", **OPTIONS))


def test_train_goes_on_with_its_staging(work, corpus_file):
    line = ["train", str(corpus_file), "--rows", "8", "--threads", "1", "--epochs", "1", "-o"]
    assert main([*line, "plain"]) == 0
    steps = len(work)
    work.limit = steps + 4
    assert main([*line, "out"]) == 130
    work.limit = None
    assert main([*line, "out"]) == 0
    assert len(work) == 2 * steps
    assert Path("out/vectors.bin").read_bytes() == Path("plain/vectors.bin").read_bytes()
    assert sorted(os.listdir("out")) == ["model.keras", "vectors.bin"]


@pytest.mark.parametrize("has_links", [True, False])
def test_a_stop_after_the_last_band_loses_none(work, sentences, monkeypatch, contents, has_links):
    def fail(error, *_):
        raise error

    expected = contents(stage(sentences, "plain", **OPTIONS))
    if not has_links:
        monkeypatch.setattr(os, "link", partial(fail, PermissionError))
    with monkeypatch.context() as patch:
        patch.setattr(staging, "write_manifest", partial(fail, KeyboardInterrupt))
        interrupt(work, None, sentences)
    assert contents(stage(sentences, "staged", **OPTIONS)) == expected
    assert ("band" in work) == (not has_links)


def test_bands_are_kept_when_a_default_is_spelled_out(work):
    edges = [(node, (node + 1) % 9) for node in range(9)]
    stage(edges, "plain", format="edges", **OPTIONS)
    steps = len(work)
    interrupt(work, 2, edges, format="edges")
    stage(edges, "staged", format="edges", walks=40, **OPTIONS)
    assert len(work) == steps - 1


def test_little_memory_gives_the_same_bytes(sentences, staged, tmp_path, monkeypatch, contents):
    budgets, choose = [], sampling.PositiveSampler.budget
    monkeypatch.setattr(sampling, "_MAX_STRETCH", 1000)
    monkeypatch.setattr(
        sampling.PositiveSampler,
        "budget",
        lambda *args: budgets.append(choose(*args)) or budgets[0],
    )
    assert contents(stage(sentences, tmp_path, rows=32)) == contents(staged)
    assert budgets[0].stretch == 1000


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_corpus_larger_than_the_memory_is_never_held(tmp_path):
    """Its ids and their positions take 320 MB, and 150 MB are left."""
    script = """
import sys, numpy as np, psutil, w2v_input
from w2v_input._staging import stage as staging
from w2v_input._corpus.vocabulary import Vocabulary

def encode(_, file, *limits):
    for _ in range(400):
        file.write(np.arange(100_000, dtype=np.int32) % 1001 - 1)
    file.write(np.int32(-1))
    counts = 400 * np.bincount(np.arange(100_000) % 1001)[1:]
    return Vocabulary(list(map(str, range(1000))), counts)

w2v_input.stage([["a", "b"]], sys.argv[1] + "/warm", min_count=1)
staging.encode = encode
limit = psutil.Process().memory_info().rss + 150_000_000
w2v_input.stage([], sys.argv[1] + "/large", rows=1, memory=limit)
print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024 - limit)
"""
    assert int(subprocess.check_output([sys.executable, "-c", script, tmp_path])) < 0


@pytest.mark.parametrize(
    ("memory", "cause"),
    [
        ("2", "a size such as 2G"),
        ("lots", "a size such as 2G"),
        (2.5, "whole number"),
        ("1.5M", r"and there is 1\.5 MB; raise --memory"),
        ("10 MiB", r"there is 10\.5 MB"),
    ],
)
def test_a_wrong_memory_is_refused_and_forgotten(sentences, tmp_path, memory, cause):
    with pytest.raises(InputError, match=cause):
        stage(sentences, tmp_path, memory=memory)
    assert stage(sentences, tmp_path, rows=1)
