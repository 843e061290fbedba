import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from w2v_input import Word2Vec, from_shards

service = tf.data.experimental.service

WORKER = """
import sys, tensorflow as tf
service = tf.data.experimental.service
config = service.WorkerConfig(sys.argv[1], worker_address="localhost:%port%")
server = service.WorkerServer(config)
print(flush=True)
sys.stdin.read()
"""


@contextmanager
def running_service(workers):
    config = service.DispatcherConfig(worker_addresses=["localhost"] * workers)
    dispatcher = service.DispatchServer(config)
    command = [sys.executable, "-c", WORKER, dispatcher.target.split("://")[1]]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with ExitStack() as stack:
        processes = [
            stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(workers)
        ]
        for process in processes:
            stack.callback(process.kill)
            assert process.stdout.readline()
        yield dispatcher.target


@pytest.fixture(scope="module")
def two_workers():
    with running_service(2) as target:
        yield target


def blocks(dataset):
    return sorted(contexts.tobytes() for (_, contexts), _ in dataset.as_numpy_iterator())


@pytest.mark.slow
def test_one_worker_trains_to_the_same_vectors(staged, monkeypatch):
    with running_service(1) as target:
        monkeypatch.chdir(Path(staged).parent)
        local, remote = (from_shards(Path(staged).name, rows_per_step=6) for _ in range(2))
        served = remote.repeat().apply(service.distribute(service.ShardingPolicy.OFF, target))
        models = [Word2Vec.for_shards(staged, 20) for _ in range(2)]
        for model, data in zip(models, (local.repeat(), served), strict=True):
            model.compile()
            model.fit(data, epochs=2, steps_per_epoch=len(local), verbose=0)
    np.testing.assert_array_equal(*(model.get_weights()[0] for model in models))


@pytest.mark.slow
def test_two_workers_serve_each_step_once(staged, two_workers):
    local, remote = (from_shards(staged, rows_per_step=6).repeat(2) for _ in range(2))
    served = remote.apply(service.distribute(service.ShardingPolicy.DATA, two_workers))
    assert blocks(served) == blocks(local)


@pytest.mark.slow
def test_two_workers_take_an_epoch_each(staged, two_workers):
    def epochs():
        each = [from_shards(staged, rows_per_step=6, seed=seed) for seed in range(3)]
        return tf.data.Dataset.range(3).flat_map(
            lambda i: tf.switch_case(tf.cast(i, tf.int32), [lambda e=e: e for e in each])
        )

    served = epochs().apply(service.distribute(service.ShardingPolicy.DYNAMIC, two_workers))
    assert blocks(served) == blocks(epochs())
