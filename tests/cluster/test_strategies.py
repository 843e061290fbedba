"""Real worker processes, on loopback."""

import json
import pickle
import runpy
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from w2v_input import InputError, Word2Vec, from_shards, stage
from w2v_input._cluster.cluster import Place
from w2v_input._cluster.exchange import ClusterWorkers
from w2v_input._data.dataset import origin_of
from w2v_input._staging import shards as tiles

JOBS = Path(__file__).with_name("jobs.py")


@pytest.fixture(scope="module")
def banded(wide_sentences, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiles, "TILE_BYTES", 8000)
        return stage(wide_sentences, tmp_path_factory.mktemp("banded"), rows=16, min_count=1)


@pytest.fixture(scope="module")
def alone(banded, tmp_path_factory):
    return runpy.run_path(JOBS)["run_all"](nullcontext, banded, tmp_path_factory.mktemp("alone"))


def check_results(folder, expected):
    results = pickle.loads((folder / "results").read_bytes())
    for name, arrays in expected.items():
        for ours, theirs in zip(results[name], arrays, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, err_msg=name)
        if name.startswith("kernel"):
            assert all(map(np.array_equal, results[name][:4], arrays)), name
    return results


@pytest.mark.slow
def test_three_devices_train_as_one(banded, alone, tmp_path):
    subprocess.run([sys.executable, JOBS, "devices", banded, tmp_path], check=True)
    check_results(tmp_path, alone)


@pytest.mark.slow
def test_three_workers_train_as_one_on_their_own_shards(banded, alone, tmp_path, start_cluster):
    targets = origin_of(from_shards(banded)).targets
    edges = [0, *(ClusterWorkers(Place(rank, 3), targets).columns.stop for rank in range(3))]
    assert len(set(np.diff(edges))) > 1
    shards = json.loads(Path(banded, "manifest.json").read_text())["positive"]["shards"]
    for rank in range(3):
        shutil.copytree(banded, tmp_path / f"staged{rank}")
        others = [
            shard["name"]
            for shard in shards
            if shard["columns"][1] <= edges[rank] or shard["columns"][0] >= edges[rank + 1]
        ]
        assert len(others) >= 2
        for name in others:
            (tmp_path / f"staged{rank}" / name).unlink()

    jobs = runpy.run_path(JOBS)
    seen = jobs["watched"](nullcontext, banded, "")
    lines = [[JOBS, "workers", f"staged{rank}", f"out{rank}"] for rank in range(3)]
    for rank, worker in enumerate(start_cluster(*lines, has_chief=True)):
        _, errors = worker.communicate(timeout=500)
        assert worker.returncode == 0, errors
        results = check_results(tmp_path / f"out{rank}", alone)
        assert [*results["seen"]] == jobs["LOOKS"].get(f"out{rank}", [])
        assert all(np.array_equal(seen[when], tables) for when, tables in results["seen"].items())
        other_seed, transformed = results["refusals"]
        assert "to worker 1, dataset.seed was 0 and is now 1" in other_seed
        assert "just as from_shards" in transformed
    assert [path.parts[-3] for path in tmp_path.glob("*/*/checkpoint.npz")] == ["out0"] * 2


def test_a_model_from_outside_the_scope_is_refused(staged):
    model = Word2Vec.for_shards(staged)
    model.compile()
    with tf.distribute.MirroredStrategy().scope(), pytest.raises(InputError, match="in its scope"):
        model.fit(from_shards(staged))
    with (
        tf.distribute.OneDeviceStrategy("CPU:0").scope(),
        pytest.raises(InputError, match="got OneDeviceStrategy"),
    ):
        Word2Vec(5)
