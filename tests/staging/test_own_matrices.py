import json
import tempfile
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from w2v_input import InputError, Word2Vec, from_shards, write_shards
from w2v_input._staging import shards as tiles


@pytest.mark.slow
@settings(max_examples=15)
@given(st.integers(1, 200), st.integers(1, 20), st.integers(2, 300), st.sampled_from([256, 4096]))
def test_any_shape_comes_back_whole(read_matrix, positive_rows, negative_rows, size, tile_bytes):
    rng = np.random.default_rng(0)
    positive, negative = (
        rng.integers(size, size=(n, size)) for n in (positive_rows, negative_rows)
    )
    with tempfile.TemporaryDirectory() as folder, patch.object(tiles, "TILE_BYTES", tile_bytes):
        write_shards(folder, positive, negative)
        np.testing.assert_array_equal(read_matrix(folder, "positive"), positive)
        np.testing.assert_array_equal(read_matrix(folder, "negative"), negative)
        served = [(y[0], *row) for (_, row), y in from_shards(folder).as_numpy_iterator()]
    expected = [(1, *row) for row in positive] + [(0, *row) for row in negative]
    assert sorted(served) == sorted(expected)


@pytest.mark.parametrize(
    ("size", "dtype"), [(256, "uint8"), (257, "uint16"), (65_536, "uint16"), (65_537, "int32")]
)
def test_ids_take_the_narrowest_type_that_fits(tmp_path, read_matrix, size, dtype):
    row = np.arange(size)[np.newaxis]
    write_shards(tmp_path, row, row)
    assert json.loads((tmp_path / "manifest.json").read_text())["positive"]["dtype"] == dtype
    np.testing.assert_array_equal(read_matrix(tmp_path, "positive"), row)


def test_words_reach_the_model(tmp_path):
    write_shards(tmp_path, [[1, 0]], [[0, 1]], words=["whole milk", "thé"])
    assert Word2Vec.for_shards(tmp_path).vectors.index_to_key == ["whole milk", "thé"]


@pytest.mark.parametrize(
    ("positive", "negative", "words", "cause"),
    [
        ([[0, 2]], [[0, 1]], None, "positive.*0 to 1.*got 2"),
        ([[0, 1]], [[0, 1]], ["a"], "each of the 2 ids"),
        ([[0, 1]], [[0, 1]], ["a", "a"], "'a' 2 times"),
    ],
)
def test_bad_matrices_are_refused(tmp_path, positive, negative, words, cause):
    with pytest.raises(InputError, match=cause):
        write_shards(tmp_path, positive, negative, words=words)
    assert not any(tmp_path.iterdir())
