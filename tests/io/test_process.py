"""The library leaves the process as it found it."""

import subprocess
import sys
import threading
import warnings

import pytest

from w2v_input._io.process import warning_filters_restored

JOBS = """
import csv, gc, multiprocessing, signal, sys, threading, warnings
import scipy.linalg, scipy.sparse, w2v_input  # Numba imports SciPy, which adds filters of its own.

def state():
    handlers = [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)]
    method = multiprocessing.get_start_method(allow_none=True)
    return gc.isenabled(), csv.field_size_limit(), method, [*warnings.filters], handlers

csv.field_size_limit(50)
before = state()
with open("a.csv", "w") as file:
    file.write("text,n\\n" + "a b c d " * 30_000 + ",1\\n")
w2v_input.stage("a.csv", "staged", field="text", progress=True)
assert state() == before
assert "tqdm_monitor" not in [each.name for each in threading.enumerate()]
if len(sys.argv) > 1:
    w2v_input.train("a.csv", "out", field="text", vector_size=4, progress=True)
    assert state() == before
"""
THREADS = """
import gc, sys, threading, w2v_input
load = lambda: [w2v_input.Vectors for _ in range(200)]
sys.setswitchinterval(1e-6)
for _ in range(30):
    threads = [threading.Thread(target=load) for _ in "1234"]
    [each.start() for each in threads], [each.join() for each in threads]
    assert gc.isenabled()
"""


@pytest.mark.parametrize("trains", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_its_settings_stay(tmp_path, trains):
    command = [sys.executable, "-c", JOBS, *["train"] * trains]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr


def test_threads_that_load_names_leave_the_collector_on():
    subprocess.run([sys.executable, "-c", THREADS], check=True)


def test_the_filters_come_back_when_the_first_thread_to_change_them_is_also_the_first_to_leave():
    before, has_entered, may_leave = [*warnings.filters], threading.Event(), threading.Event()

    def second():
        with warning_filters_restored:
            has_entered.set()
            may_leave.wait()

    with warning_filters_restored:
        (thread := threading.Thread(target=second)).start()
        has_entered.wait()
    assert warnings.filters != before
    may_leave.set()
    thread.join()
    assert warnings.filters == before
