"""What only a process of its own can show."""

import os
import struct
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from w2v_input import Vectors

COMMAND = [sys.executable, "-m", "w2v_input"]


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch, tmp_path):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "line",
    ["train --help", "similar . a", "evaluate . pairs", "export . -o x", "plot . a -o x.png"],
)
@pytest.mark.slow
def test_light_commands_do_not_import_tensorflow(line, monkeypatch):
    Vectors(["a", "b"], [[1], [-2]]).save("vectors.bin")
    Path("pairs").write_text("a a 2\na b 1\n")
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    imports = subprocess.run([*COMMAND, *line.split()], capture_output=True, check=True).stderr
    modules = {line.split()[-1] for line in imports.splitlines()}
    assert b"argparse" in modules
    assert not modules & {b"tensorflow", b"keras", b"numba"}


@pytest.mark.slow
def test_optional_packages_are_skipped_but_stay_importable(corpus_file):
    """Importing them would add seconds to every `train`."""
    code = """
import sys
from w2v_input._cli.main import main
assert main(["train", sys.argv[1], "-o", "out", "--rows", "8"]) == 0
print({"IPython", "jax", "keras", "matplotlib", "pandas", "scipy", "sklearn"} & {*sys.modules})
import matplotlib, pandas, scipy.sparse
"""
    printed = subprocess.check_output([sys.executable, "-c", code, corpus_file], text=True)
    assert printed.splitlines()[-1] == "{'keras'}"


def test_pandas_is_not_hidden_from_the_readers():
    """PyArrow needs it for times in nanoseconds."""
    times = pa.array([10**18 + 1, 10**18 + 2], pa.timestamp("ns"))
    pq.write_table(pa.table({"u": [1, 1], "i": ["a", "b"], "t": times}), "log.parquet")
    line = "stage log.parquet -o out --format events --user u --item i --time t"
    assert "2 events" in subprocess.check_output([*COMMAND, *line.split()], text=True)


@pytest.mark.slow
@pytest.mark.posix("SIGTERM to catch")
def test_tensorflow_stays_quiet_up_to_an_interruption(corpus_file):
    arguments = ["train", corpus_file, "-o", "out", "--epochs", "9999"]
    with subprocess.Popen(
        [*COMMAND, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        next(line for line in process.stdout if line.startswith("epoch"))
        process.terminate()
        _, err = process.communicate()
    assert process.returncode == 143
    assert err == "w2v-input: interrupted; to go on, give the same command again\n"
    assert Path("out/.unfinished/checkpoint.npz").exists()
    assert os.listdir("out") == [".unfinished"]


@pytest.mark.slow
def test_training_outlives_whoever_reads_its_output(corpus_file):
    arguments = ["train", corpus_file, "-o", "out", "--rows", "8", "--add-phrases", "phrases.txt"]
    Path("phrases.txt").write_text("single")  # For a warning.
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([*COMMAND, *arguments], **streams) as process:
        process.stdout.close()
    assert (process.returncode, len(Vectors.load("out/vectors.bin"))) == (0, 60)


def test_a_reader_that_has_seen_enough_causes_no_message():
    Vectors(range(20_000), np.ones((20_000, 1))).save("vectors.bin")
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "similar", ".", "1", "--topn", "19999"], **streams) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.slow
def test_a_terminal_gets_progress_bars(corpus_file):
    fcntl, termios = map(pytest.importorskip, ["fcntl", "termios"])
    reader, terminal = os.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    shown = b""
    with subprocess.Popen(
        [*COMMAND, "train", corpus_file, "-o", "out"], stderr=terminal
    ) as process:
        os.close(terminal)
        with suppress(OSError):  # How Linux ends a terminal's output.
            while chunk := os.read(reader, 4096):
                shown += chunk
    os.close(reader)
    assert process.returncode == 0
    for label in (b"reading", b"positives", b"negatives", b"epoch 1/1"):
        assert label + b":   0%|" in shown
