"""Sequence stores of each format version open whole, and one of version 1 migrates safely."""

import itertools
import multiprocessing
import os
import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from w2v_input import InputError, SequenceStore


def rows(number, length):
    return [[number, row + 1] for row in range(length)]


def copy_of(version, folder, name="store.db"):
    return Path(shutil.copy(Path(__file__).with_name(f"version-{version}") / name, folder))


def listed(selection):
    return dict(zip(selection.ids, (each.tolist() for each in selection), strict=True))


def check_whole(store):
    assert listed(store.select(5)) == {0: rows(9, 2), 2: rows(2, 3)}
    assert listed(store.select(3)) == {i: rows(i, i + 1) for i in range(3)}
    assert [each.tolist() for each in store.select(3).batches(3, fields="id", shuffle=False)] == [
        [0, 1, 2]
    ]


def format_version(path):
    with closing(sqlite3.connect(path)) as database:
        return database.execute("PRAGMA user_version").fetchone()[0]


@pytest.mark.parametrize("read_only", [False, True])
@pytest.mark.parametrize("name", ["store.db", "compressed-store.db"])
@pytest.mark.parametrize("version", [1, 2])
def test_a_store_opens_whole_and_reading_leaves_it_as_it_is(version, name, read_only, tmp_path):
    before = (path := copy_of(version, tmp_path, name)).read_bytes()
    with SequenceStore(path, read_only=read_only) as store:
        check_whole(store)
        assert (store[2].tolist(), store.metadata(2)) == (rows(2, 3), {"name": "é2", "reward": 1.0})
        [names] = store.select(reward__gt=0).batches(1, fields="name")
        assert (names.tolist(), 1 in store, len(store)) == (["é2"], False, 2)
    assert path.read_bytes() == before


@pytest.mark.parametrize("name", ["store.db", "compressed-store.db"])
@pytest.mark.parametrize("version", [1, 2])
def test_a_store_grows_while_others_have_it_open(version, name, tmp_path):
    path = copy_of(version, tmp_path, name)
    store, other, reader = (SequenceStore(path, read_only=each) for each in (False, False, True))
    selection = reader.select()
    other.delete([])
    assert (store.append(rows(3, 1)), other.append(rows(4, 1))) == (3, 4)
    store.replace(2, reward=7)
    check_whole(reader)
    assert listed(selection) == {0: rows(9, 2), 2: rows(2, 3)}
    other.reclaim()
    assert listed(reader.select(id__gt=0)) == {2: rows(2, 3), 3: rows(3, 1), 4: rows(4, 1)}
    assert format_version(path) == 2


def test_reclaiming_migrates_and_a_refused_write_does_not(tmp_path):
    store = SequenceStore(path := copy_of(1, tmp_path))
    with pytest.raises(InputError, match="shape"):
        store.append([1])
    assert format_version(path) == 1
    store.reclaim()
    assert (format_version(path), store.select().ids) == (2, [0, 2])


def test_a_migrated_store_notices_damage_to_new_values_and_to_all_metadata(tmp_path):
    with SequenceStore(path := copy_of(1, tmp_path)) as store:
        store.append([[1234.5, 0]])
    spoiled = path.read_bytes().replace(b"\0\x50\x9a\x44", b"\1\x50\x9a\x44")
    path.write_bytes(spoiled.replace("é2".encode(), "é3".encode()))
    for id in (2, 3):
        with pytest.raises(InputError, match=f"sequence {id} cannot be read"):
            store[id]


def test_a_process_of_version_1_goes_on_reading_and_cannot_write(tmp_path):
    store = SequenceStore(path := copy_of(1, tmp_path))
    with closing(sqlite3.connect(path)) as old:
        assert old.execute("SELECT size FROM store").fetchall() == [(2,)]
        store.append(rows(3, 1))
        assert old.execute("SELECT size FROM store").fetchall() == [(3,)]
        with pytest.raises(sqlite3.Error, match="upgrade w2v_input"):
            old.execute("UPDATE store SET oldest_version = 1")  # As its every write does.


@pytest.mark.slow
@pytest.mark.posix("fork")
def test_a_kill_at_any_statement_of_the_migration_leaves_one_version_whole(tmp_path):
    def append_until_killed(path, statements):
        store, count = SequenceStore(path), itertools.count()
        database = store._database._writer._opened()
        database.execute("PRAGMA cache_size = 1")  # So that uncommitted pages reach the log.
        database.set_trace_callback(
            lambda _: next(count) == statements and os.kill(os.getpid(), signal.SIGKILL)
        )
        store.append(rows(3, 1))

    for statements in itertools.count():
        path = copy_of(1, tmp_path)
        fork = multiprocessing.get_context("fork")
        child = fork.Process(target=append_until_killed, args=(path, statements))
        child.start()
        child.join()
        has_committed = child.exitcode == 0
        assert has_committed or child.exitcode == -signal.SIGKILL
        assert format_version(path) == 1 + has_committed
        with SequenceStore(path) as store:
            check_whole(store)
            assert store.append(rows(4, 1)) == 3 + has_committed
        if has_committed:
            break
    assert statements > 10
