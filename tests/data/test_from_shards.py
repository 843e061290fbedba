import shutil

import numpy as np
import pytest

from w2v_input import from_shards, stage, write_shards
from w2v_input._staging import shards as tiles


@pytest.mark.parametrize("cache", [False, True])
def test_shared_negatives_are_dealt_afresh_at_each_use(tmp_path, cache):
    # With even counts, the stored rows could not be told apart by their draws.
    stage([list(map(str, [*range(1024), *range(300)]))], tmp_path, min_count=1, rows=4)
    dataset = from_shards(tmp_path, num_ns=2, cache=cache)
    rows = [row for _ in range(2) for (_, row), y in dataset.as_numpy_iterator() if y[0] == 0]
    assert len({tuple(row) for row in rows}) == 32
    assert len({tuple(sorted(row)) for row in rows}) == 8
    runs = np.reshape(rows, (32, 256, 4))
    assert np.all(runs == runs[..., :1])


def test_cached_shards_are_read_once(staged, tmp_path):
    dataset = from_shards(shutil.copytree(staged, tmp_path / "copy"), cache=True)
    shutil.rmtree(tmp_path / "copy")
    assert len(list(dataset)) == 96


def test_a_matrix_of_many_tiles_comes_whole_and_in_a_new_order(tmp_path, monkeypatch):
    monkeypatch.setattr(tiles, "TILE_BYTES", 16)
    rows = np.arange(300).repeat(2).reshape(300, 2)
    dataset = from_shards(write_shards(tmp_path, rows, rows[:1], context_size=300))
    first, second = ([int(row[0]) for (_, row), y in dataset if y[0]] for _ in range(2))
    assert first != second
    assert sorted(first) == sorted(second) == list(range(300))
