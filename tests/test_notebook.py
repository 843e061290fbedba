import os
import sysconfig
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOK = Path(__file__).parents[1] / "colab/w2v_input.ipynb"

SMALL = """
conf = {{"vocab_size": 64, "num_pos_columns": 256, "num_neg_columns": 64, "num_ns": 7}}
VECTOR_SIZE, STEPS, CORPUS = 20, 5, {corpus!r}
"""
STOP_TENSORBOARD = """
import signal, tensorboard.manager
[server] = [each for each in tensorboard.manager.get_all() if each.logdir == logs]
os.kill(server.pid, signal.SIGTERM)
"""


@pytest.mark.slow
def test_it_runs_from_top_to_bottom(corpus_file, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    # %tensorboard looks there for its program, also if the environment is not activated.
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    for cell in notebook.cells:
        tags = cell.metadata.get("tags", [])
        cell.source += SMALL.format(corpus=str(corpus_file)) * ("parameters" in tags)
        cell.source += STOP_TENSORBOARD * ("tensorboard" in tags)
    NotebookClient(notebook, timeout=300).execute(cwd=str(tmp_path))

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    printed = "".join(output.get("text", "") for output in outputs)
    assert (printed.count("rows a second"), printed.count(", coverage ")) == (7, 3)
    assert "image/png" in outputs[-1].data
    assert len(list(tmp_path.glob("*/logs/*/plugins/profile/*/*.xplane.pb"))) == 3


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
