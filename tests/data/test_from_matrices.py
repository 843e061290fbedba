import gc
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from w2v_input import InputError, from_matrices
from w2v_input._data import dataset as mixing
from w2v_input._data import from_matrices as memory_rows

CELLS = np.random.default_rng(0).integers(5, size=(9, 11))


def positives(dataset):
    return sorted(list(row) for (_, row), y in dataset.as_numpy_iterator() if y[0])


@pytest.mark.parametrize("convert", [tf.constant, tf.Variable, np.float32, np.uint64, list])
def test_whatever_holds_whole_numbers_will_do(convert):
    assert positives(from_matrices(convert(CELLS), CELLS[:1])) == sorted(CELLS.tolist())


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["<i2", ">i4", "<u4", "<f8"])
@pytest.mark.parametrize(
    "view", [lambda m: m, lambda m: m.T, lambda m: m[1:], lambda m: m[::-2, 8:1:-1]]
)
def test_any_view_of_a_mapped_file(tmp_path, dtype, view):
    np.save(tmp_path / "cells.npy", CELLS.astype(dtype))
    dataset = from_matrices(view(np.load(tmp_path / "cells.npy", mmap_mode="r")), view(CELLS))
    gc.collect()  # The dataset alone must keep the file mapped.
    assert positives(dataset) == sorted(view(CELLS).tolist())


def test_changes_to_a_copy_on_write_mapping_are_served_and_kept(tmp_path):
    np.save(tmp_path / "cells.npy", CELLS)
    mapped = np.load(tmp_path / "cells.npy", mmap_mode="c")
    mapped[:] = 7
    assert positives(from_matrices(mapped, CELLS)) == mapped.tolist() == [[7] * 11] * 9


PAST_2_GB = """
import resource, sys
import numpy as np
from w2v_input import from_matrices

def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

before = peak()
matrix = np.load(sys.argv[1], mmap_mode="r")
dataset = from_matrices(matrix, matrix[:1], rows_per_step=64, context_size=2**20)
next(iter(dataset))
print(peak() - before)
loaded = from_matrices(np.array(matrix), matrix[:1], rows_per_step=64, context_size=2**20)
for each in (dataset, loaded):
    print(sum(int(contexts[:, -1].numpy().sum()) for (_, contexts), _ in each))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs sparse files and ru_maxrss in KiB")
def test_a_matrix_past_2_gb_is_served_and_a_mapped_one_is_not_loaded(tmp_path):
    matrix = np.lib.format.open_memmap(tmp_path / "large.npy", "w+", np.int32, (33_000, 16_384))
    matrix[-1, -1] = 999_999
    assert matrix.nbytes > 2**31
    output = subprocess.check_output([sys.executable, "-c", PAST_2_GB, tmp_path / "large.npy"])
    growth, *sums = map(int, output.split())
    assert growth < matrix.nbytes / 2
    assert sums == [999_999] * 2


def ids(rows, columns, count):
    return np.resize(np.arange(count), (rows, columns))


@pytest.mark.parametrize(
    ("positive", "negative", "cause"),
    [
        ([0, 1], [[0, 1]], r"positive.*shape \(2,\)"),
        ([[0, 1], [0]], [[0, 1]], "positive must be a matrix"),
        ([[0, 1]], np.empty((0, 2), int), r"negative is empty.*\(0, 2\)"),
        ([[0, 1]], [[0, 1, 2]], r"\(1, 2\) and \(1, 3\)"),
        ([[0, 2]], [[0, 1]], "positive.*0 to 1.*got 2.*context_size"),
        ([[0, 1]], [[-1, 1]], "negative.*got -1"),
        ([[0, 1]], [[0, 2**32]], "negative.*got 4294967296"),
        ([[0.5, 1]], [[0, 1]], "positive.*integer ids, got 0.5"),
        ([[0, 1]], [[0, np.nan]], "negative.*integer ids, got nan"),
        (np.float16([[0, 4000]]), [[0, 1]], "positive.*float16 may have rounded"),
        ([["a", "b"]], [[0, 1]], "positive.*integer ids, got <U1"),
        (ids(50, 200, 50), ids(50, 80, 50), "look transposed"),
        (ids(50, 200, 50), ids(50, 200, 50), "look transposed.*context_size=200"),
        (ids(50, 20, 50), ids(50, 20, 50), "got 49; if they are transposed"),
        ("missing.npy", [[0, 1]], "positive.*'missing.npy': No such file"),
        ("ram://matrices/a.npy", [[0, 1]], "positive.*must be a local file"),
        ([[0, 1]], __file__, "negative must be a whole .npy file"),
    ],
)
def test_bad_matrices_are_refused_at_once(positive, negative, cause):
    with pytest.raises(InputError, match=cause):
        from_matrices(positive, negative)


def test_a_damaged_header_is_refused(tmp_path):
    np.save(path := tmp_path / "cells.npy", CELLS)
    path.write_bytes(path.read_bytes().replace(b"}", b"(", 1))
    with pytest.raises(InputError, match=r"whole \.npy file"):
        from_matrices(path, CELLS)


def test_a_default_integer_of_32_bits_changes_nothing(tmp_path, monkeypatch):
    """NumPy 1 has one on Windows."""

    class Narrow:
        def __getattr__(self, name):
            return getattr(np, name)

        def arange(self, *args, dtype=np.int32):
            return np.arange(*args, dtype=dtype)

    for module in (memory_rows, mixing):
        monkeypatch.setattr(module, "np", Narrow())
    np.save(tmp_path / "cells.npy", CELLS)
    transposed = np.load(tmp_path / "cells.npy", mmap_mode="r").T
    assert positives(from_matrices(transposed, transposed)) == sorted(CELLS.T.tolist())
    rows = np.zeros((60_000, 1), int)
    _, labels = next(from_matrices(rows, rows, rows_per_step=120_000).as_numpy_iterator())
    np.testing.assert_array_equal(labels[:, 0], [1, 0] * 60_000)


def test_context_size_sets_the_range_of_ids():
    assert positives(from_matrices([[70_000, 0]], [[0, 1]], context_size=70_001)) == [[70_000, 0]]
    assert len(from_matrices(ids(50, 200, 50), ids(50, 200, 50), context_size=200)) == 100
    with pytest.raises(InputError, match=r"negative.*0 to 1, got 2"):
        from_matrices([[0, 1, 1]], [[0, 1, 2]], context_size=2)


def test_serving_blocks_logs_nothing(capfd):
    dataset = from_matrices(ids(600, 4096, 4096), ids(150, 4096, 4096), num_ns=7, rows_per_step=64)
    capfd.readouterr()
    blocks = iter(dataset)  # Not to its end, which TensorFlow 2.20 logs now and then.
    assert len([next(blocks) for _ in range(len(dataset))]) == 26
    assert capfd.readouterr().err == ""
