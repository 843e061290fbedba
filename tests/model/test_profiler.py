import json
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from xprof.convert.raw_to_tool_data import xspace_to_tool_data

from w2v_input import InputError, StepProfiler, Word2Vec, from_matrices
from w2v_input._cli.profile import read_step_times, stock_model
from w2v_input._kernel.pairs import PairKernel

DELAY = 0.03


def word2vec(step="numba"):
    model = Word2Vec(5, 4)
    model.compile(step=step, jit_compile=step == "tensorflow")
    return model


def overview(folder):
    traces = [*map(str, folder.glob("plugins/**/*.xplane.pb"))]
    page, _ = xspace_to_tool_data(traces, "overview_page", {})
    return {key: value for table in json.loads(page) for key, value in table.get("p", {}).items()}


@pytest.fixture
def dataset():
    return from_matrices(*np.zeros((2, 3, 5)))


@pytest.fixture
def idle_gpu(monkeypatch):
    """Adds a GPU's empty plane to each trace, as TensorFlow does."""
    profile = tf.profiler.experimental.Profile

    @contextmanager
    def profile_with_gpu(folder):
        with profile(folder):
            yield
        [trace] = Path(folder).glob("plugins/profile/*/*.xplane.pb")
        # The protobuf for `planes { name: "/device:GPU:0" }`.
        trace.write_bytes(trace.read_bytes() + b"\x0a\x0f\x12\x0d/device:GPU:0")

    monkeypatch.setattr(tf.profiler.experimental, "Profile", profile_with_gpu)


@pytest.mark.parametrize("make_model", [word2vec, lambda: stock_model(5, 4)])
@pytest.mark.slow
def test_the_trace_has_step_times_and_sees_a_slow_input(make_model, dataset, idle_gpu, tmp_path):
    def delayed(pair, labels):
        with tf.control_dependencies([tf.numpy_function(lambda: time.sleep(DELAY), [], [])]):
            return pair, tf.identity(labels)

    profiler = StepProfiler(tmp_path, skip=8, steps=99)  # Ends with the fit.
    make_model().fit(
        dataset.repeat(17).map(delayed), callbacks=[profiler], shuffle=False, verbose=0
    )
    step = read_step_times(tmp_path)
    assert DELAY * 1e3 < step.min_ms <= step.mean_ms <= step.max_ms
    assert step.input_share * step.mean_ms > 0.9 * DELAY * 1e3
    assert overview(tmp_path)["is_training"] == "true"  # Or the page would not show them.


def test_the_trace_sees_a_slow_generator(dataset, tmp_path):
    elements = (time.sleep(DELAY) or each for each in dataset.repeat())
    profiler = StepProfiler(tmp_path, skip=2, steps=8)
    word2vec().fit(elements, steps_per_epoch=10, callbacks=[profiler], verbose=0)
    step = read_step_times(tmp_path)
    assert step.input_share * step.mean_ms > 0.9 * DELAY * 1e3


def test_the_kernel_counts_as_compute(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(PairKernel, "train", lambda *_: time.sleep(DELAY) or (0.5, 1.0))
    profiler = StepProfiler(tmp_path, skip=1, steps=2)
    word2vec().fit(dataset, callbacks=[profiler], verbose=0)
    assert float(overview(tmp_path)["host_compute_time_ms_avg"]) >= DELAY * 1e3


@pytest.mark.parametrize("step", ["numba", "tensorflow"])
def test_a_gpu_is_traced_apart_if_the_step_can_use_it(step, dataset, idle_gpu, tmp_path):
    word2vec(step).fit(dataset, callbacks=[StepProfiler(tmp_path, skip=1, steps=2)], verbose=0)
    assert read_step_times(tmp_path).mean_ms > 0
    traces = [each.read_bytes() for each in tmp_path.glob("device/**/*.xplane.pb")]
    assert [b"/device:GPU:0" in each for each in traces] == [True] * (step == "tensorflow")


def test_a_trace_that_would_hold_no_steps_is_refused(dataset, tmp_path):
    model = word2vec()
    with pytest.raises(InputError, match=r"skip=10.*6 steps"):
        model.fit(dataset, callbacks=[StepProfiler(tmp_path)], verbose=0)
    model.compile(steps_per_execution=2)
    with pytest.raises(InputError, match="steps_per_execution"):
        model.fit(dataset, callbacks=[StepProfiler(tmp_path, skip=0)], verbose=0)


def test_a_failed_fit_does_not_block_the_next_trace(dataset, tmp_path):
    model, wrong = word2vec(), (np.array([9]), np.array([0]))
    with pytest.raises(InputError, match="got 9"):
        model.fit(wrong, np.ones(1), callbacks=[StepProfiler(tmp_path / "a", skip=0)], verbose=0)
    model.fit(dataset, callbacks=[StepProfiler(tmp_path / "b", skip=0)], verbose=0)
    assert read_step_times(tmp_path / "b").mean_ms > 0
