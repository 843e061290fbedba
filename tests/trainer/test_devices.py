"""Which device trains, and what it holds. A CPU stands in for the GPU."""

import os
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

from w2v_input import Checkpoint, Word2Vec, from_shards
from w2v_input._trainer import trainer


@pytest.fixture
def fit(staged, monkeypatch, caplog):
    """Fits beside a GPU that repays its compiling after 1.5 epochs of the one core."""
    pairs = sum(inputs[1].shape.num_elements() for inputs, _ in from_shards(staged))
    monkeypatch.setattr(trainer, "default_device", lambda: tf.DeviceSpec(device_type="GPU"))
    monkeypatch.setattr(keras.Model, "_resolve_auto_jit_compile", lambda _: True)
    monkeypatch.setattr(trainer, "thread_count", lambda _: 1)
    monkeypatch.setattr(trainer, "_WORK_TO_REPAY_COMPILING", 1.5 * pairs * 8)

    def fit(model, epochs, data=None, **options):
        caplog.clear()
        data = from_shards(staged, rows_per_step=6) if data is None else data
        with caplog.at_level("INFO", "w2v_input"):
            model.fit(data, epochs=epochs, verbose=0, **options)
        return caplog.messages[0].startswith("training by the TensorFlow step")

    return fit


def compiled(staged, table_dir=None, **options):
    model = Word2Vec.for_shards(staged, 8, table_dir=table_dir)
    model.compile(**options)
    return model


def test_auto_takes_the_gpu_for_a_long_fit_alone(staged, fit):
    auto, asked = compiled(staged, threads=9), compiled(staged, step="tensorflow", jit_compile=True)
    assert fit(auto, epochs=2)
    assert fit(asked, epochs=2)
    np.testing.assert_array_equal(auto.vectors.vectors, asked.vectors.vectors)
    assert not fit(auto, epochs=1)


def test_auto_keeps_the_kernel_where_that_is_faster_or_needed(staged, fit, tmp_path, monkeypatch):
    for option in ({"step": "numba"}, {"jit_compile": False}, {"run_eagerly": True}):
        assert not fit(compiled(staged, **option), epochs=2)
    assert not fit(compiled(staged, tmp_path), epochs=2)
    assert not fit(compiled(staged), epochs=2, data=from_shards(staged, batch_size=5000))
    with monkeypatch.context() as as_in_a_scope:
        as_in_a_scope.setattr(trainer, "default_device", lambda: tf.DeviceSpec(device_type="CPU"))
        assert not fit(compiled(staged), epochs=2)
    for cores, epochs in (2, 2), (9, 14):
        monkeypatch.setattr(trainer, "thread_count", lambda _, cores=cores: cores)
        assert not fit(compiled(staged), epochs)


@pytest.mark.slow
def test_a_run_that_auto_gave_to_the_gpu_resumes_there(staged, fit, tmp_path):
    class Stop(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            self.model.stop_training = batch == 5

    plain, resumed = compiled(staged), compiled(staged)
    assert fit(plain, epochs=2)
    assert fit(compiled(staged), epochs=2, callbacks=[Stop(), Checkpoint(tmp_path)])
    assert fit(resumed, epochs=2, callbacks=[Checkpoint(tmp_path)])
    np.testing.assert_array_equal(resumed.vectors.vectors, plain.vectors.vectors)


ON_A_SECOND_DEVICE = """
import os, sys
import tensorflow as tf
from tensorflow.python.framework.op_callbacks import add_op_callback
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
import w2v_input
growth = os.environ["TF_FORCE_GPU_ALLOW_GROWTH"]
from w2v_input import Word2Vec, from_shards

def note_tables(kind, inputs, attributes, outputs, op_name=None, graph=None):
    if graph is None and any(x.device.endswith("CPU:1") for x in outputs or ()):
        shapes.update(tuple(x.shape) for x in (*inputs, *outputs) if tf.is_tensor(x))

shapes, data = set(), from_shards(sys.argv[1], rows_per_step=6)
add_op_callback(note_tables)
with tf.device("CPU:1"):
    model, ids = Word2Vec.for_shards(sys.argv[1], 8), tf.range(3)
    for options in ({"step": "numba"}, {"step": "tensorflow", "jit_compile": True}):
        model.compile(**options)
        for _ in range(2):
            model.fit(data, validation_data=data.take(1), verbose=0)
            is_same = tf.function(model)((ids, ids)).numpy() == model((ids, ids)).numpy()
        print((60, 8) in shapes, is_same.all(), model.history.history["val_loss"][-1] < 0.5)
print(growth)
"""


@pytest.mark.slow
def test_only_the_tensorflow_step_puts_tables_on_the_default_device(staged):
    variables = {k: v for k, v in os.environ.items() if k != "TF_FORCE_GPU_ALLOW_GROWTH"}
    command = [sys.executable, "-c", ON_A_SECOND_DEVICE, staged]
    printed = subprocess.check_output(command, text=True, env=variables)
    assert printed.splitlines() == ["False True True", "True True True", "true"]
