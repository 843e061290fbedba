import json
import time

import numpy as np
import pytest
import tensorflow as tf
from xprof.convert.raw_to_tool_data import xspace_to_tool_data

from w2v_input import InputError, StepProfiler, Word2Vec, from_matrices
from w2v_input._profiling.baseline import stock_model
from w2v_input._profiling.comparison import read_step_times

DELAY = 0.03


def word2vec():
    model = Word2Vec(5, 4)
    model.compile()
    return model


@pytest.fixture
def dataset():
    return from_matrices(*np.zeros((2, 3, 5)))


@pytest.mark.parametrize("make_model", [word2vec, lambda: stock_model(5, 4)])
def test_the_trace_has_step_times_and_sees_a_slow_input(make_model, dataset, tmp_path):
    def delayed(pair, labels):
        with tf.control_dependencies([tf.numpy_function(lambda: time.sleep(DELAY), [], [])]):
            return pair, tf.identity(labels)

    profiler = StepProfiler(tmp_path, skip=1, steps=99)  # Ends with the fit.
    make_model().fit(dataset.map(delayed), callbacks=[profiler], shuffle=False, verbose=0)
    step = read_step_times(tmp_path)
    assert DELAY * 1e3 <= step.min_ms <= step.mean_ms <= step.max_ms
    assert step.input_share * step.mean_ms > 0.9 * DELAY * 1e3
    # Or the overview page would not show them.
    page, _ = xspace_to_tool_data([*map(str, tmp_path.rglob("*.xplane.pb"))], "overview_page", {})
    assert any(table.get("p", {}).get("is_training") == "true" for table in json.loads(page))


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
