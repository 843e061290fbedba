import os
import signal
import subprocess
import sys
import traceback

import pytest

from w2v_input import train
from w2v_input._io.files import closing_files_on_error, scratch_folder

KILLED = """
import os, signal, w2v_input
from w2v_input._staging import stage as staging
staging.Job.run = lambda *_: os.kill(os.getpid(), signal.SIGTERM)
w2v_input.train([["a", "b"]] * 9)
"""


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))


def test_a_later_run_clears_the_shards_of_a_killed_one(tmp_path):
    assert abs(subprocess.run([sys.executable, "-c", KILLED]).returncode) == signal.SIGTERM
    assert list(tmp_path.glob("*/staged"))
    train([["a", "b"]] * 9, vector_size=4)
    assert not list(tmp_path.glob("w2v_input*"))


def test_only_abandoned_folders_are_cleared(tmp_path):
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis/.lock").write_text("locked")
    (tmp_path / "w2v_input-scratch-link").symlink_to("thesis")
    (tmp_path / "w2v_input-scratch-new").mkdir()
    (tmp_path / "w2v_input-scratch-new/.lock").touch()  # Its process is about to lock it.
    before = {*tmp_path.rglob("*")}
    with scratch_folder() as running, scratch_folder():
        assert os.path.exists(running)
    assert {*tmp_path.rglob("*")} == before


def test_a_debugger_still_sees_the_users_variables():
    def tokenizer(line):
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError) as caught, closing_files_on_error():
        tokenizer("the line")
    *_, (frame, _) = traceback.walk_tb(caught.tb)
    assert frame.f_locals == {"line": "the line"}
