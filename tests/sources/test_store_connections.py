"""A store among several processes, some of which die."""

import gc
import itertools
import multiprocessing
import os
import pickle
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import numpy as np
import pytest

from w2v_input import SequenceStore
from w2v_input._sources.store_connections import _lock_log

WRITER = """
import sys, numpy as np, w2v_input
store = w2v_input.SequenceStore(sys.argv[1])
for n in range(1, int(sys.argv[2])):
    array, size = np.full(n * 977 % 30_000 + 1, n), n * 977 % 30_000 + 1
    if n % 3:
        print(store.append(array, n=n, size=size, pair=False), flush=True)
    else:
        print(*store.extend([array] * 2, [{"n": n, "size": size, "pair": True}] * 2), flush=True)
"""


def start_writer(path, count=10**6):
    command = [sys.executable, "-c", WRITER, path, str(count)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def check_whole(store):
    selection = store.select()
    assert selection.ids == list(range(len(selection)))
    assert len(store.select(selection.version, pair=True)) % 2 == 0
    for id, array in zip(selection.ids, selection, strict=True):
        metadata = store.metadata(id)
        assert len(array) == metadata["size"] and (array == metadata["n"]).all()
    return len(selection)


@pytest.mark.slow
def test_every_acknowledged_write_survives_kill_9(tmp_path):
    for writes in (1, 7, 30, 90, 11):
        with start_writer(tmp_path / "s.db") as writer:
            lines = [writer.stdout.readline() for _ in range(writes)]
            writer.kill()
            last = int("".join([*lines, writer.stdout.read()]).split()[-1])
        with SequenceStore(tmp_path / "s.db") as store:
            assert last < check_whole(store) <= last + 3
    with closing(sqlite3.connect(tmp_path / "s.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_writers_that_start_together_share_a_store_with_a_reader(tmp_path):
    writers = [start_writer(tmp_path / "s.db", 91) for _ in range(3)]
    ids = writers[0].stdout.readline().split()
    reader = SequenceStore(tmp_path / "s.db", read_only=True)
    while any(writer.poll() is None for writer in writers):
        check_whole(reader)
    for writer in writers:
        with writer:
            ids += writer.stdout.read().split()
    assert sorted(map(int, ids)) == list(range(check_whole(reader))) == list(range(360))


def test_the_log_stays_small_beside_constant_reading(tmp_path, monkeypatch):
    monkeypatch.setattr("w2v_input._sources.store_connections._LOG_BYTES", 1 << 21)
    store, done = SequenceStore(tmp_path / "s.db"), threading.Event()
    store.extend(np.zeros((32, 20_000)))
    store.reclaim()
    selection = store.select()

    def read():
        batches = selection.batches(32)
        while not done.is_set():
            list(batches)

    readers = [threading.Thread(target=read) for _ in range(2)]
    for reader in readers:
        reader.start()
    for _ in range(300):
        store.append(np.zeros(20_000))
    done.set()
    for reader in readers:
        reader.join()
    assert os.path.getsize(tmp_path / "s.db-wal") < 1 << 23


@pytest.mark.parametrize("name", ["s.db", "link.db"])
def test_commits_and_checkpoints_hold_one_lock_among_processes(
    tmp_path, monkeypatch, name, request
):
    """On SQLite up to 3.51.2, a checkpoint that races a commit can lose commits."""
    monkeypatch.setattr("w2v_input._sources.store_connections._LOG_BYTES", 1 << 16)
    if name == "link.db":
        request.getfixturevalue("symlinks")
        (tmp_path / name).symlink_to(tmp_path / "s.db")
    store, held = SequenceStore(tmp_path / name), {}

    def note_lock(statement):
        with open(tmp_path / "s.db-wal") as log:
            try:
                _lock_log(log.buffer.raw)
                held.setdefault(False, set()).add(statement)
            except (BlockingIOError, PermissionError):
                held.setdefault(True, set()).add(statement)

    database = store._database._writer._opened()
    assert database.execute("PRAGMA wal_autocheckpoint").fetchall() == [(0,)]
    database.set_trace_callback(note_lock)
    store.delete(store.append(np.zeros(20_000)))
    store.reclaim()
    assert list(held) == [True]
    assert {"COMMIT", *(f"PRAGMA wal_checkpoint({m})" for m in ("RESTART", "TRUNCATE"))} < held[
        True
    ]


def test_a_checkpoint_in_the_background_runs_under_a_read(tmp_path, monkeypatch):
    """The race needs a commit that starts the log again, which is tried at that very moment."""
    monkeypatch.setattr("w2v_input._sources.store_connections._COPY_BYTES", 1 << 16)
    store, connect, salts = SequenceStore(tmp_path / "s.db"), sqlite3.connect, []

    def commit_first(*args, **options):
        if "timeout" not in options:
            with closing(connect(tmp_path / "s.db")) as other:
                other.execute("PRAGMA wal_checkpoint(PASSIVE)")
                for number in (1, 2):
                    salts.append((tmp_path / "s.db-wal").read_bytes()[16:24])  # New in a new log.
                    other.execute(f"CREATE TABLE t{number} (a)")
        return connect(*args, **options)

    monkeypatch.setattr(sqlite3, "connect", commit_first)
    store.append(np.ones(20_000))
    store.close()
    assert salts == [salts[0]] * 2
    assert store[0].sum() == 20_000


def test_a_write_waits_for_a_checkpoint_elsewhere(tmp_path, monkeypatch):
    store, sizes = SequenceStore(tmp_path / "s.db"), []
    store.append([0])
    with open(tmp_path / "s.db-wal") as log:
        _lock_log(log.buffer.raw)
        monkeypatch.setattr("time.sleep", lambda _: (sizes.append(len(store)), log.close()))
        assert (store.append([1]), sizes) == (1, [1])


def in_a_fork(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join()
    return child.exitcode


def test_a_store_that_is_left_open_ends_as_one_file(tmp_path):
    script = (
        "import ctypes, sys, w2v_input; store = w2v_input.SequenceStore(sys.argv[1])\n"
        "store.append([1.0])\n"
        "ctypes.pythonapi.Py_IncRef(ctypes.py_object(store))"  # As if a library held on to it.
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "store.db"], check=True)
    assert os.listdir(tmp_path) == ["store.db"]
    with SequenceStore(tmp_path / "store.db") as store:
        assert len(store) == 1


def test_a_pickled_store_is_the_same_store(tmp_path):
    store = SequenceStore(tmp_path / "s.db")
    store.append([0])
    assert store[pickle.loads(pickle.dumps(store)).append([7])] == 7


@pytest.mark.posix("fork")
def test_a_forked_child_writes_through_the_parents_store(tmp_path):
    store = SequenceStore(tmp_path / "s.db")
    store.append([0])
    assert in_a_fork(lambda: store.append([1])) == 0
    assert store.append([2]) == 2
    assert [each.tolist() for each in store.select()] == [[0], [1], [2]]


@pytest.mark.posix("fork")
def test_the_iterable_of_a_bulk_append_may_fork_and_write(tmp_path):
    store = SequenceStore(tmp_path / "s.db")
    assert store.extend([in_a_fork(lambda: store.append([9]))] for _ in range(2)) == [2, 3]
    assert [each.tolist() for each in store.select()] == [[9], [9], [0], [0]]


@pytest.mark.skipif(sys.platform != "linux", reason="needs locks that belong to a descriptor")
def test_reading_the_file_by_other_means_loses_no_write(tmp_path):
    store = SequenceStore(path := tmp_path / "s.db")
    store.append([0])
    path.read_bytes()
    count = [sys.executable, "-c", f"import w2v_input as w; print(len(w.SequenceStore('{path}')))"]
    assert subprocess.check_output(count) == b"1\n"
    store.append([1])
    assert subprocess.check_output(count) == b"2\n"


def test_ctrl_c_anywhere_in_a_write_leaves_the_store_usable(tmp_path):
    gc.collect()  # Or an interrupt may land in a finalizer of what earlier tests left.
    store, other = SequenceStore(tmp_path / "s.db"), SequenceStore(tmp_path / "s.db")
    store.append([0], n=0, size=1)
    kept = []  # A notebook keeps the last traceback, and all that it refers to.
    for calls in itertools.count():
        events = itertools.count()

        def interrupt(frame, event, argument, events=events, calls=calls):
            if next(events) == calls:
                raise KeyboardInterrupt

        try:
            sys.settrace(interrupt)
            store.append([0], n=0, size=1)
            break
        except KeyboardInterrupt as error:
            kept.append(error)
        finally:
            sys.settrace(None)
        other.append([1], n=1, size=1)
    assert check_whole(store) > len(kept) > 10


@pytest.mark.posix("limit on file sizes")
def test_a_full_disk_refuses_a_write_and_loses_nothing(tmp_path):
    store = SequenceStore(tmp_path / "s.db")
    store.append(np.arange(5))

    def overfill():
        import resource

        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
        with pytest.raises(OSError, match=r"s\.db"):
            store.append(np.arange(10**6))
        store.append(np.arange(3))

    assert in_a_fork(overfill) == 0
    assert [len(each) for each in store.select()] == [5, 3]
