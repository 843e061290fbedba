"""A damaged store gives what was written, or an `InputError`. It never gives something else."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import w2v_input
from w2v_input import InputError, SequenceStore
from w2v_input._sources import store_format

VALUES_READS = (
    lambda store: store[7],
    lambda store: list(store.select()),
    lambda store: list(store.select().batches(4)),
    lambda store: list(store.select().batches(4, "ragged")),
    lambda store: list(store.select().batches(4, "windows", window=1)),
    lambda store: w2v_input.stage(store, f"{store._path}.staged"),
)
ENTRY_READS = (
    lambda store: store[7],
    lambda store: store.metadata(7),
    lambda store: store.select(name="n7"),
    lambda store: store.replace(7, more=1),
    lambda store: store.reclaim(),
)
NAMED = "is damaged.*sequence 7 cannot be read"


@pytest.fixture
def store(request, tmp_path):
    store = SequenceStore(tmp_path / "s.db", compress=getattr(request, "param", False))
    store.extend(np.arange(90).reshape(9, 10), [{"name": f"n{i}"} for i in range(9)])
    return store


def run_sql(store, script):
    with closing(sqlite3.connect(store._path)) as database:
        database.create_function("flip", 1, lambda data: data[:-1] + bytes([data[-1] ^ 1]))
        database.create_function("crc32c", 1, store_format.crc32c)
        database.executescript(script)


@pytest.mark.parametrize(
    "store", [False, pytest.param(True, marks=pytest.mark.slow)], indirect=True
)
@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE contents SET data = flip(data) WHERE content = 7",
        "REPLACE INTO contents SELECT 7, data FROM contents WHERE content = 6",
        "UPDATE contents SET data = CAST(data AS TEXT) WHERE content = 7",
        "DELETE FROM contents WHERE content = 7",
    ],
)
def test_damaged_values_are_named_by_every_read(store, damage):
    run_sql(store, damage)
    for read in VALUES_READS:
        with pytest.raises(InputError, match=NAMED):
            read(store)
    assert store[8].tolist() == list(range(80, 90))
    store.replace(7, [1])
    assert len(list(store.select())) == 9


def test_a_length_that_overflows_is_refused_despite_its_checksum(store):
    lengthen = "UPDATE sequences SET length = length + (1 << 61) WHERE id = 7"
    run_sql(store, f"{lengthen}; UPDATE sequences SET checksum = {store_format._CHECKSUM}")
    for read in ENTRY_READS[:3]:
        with pytest.raises(InputError, match=NAMED):
            read(store)


def test_a_dataset_names_damaged_values(store):
    run_sql(store, "UPDATE contents SET data = flip(data) WHERE content = 7")
    with pytest.raises(tf.errors.InvalidArgumentError, match=NAMED):
        list(store.select().batches(4).dataset())


@pytest.mark.parametrize(
    "change",
    [
        """metadata = '{"name":"n6"}'""",
        "metadata = CAST(x'7bff7d' AS TEXT)",
        "length = 1 << 40",
        "born = 3",
        "content = 6",
        "content_checksum = -1",
        "checksum = NULL",
    ],
)
def test_a_damaged_entry_is_named_and_can_be_deleted(store, change):
    earlier = store.select()
    run_sql(store, f"UPDATE sequences SET {change} WHERE id = 7")
    for read in (*ENTRY_READS, lambda _: earlier.batches(4, fields="name")):
        with pytest.raises(InputError, match=NAMED):
            read(store)
    store.delete(7)
    assert (list(store), len(store)) == ([0, 1, 2, 3, 4, 5, 6, 8], 8)
    with pytest.raises(InputError, match="removed version 1"):
        store.select(1)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("UPDATE sequences SET retired = 0 WHERE id = 7", NAMED),
        ("DELETE FROM sequences WHERE id = 0", "entries are missing"),
        *(
            (f"DROP TRIGGER stop_version_1; UPDATE store SET {change}", "`store` is malformed")
            for change in ("dtype = 'uint64'", "row_shape = '[1]'", "next_id = 8", "key_sum = NULL")
        ),
    ],
)
def test_a_query_notices_lost_sequences_and_changed_settings(store, damage, message):
    run_sql(store, damage)
    with pytest.raises(InputError, match=message):
        store.select(name="n3")


def test_a_sequence_that_the_index_has_lost_does_not_pass_for_deleted(store):
    store.close()
    entry = b"\x03\x01\x01\x07\x07"  # Of the index: a record's header, the id and the key.
    data = Path(store._path).read_bytes()
    assert data.count(entry) == 1
    Path(store._path).write_bytes(data.replace(entry, b"\x03\x01\x01\x06\x07"))
    with pytest.raises(InputError, match="is damaged"):
        _ = 7 in store
