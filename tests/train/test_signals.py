"""Ctrl-C and SIGTERM in training. A callback raises the real signal, so no test depends on time."""

import errno
import json
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Timer

import keras
import numpy as np
import pytest

from w2v_input import Checkpoint, Word2Vec, from_shards, stage, train
from w2v_input._corpus import events as grouping
from w2v_input._trainer import checkpoint

STEPS = 4  # In each of two epochs.


@pytest.fixture(autouse=True)
def plain_handlers(tmp_path, monkeypatch):
    """A shell has its background jobs ignore SIGINT."""
    monkeypatch.chdir(tmp_path)
    earlier = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    for number, handler in earlier.items():
        signal.signal(number, handler)


def sending(*numbers, hook="on_train_batch_begin", at=1):
    def send(index=None, logs=None):
        while unsent and at in (index, None):
            signal.raise_signal(unsent.pop(0))

    unsent, callback = list(numbers), keras.callbacks.Callback()
    setattr(callback, hook, send)
    return callback


@pytest.fixture(scope="module")
def fit(staged):
    """Fits one model, from the same weights each time, and returns its new weights."""
    model, dataset = Word2Vec.for_shards(staged, 20), from_shards(staged, rows_per_step=24)
    model.compile()
    first = model.get_weights()

    def fit(*callbacks):
        model.set_weights(first)
        model.fit(dataset, epochs=2, verbose=0, callbacks=list(callbacks))
        return np.concatenate(model.get_weights()[:2])

    return fit


@pytest.fixture(scope="module")
def plain(fit):
    return fit()


def saved_step(folder="run"):
    with np.load(f"{folder}/checkpoint.npz") as archive:
        return json.loads(archive["state"].item())["steps_done"]


@pytest.mark.parametrize(
    ("hook", "at", "step"),
    [
        ("on_train_batch_begin", 1, 2),
        pytest.param("on_train_batch_begin", STEPS - 1, STEPS, marks=pytest.mark.slow),
        pytest.param("on_epoch_begin", 1, STEPS + 1, marks=pytest.mark.slow),
        pytest.param("on_train_end", None, 2 * STEPS, marks=pytest.mark.slow),
    ],
)
def test_ctrl_c_saves_at_the_steps_end(fit, plain, caplog, hook, at, step):
    with pytest.raises(KeyboardInterrupt):
        fit(Checkpoint("run", every=999), sending(signal.SIGINT, hook=hook, at=at))
    assert saved_step() == step
    assert caplog.messages[-1].endswith("call fit in the same way, with a Checkpoint on 'run'")
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    np.testing.assert_array_equal(fit(Checkpoint("run")), plain)


def test_ctrl_c_on_a_full_disk_says_that_nothing_was_saved(fit, caplog, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(checkpoint, "write_npz", full)
    with pytest.raises(KeyboardInterrupt):
        fit(Checkpoint("run", every=999), sending(signal.SIGINT))
    assert re.search("could not be saved.*No space.*checkpoint.npz.*last 2 steps", caplog.text)


def test_ctrl_c_while_duckdb_sorts_is_a_keyboard_interrupt():
    with pytest.raises(KeyboardInterrupt), grouping._database(1, None) as database:
        Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
        database.sql("SELECT max(hash(i)) FROM range(1_000_000_000_000) t(i)").fetchall()


def test_a_second_ctrl_c_stops_at_once(fit):
    with pytest.raises(KeyboardInterrupt):
        fit(Checkpoint("run", every=999), sending(signal.SIGINT, signal.SIGINT))
    assert os.listdir("run") == []


def test_an_earlier_handler_gets_each_signal_after_the_save_and_may_go_on(fit, plain, caplog):
    def handler(number, frame):
        calls.append((number, saved_step()))

    calls = []
    signal.signal(signal.SIGTERM, handler)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signals = sending(signal.SIGTERM, signal.SIGTERM, signal.SIGINT)
    np.testing.assert_array_equal(fit(Checkpoint("run", every=999), signals), plain)
    assert calls == [(signal.SIGTERM, 2)] * 2
    assert "interrupted" not in caplog.text
    assert signal.getsignal(signal.SIGTERM) is handler
    assert signal.getsignal(signal.SIGINT) is signal.SIG_IGN


@pytest.mark.slow
def test_another_thread_can_fit(fit, plain):
    with ThreadPoolExecutor(1) as thread:
        np.testing.assert_array_equal(thread.submit(fit, Checkpoint("run")).result(), plain)


@pytest.mark.slow
def test_train_saves_and_says_how_to_go_on(staged, caplog):
    with pytest.raises(KeyboardInterrupt):
        train(staged, "out", vector_size=20, callbacks=[sending(signal.SIGINT)])
    assert saved_step("out/.unfinished") == 2
    [line] = [each.message for each in caplog.records if each.name == "w2v_input"]
    assert line.endswith("call train in the same way")


def test_an_interrupted_staging_gives_advice_only_if_it_can_resume(caplog):
    def corpus():
        yield ["a", "b"]
        raise KeyboardInterrupt

    for call, output in ((stage, "staged"), (train, "out"), (train, None)):
        with pytest.raises(KeyboardInterrupt):
            call(corpus(), output)
    assert caplog.messages == [
        "interrupted; to go on, call stage in the same way",
        "interrupted; to go on, call train in the same way",
    ]


@pytest.mark.slow
def test_sigterm_still_kills_a_program_that_has_no_handler(staged):
    script = """
import signal, sys, keras, w2v_input
stop = keras.callbacks.LambdaCallback(
    on_train_batch_begin=lambda batch, logs: batch == 2 and signal.raise_signal(signal.SIGTERM)
)
w2v_input.train(sys.argv[1], "out", vector_size=20, callbacks=[stop])
"""
    ended = subprocess.run([sys.executable, "-c", script, staged], capture_output=True, text=True)
    assert (ended.returncode, saved_step("out/.unfinished")) == (-signal.SIGTERM, 3)
    assert ended.stderr.endswith("call train in the same way\n")
    resumed = train(staged, "out", vector_size=20).vectors.vectors
    np.testing.assert_array_equal(resumed, train(staged, vector_size=20).vectors.vectors)
