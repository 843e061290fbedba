"""Real signals, and real processes that are really killed."""

import glob
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from w2v_input import InputError, from_shards, stage
from w2v_input._cli import training
from w2v_input._cli.main import main

TRAIN = ["-o", "out", "--vector-size", "20", "--rows", "200", "--resume", "--epochs", "3"]


@pytest.fixture(autouse=True)
def in_a_new_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def start(*arguments, **streams):
    command = [sys.executable, "-m", "w2v_input", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **streams)


def wait_for(process, pattern):
    # Path.glob raises if the process removes a killed run's folder while it is being listed.
    while not glob.glob(pattern):
        assert process.poll() is None
        time.sleep(0.002)


@pytest.mark.slow
def test_killed_at_each_stage_the_vectors_are_those_of_a_plain_run(corpus_file, capsys, contents):
    assert main(["train", str(corpus_file), *TRAIN, "-o", "plain"]) == 0
    again = [*TRAIN, "--checkpoint-every", "0"]

    with start("train", "-", *again, stdin=subprocess.PIPE) as staging:
        wait_for(staging, "out/.unfinished/staged/.partial-*")
        staging.kill()

    with (
        corpus_file.open() as text,
        start("train", "-", *again, "--threads", 1, stdin=text) as first_epoch,
    ):
        wait_for(first_epoch, "out/.unfinished/checkpoint.npz")
        first_epoch.kill()

    with start("train", corpus_file, *again, "--threads", 3) as last_epoch:
        assert re.fullmatch(r"resuming after step \d+ of 300\n", last_epoch.stdout.readline())
        next(line for line in last_epoch.stdout if line.startswith("epoch 2"))
        time.sleep(0.1)
        last_epoch.kill()

    with start("train", corpus_file, *again) as saving:
        wait_for(saving, "out/.partial-*/.saving-*")
        saving.kill()

    killed = 1 if os.name == "nt" else -signal.SIGKILL
    assert {each.returncode for each in (staging, first_epoch, last_epoch, saving)} == {killed}
    assert main(["train", str(corpus_file), *TRAIN]) == 0
    assert sorted(os.listdir("out")) == ["model.keras", "vectors.bin"]
    assert Path("out/vectors.bin").read_bytes() == Path("plain/vectors.bin").read_bytes()


@pytest.mark.slow
def test_a_second_run_is_refused_until_the_first_is_killed(sentences, staged, contents, capsys):
    with start("stage", "-", "-o", "out", stdin=subprocess.PIPE) as first:
        wait_for(first, "out/.partial-*")
        with pytest.raises(InputError, match="another run is writing into 'out'"):
            stage(sentences, "out", overwrite=True)
        first.kill()
    with pytest.raises(InputError, match="half written"):
        from_shards("out")
    assert main(["train", "out", "-o", "other"]) == 1
    assert "half written" in capsys.readouterr().err
    assert contents(stage(sentences, "out", rows=32)) == contents(staged)


def terminate():
    signal.raise_signal(signal.SIGTERM)


def terminate_an_import():
    try:
        terminate()
    except SystemExit:
        raise ImportError("initialization failed") from None


def terminate_a_finalizer():
    type("Doomed", (), {"__del__": lambda _: terminate()})()
    for _ in range(6000):  # Until the signal comes again.
        time.sleep(0.01)


@pytest.mark.parametrize("work", [terminate, terminate_an_import, terminate_a_finalizer])
def test_wherever_a_signal_strikes_one_line_says_how_to_go_on(run, monkeypatch, work):
    monkeypatch.setattr(training, "stage", lambda *_, **__: work())
    before = signal.getsignal(signal.SIGTERM)
    line = "w2v-input: interrupted; to go on, give the same command again\n"
    assert run("stage corpus.txt -o out") == (143, "", line)
    assert signal.getsignal(signal.SIGTERM) == before
