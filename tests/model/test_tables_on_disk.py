import copy
import gc
import os
import shutil
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

from w2v_input import Checkpoint, InputError, Vectors, Word2Vec, from_matrices, from_shards
from w2v_input._cli.main import main
from w2v_input._io import arrays
from w2v_input._kernel import paging
from w2v_input._kernel import pairs as kernel_step


def assert_same_weights(first, second):
    for ours, theirs in zip(first.get_weights(), second.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def trained(staged, callbacks=(), **options):
    model = Word2Vec.for_shards(staged, 20, **options)
    model.compile()
    model.fit(from_shards(staged, rows_per_step=6), epochs=2, verbose=0, callbacks=[*callbacks])
    return model


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(arrays, "_SLICE_CELLS", 150)
    monkeypatch.setattr(kernel_step, "_TASK_PAIRS", 200)


@pytest.fixture
def on_disk(staged, tmp_path):
    return trained(staged, table_dir=tmp_path / "tables")


def test_the_result_is_that_in_memory(staged, tmp_path):
    expected = trained(staged)
    model = trained(staged, table_dir=tmp_path)
    assert_same_weights(model, expected)
    assert model.history.history == expected.history.history
    np.testing.assert_array_equal(model.vectors.vectors, expected.vectors.vectors)
    if os.name == "nt":  # There a file has a name for as long as it is mapped.
        del model
        gc.collect()
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("buffer_bytes", [1, 64_000, 10**9])
@pytest.mark.slow
def test_so_it_is_for_any_pairs(tmp_path, monkeypatch, buffer_bytes):
    positive, negative = np.random.default_rng(0).integers(0, 900, (2, 8, 400))

    def fitted(**options):
        model = Word2Vec(400, 17, context_size=900, **options)
        model.compile()
        model.fit(from_matrices(positive, negative, rows_per_step=5, context_size=900), verbose=0)
        return model

    expected = fitted()
    monkeypatch.setattr(paging, "buffer_bytes", lambda *_: buffer_bytes)
    assert_same_weights(fitted(table_dir=tmp_path), expected)


@pytest.mark.slow
def test_it_scores_as_in_memory(staged, on_disk, dataset):
    expected, pairs = trained(staged), (np.arange(9), np.arange(9)[::-1])
    np.testing.assert_array_equal(*(m.predict(pairs, verbose=0) for m in (on_disk, expected)))
    losses = [m.evaluate(from_shards(staged), verbose=0) for m in (on_disk, expected)]
    assert losses[0] == losses[1]


def test_what_it_hands_out_are_copies(on_disk, dataset):
    weights, vectors = on_disk.get_weights(), on_disk.vectors
    before = copy.deepcopy([*weights, vectors.vectors])
    on_disk.fit(dataset, verbose=0)
    assert all(map(np.array_equal, before, [*weights, vectors.vectors]))
    assert not np.array_equal(on_disk.get_weights()[0], weights[0])


def test_its_files_are_those_of_any_model(on_disk, staged, tmp_path):
    on_disk.save(first := tmp_path / "first.keras")
    in_memory = keras.models.load_model(first)
    in_memory.save(second := tmp_path / "second.keras")
    again = Word2Vec.load(second, table_dir=tmp_path / "other")
    for model in (in_memory, again):
        assert_same_weights(model, on_disk)
        assert model.compiled
        assert model.vectors.most_similar("metal0") == on_disk.vectors.most_similar("metal0")

    on_disk.save_weights(tmp_path / "a.weights.h5")
    for table_dir in (None, tmp_path):
        fresh = Word2Vec.for_shards(staged, 20, seed=5, table_dir=table_dir)
        fresh.load_weights(tmp_path / "a.weights.h5")
        assert_same_weights(fresh, on_disk)


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
@pytest.mark.slow
def test_a_checkpoint_moves_between_memory_and_disk(staged, tmp_path, order):
    first, second = [None, tmp_path][order]
    stop = keras.callbacks.Callback()
    stop.on_train_batch_end = lambda batch, logs: setattr(stop.model, "stop_training", batch == 5)
    trained(staged, [stop, Checkpoint(tmp_path / "run")], table_dir=first)
    resumed = trained(staged, [Checkpoint(tmp_path / "run")], table_dir=second)
    assert_same_weights(resumed, trained(staged))


def test_what_would_load_or_lose_the_tables_is_refused(on_disk, staged, tmp_path):
    with pytest.raises(InputError, match='step="numba"'):
        on_disk.compile(step="tensorflow")
    Word2Vec(3, 20).save(tmp_path / "other.keras")
    for route in (
        lambda: keras.saving.save_model(on_disk, tmp_path / "model.keras"),
        lambda: on_disk.load_weights(tmp_path / "other.keras", skip_mismatch=True),
        lambda: on_disk.export(tmp_path / "exported"),
        lambda: tf.train.Checkpoint(model=on_disk).save(tmp_path / "checkpoint"),
    ):
        with pytest.raises(InputError, match=r"one local \.keras"):
            route()
    with pytest.raises(InputError, match=r"other\.keras.*shapes"):
        on_disk.load_weights(tmp_path / "other.keras")
    assert_same_weights(on_disk, trained(staged))


@pytest.mark.slow
def test_the_command(staged, tmp_path):
    for name, flags in {"memory": [], "disk": ["--tables-on-disk"]}.items():
        assert main(["train", staged, "-o", str(tmp_path / name), *flags]) == 0
    assert sorted(os.listdir(tmp_path / "disk")) == ["model.keras", "vectors.bin"]
    assert len({path.read_bytes() for path in tmp_path.glob("*/vectors.bin")}) == 1


def test_mapped_vectors_answer_as_loaded_ones(on_disk, tmp_path):
    on_disk.vectors.save(path := tmp_path / "vectors.bin")
    mapped, loaded = Vectors.load(path, mmap=True), Vectors.load(path)
    assert mapped.most_similar("fruit1", "metal2") == loaded.most_similar("fruit1", "metal2")
    for key in (3, -1, slice(2, 50, 7), [4, 1]):
        np.testing.assert_array_equal(mapped.vectors[key], loaded.vectors[key], strict=True)
    with pytest.raises(InputError, match="whole rows"):
        mapped.vectors[[1, 2], [3, 4]]
    mapped.save(tmp_path / "copy.bin")
    assert (tmp_path / "copy.bin").read_bytes() == path.read_bytes()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_nothing_holds_the_tables(tmp_path):
    """They take 600 MB, and 300 MB are left."""
    script = """
import psutil, w2v_input
from w2v_input._cli.main import main

for name, size in {"small": 9, "large": 150_000}.items():
    w2v_input.stage([list(map(str, range(size)))], name, min_count=1, rows=1)
train = ["train", "--vector-size", "500", "--epochs", "1", "--tables-on-disk", "-o"]
assert main([*train, "warm", "small"]) == 0
limit = psutil.Process().memory_info().rss + 300_000_000
open("/proc/self/clear_refs", "w").write("5")
assert main([*train, "out", "large", "--memory", f"{limit / 1e6}M"]) == 0
assert main(["similar", "out", "7"]) == 0
w2v_input.Word2Vec.load("out/model.keras", table_dir=".")
print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024 - limit)
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    shutil.rmtree(tmp_path / "out")
    assert int(output.split()[-1]) < 0
