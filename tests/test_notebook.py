import gzip
import os
import re
import shutil
import sys
import sysconfig
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import w2v_input

NOTEBOOK = Path(__file__).parents[1] / "colab/w2v_input.ipynb"

SMALL = """
conf = {{"vocab_size": 60, "num_pos_columns": 128, "num_neg_columns": 128, "num_ns": 7}}
VECTOR_SIZE = 20
import gensim.downloader
gensim.downloader.load = lambda name, return_path: {text8!r}
"""
STOP_TENSORBOARD = """
import os, signal, tensorboard.manager
[server] = [each for each in tensorboard.manager.get_all() if each.logdir == logs]
os.kill(server.pid, signal.SIGTERM)
"""


def source_with(text):
    [source] = [c.source for c in nbformat.read(NOTEBOOK, as_version=4).cells if text in c.source]
    return source


@pytest.mark.slow
def test_it_runs_from_top_to_bottom(corpus_file, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    # %tensorboard looks there for its program, also if the environment is not activated.
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    text8 = tmp_path / "text8.gz"  # One line, as in the download.
    text8.write_bytes(gzip.compress(corpus_file.read_bytes().replace(b"\n", b" ")))
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    for cell in notebook.cells:
        tags = cell.metadata.get("tags", [])
        cell.source += SMALL.format(text8=str(text8)) * ("parameters" in tags)
        cell.source += STOP_TENSORBOARD * ("tensorboard" in tags)
    NotebookClient(notebook, timeout=300).execute(cwd=str(tmp_path))

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    printed = "".join(output.get("text", "") for output in outputs)
    assert (printed.count(", similarity "), printed.count(", coverage ")) == (3, 3)
    assert "image/png" in outputs[-1].data
    assert len(list(tmp_path.glob("*/logs/*/plugins/profile/*/*.xplane.pb"))) == 3


def test_a_bare_folder_is_installed_as_a_path_and_pip_is_heard(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "xprof", None)
    Path("pip.py").write_text("import sys; sys.exit(sys.argv[-1])")  # `python -m pip` finds it.
    install = source_with('"pip"')
    with pytest.raises(FileNotFoundError, match="set SOURCE"):
        exec(install, {"SOURCE": "checkout"})
    Path("checkout/w2v_input").mkdir(parents=True)
    Path("checkout/w2v_input/__init__.py").touch()
    with pytest.raises(RuntimeError, match="pip failed"):
        exec(install, {"SOURCE": "checkout"})
    assert capsys.readouterr().out.rstrip().endswith(f" @ {Path('checkout').resolve().as_uri()}")


@pytest.mark.slow
def test_a_run_on_drive_keeps_no_shards_there_and_resumes_without_them(
    corpus_file, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    [recipe] = re.findall(r"```python\n(.*?)```", source_with("MyDrive"), re.S)
    names = {"w2v_input": w2v_input, "corpus": corpus_file}
    with monkeypatch.context() as patch, pytest.raises(TypeError, match="not callable"):
        patch.setattr(w2v_input.Word2Vec, "save", None)  # Stops it after its last checkpoint.
        exec(recipe, names)
    assert {file.name for file in Path("drive").rglob("*.*") if file.is_file()} == {
        "run.json",
        "checkpoint.npz",
    }
    shutil.rmtree("staged")
    monkeypatch.setattr(w2v_input.Word2Vec, "train_step", None)  # The checkpoint must be used.
    exec(recipe, names)
    assert "fruit0" in w2v_input.Vectors.load("drive/MyDrive/run")


CELL = """
import pandas, w2v_input
frame = pandas.DataFrame({{"text": [None, *open({corpus!r})]}})
model = w2v_input.train(frame, {output!r}, field="text", vector_size=20, rows=16)
print(model.vectors.most_similar("fruit0")[0], model.history.history)
"""


@pytest.mark.slow
def test_a_cell_that_trains_shows_progress_and_can_be_run_twice(corpus_file, tmp_path):
    sources = [CELL.format(corpus=str(corpus_file), output=o) for o in (None, None, "out", "out")]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()

    def shown(stream):
        return ["".join(o.text for o in c.outputs if o.name == stream) for c in notebook.cells]

    [result] = set(shown("stdout"))
    assert result.startswith("('fruit")
    assert ["epoch 1/1: 100%" in each for each in shown("stderr")] == [True, True, True, False]
    assert "the run in out is finished" in shown("stderr")[-1]
