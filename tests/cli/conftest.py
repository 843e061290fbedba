import os
import shlex
import shutil

import pytest

from w2v_input._cli.main import main


@pytest.fixture
def run(tmp_path, corpus_file, staged, monkeypatch, capsys):
    """Runs a command line in a folder that holds corpus.txt and staged/."""
    shutil.copy(corpus_file, tmp_path)
    shutil.copytree(staged, tmp_path / "staged")
    monkeypatch.chdir(tmp_path)

    def run(line):
        try:
            status = main(shlex.split(line.replace(os.sep, "/")))
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run
