"""A state from version 1 leads to the batches that it led to when it was saved."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from w2v_input import ChunkedFiles, SampledLookups, SequenceStore

VERSION_1 = Path(__file__).parents[1] / "formats/version-1"


def open_source(name, folder):
    np.save(folder / "rows.npy", np.arange(300, dtype="<i4")[:, None])
    (folder / "lists.txt").write_bytes(b"".join(b"%d | 1, 2, 3, 4, 5\n" % i for i in range(200)))
    if name == "lookups":
        return SampledLookups(folder / "lists.txt", folder / "rows.npy", k=2, batch_size=30)
    if name == "store":
        store = SequenceStore(shutil.copy(VERSION_1 / "store.db", folder))
        return store.select(3).batches(1, "windows", window=1)
    file = folder / ("rows.npy" if name == "npy" else "lists.txt")
    return ChunkedFiles(file, name, batch_size=30, buffer_bytes=2000)


def first_of_each(batches):
    return [str((each[0] if type(each) is tuple else each)[0:2].tolist()) for each in batches]


@pytest.mark.parametrize("name", ["lookups", "npy", "text", "store"])
def test_version_1_resumes_to_the_same_batches(name, tmp_path):
    saved = json.loads((VERSION_1 / "states.json").read_text())[name]
    batches = open_source(name, tmp_path)
    batches.load_state_dict(saved["state"])
    assert first_of_each(batches) == saved["rest"]


def test_text_that_is_read_whole_resumes_from_version_1(tmp_path):
    (path := tmp_path / "lines.txt").write_bytes("a\nb\nc\nd\n".encode("utf-16"))
    batches = ChunkedFiles(path, "text", batch_size=2)
    snapshot = {"data": "4 samples in 1 files, sha256 d8462d884d1b1777"}
    batches.load_state_dict(batches.state_dict() | {"step": 1, "snapshot": snapshot})
    assert [each.tolist() for each in batches] == [["a", "d"]]
