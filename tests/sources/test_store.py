import os
import pickle
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from w2v_input import InputError, SequenceStore


@pytest.fixture(params=[False, True], ids=["plain", "compressed"])
def store(request, tmp_path):
    name = "a störe#%41.db" if os.name == "nt" else "a störe?#%41.db"
    return SequenceStore(tmp_path / name, compress=request.param)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.db"


def rows(number, length):
    return np.c_[np.full(length, number), np.arange(1, length + 1)].astype("f4")


def listed(selection):
    return dict(zip(selection.ids, (each.tolist() for each in selection), strict=True))


@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f2", "f4", ">f8"])
@pytest.mark.parametrize("shape", [(7,), (7, 3), (1, 2, 3)])
def test_sequences_come_back_as_they_went_in(store, dtype, shape):
    array = np.asfortranarray((np.random.default_rng(0).random(shape) * 100).astype(dtype))
    metadata = {"array": 'é"\\', "n": 2**63 - 1, "x": 0.1, "no": None, "tags": [{"a": True}]}
    assert store.append(array, **metadata) == 0
    reopened = SequenceStore(store._path, read_only=True)
    np.testing.assert_array_equal(reopened[0], array.astype(array.dtype.name), strict=True)
    assert (reopened.metadata(0), len(reopened), list(reopened)) == (metadata, 1, [0])


@given(st.lists(st.tuples(st.sampled_from("aaermdc"), st.integers(0, 99)), max_size=25))
def test_behaves_as_a_dict_with_a_history(tmp_path_factory, operations):
    store, now, history = SequenceStore(tmp_path_factory.mktemp("store") / "s.db"), {}, {}
    used = []
    for operation, number in operations:
        array = rows(number, 1 + number)
        if operation == "a":
            used.append(store.append(array))
            now[used[-1]] = array.tolist()
        elif operation == "e":
            used += store.extend([array, array])
            now |= dict.fromkeys(used[-2:], array.tolist())
        elif operation == "c":
            store.reclaim(kept := store.version - number % (store.version + 1))
            history = {version: then for version, then in history.items() if version >= kept}
        elif now and operation == "r":
            store.replace(id := sorted(now)[number % len(now)], array)
            now[id] = array.tolist()
        elif now and operation == "m":
            store.replace(id := sorted(now)[number % len(now)], priority=number)
            assert store.metadata(id) == {"priority": number}
        elif now:
            store.delete(id := sorted(now)[number % len(now)])
            del now[id]
        history[store.version] = dict(now)
    assert used == list(range(len(used)))
    assert (len(store), [id in store for id in used]) == (len(now), [id in now for id in used])
    assert {id: store[id].tolist() for id in store} == now
    assert {version: listed(store.select(version)) for version in history} == history


def test_replace_keeps_the_metadata_that_is_not_named(store):
    store.append([1], a=1, b=2)
    store.replace(0, [2, 3], b=5)
    assert (store[0].tolist(), store.metadata(0)) == ([2, 3], {"a": 1, "b": 5})


@pytest.mark.parametrize("id", [1, -1, 2**70, "0", 0.0, None])
def test_an_unknown_id_is_a_key_error(store, id):
    store.append([1])
    for use in (store.__getitem__, store.metadata, store.delete, lambda id: store.replace(id, [1])):
        with pytest.raises(KeyError, match="there is no sequence"):
            use(id)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda s: s.append(np.zeros((3, 5))), r"the store's shape \(2,\), got \(5,\)"),
        (lambda s: s.append([[0.1, 0]]), "holds float32, which has no 0.1"),
        (lambda s: s.append([[2**40 + 1, 0]]), "which has no 1099511627777"),
        (lambda s: s.append([[1, 2], [3]]), "one shape"),
        (lambda s: s.append([]), "some rows"),
        (lambda s: s.append([["a", "b"]]), "booleans, integers or floats"),
        (lambda s: s.append(rows(1, 1), length=3), "its own 'length'"),
        (lambda s: s.append(rows(1, 1), a__b=3), "double underscore"),
        (lambda s: s.append(rows(1, 1), a=np.nan), "'a' must be None"),
        (lambda s: s.append(rows(1, 1), a=b"x"), "'a' must be None"),
        (lambda s: s.append(rows(1, 1), a={1: 2}), "'a' must be None"),
        (lambda s: s.append(rows(1, 1), a=np.datetime64(0, "ns")), "'a' must be None"),
        (lambda s: s.append(rows(1, 1), a=(loop := [], loop.append(loop))), "contains itself"),
        (lambda s: s.extend([rows(1, 1), [1]]), "at index 1"),
        (lambda s: s.extend([rows(1, 1)] * 2, [{}]), "more sequences"),
        (lambda s: s.extend([rows(1, 1)], [{}, {}]), "more dicts"),
        (lambda s: s.append(rows(1, 1), version=3), "its own 'version'"),
        (lambda s: s.append(rows(1, 1), metadata={}), "as keywords"),
        (lambda s: s.delete([False]), "got a boolean"),
        (lambda s: s.delete(np.array([False])), "got a boolean"),
        (lambda s: s.replace(0, [1]), "shape"),
        (lambda s: s.delete([0, 1]), "no sequence 1"),
        (lambda s: s.reclaim(2**70), "keep_version must be at most"),
        (lambda s: SequenceStore(s._path, read_only=True).delete(0), "read_only"),
        (lambda s: SequenceStore(s._path, dtype=int), "made with dtype=float32"),
    ],
)
def test_a_refused_write_changes_nothing(path, write, message):
    store = SequenceStore(path)
    store.append(rows(0, 2))
    with pytest.raises(InputError, match=message):
        write(store)
    assert (store.version, listed(store.select())) == (1, {0: rows(0, 2).tolist()})
    assert store.append(rows(1, 1)) == 1


def test_a_store_that_a_reader_made_takes_the_first_writers_options(path):
    reader = SequenceStore(path)
    SequenceStore(path, dtype="float16", compress=True).append([0.1])
    assert reader[0].dtype == np.float16


def test_a_version_is_a_whole_commit(store):
    store.extend([[1], [2], [3]])
    store.delete(store.select(id__gt=0))
    assert [store.select(version=v).ids for v in range(3)] == [[], [0, 1, 2], [0]]


def test_a_chosen_dtype_rounds_floats_but_never_overflows(path):
    store = SequenceStore(path, dtype="float16")
    assert store[store.append([0.1])] == np.float16(0.1)
    with pytest.raises(InputError, match="has no 100000"):
        store.append([1e5])
    with pytest.raises(InputError, match="has no -1"):
        SequenceStore(path.with_name("ids.db"), dtype="uint64").append([-1])


TRICK = "x' OR '1'='1'; DROP TABLE sequences; --"


@pytest.mark.parametrize(
    ("query", "ids"),
    [
        ({"v": 1}, [0]),
        ({"v": "1"}, [2]),
        ({"v": 0.1 + 0.2}, [1]),
        ({"v": None}, [4]),
        ({"v__ne": None}, [0, 1, 2, 3, 5]),
        ({"v__ne": 1}, [1, 2, 3, 4, 5]),
        ({"v__gt": 0.3}, [0, 1]),
        ({"v__le": np.float32(0.5)}, [1]),
        ({"v__ge": "2"}, [3]),
        ({"v__lt": "z"}, [2, 3]),
        ({"v": "[1]"}, []),
        ({"v__in": np.array([1, 7])}, [0]),
        ({"v__in": (TRICK, None)}, [3, 4]),
        ({"v__in": []}, []),
        ({"v": TRICK}, [3]),
        ({TRICK: True}, [4]),
        ({"ü.[0] $": False}, [4]),
        ({"id": "1"}, []),
        ({"id__in": ["1"]}, []),
        ({"length__ge": 2, "id__in": range(3)}, [1, 2]),
    ],
    ids=str,
)
def test_queries(path, query, ids):
    store = SequenceStore(path)
    metadata = [{"v": 1}, {"v": 0.1 + 0.2}, {"v": "1"}, {"v": TRICK}]
    metadata += [{TRICK: True, "ü.[0] $": False}, {"v": [1]}]
    store.extend([rows(0, n) for n in range(1, 7)], metadata)
    assert store.select(**query).ids == ids


@pytest.mark.parametrize(
    "query", [{"v__like": 1}, {"v": [1]}, {"v__in": "ab"}, {"v__gt": None}], ids=str
)
def test_a_wrong_query_is_named(path, query):
    with pytest.raises(InputError, match=next(iter(query))):
        SequenceStore(path).select(**query)


@pytest.mark.parametrize("name", ["self", "query", "array", "cls"])
def test_metadata_may_share_a_name_with_a_parameter(path, name):
    store = SequenceStore(path)
    store.extend([[0], [1]])
    store.replace(store.append([2], **{name: 0}), **{name: 1})
    assert store.select(**{name: 1}).ids == [2]


def test_a_query_past_the_limits_of_sqlite_is_refused(path):
    try:
        assert SequenceStore(path).select(**{f"a{i}": 1 for i in range(1100)}).ids == []
    except InputError as error:  # Most builds stop at 1,000 terms.
        assert "too large" in str(error)


def test_padded_batches_hold_like_lengths(store):
    lengths = np.random.default_rng(0).integers(1, 1000, 1000)
    store.extend(rows(i, n) for i, n in enumerate(lengths))
    widths, cells = [], 0
    for values, sizes, ids in store.select().batches(
        8, fields=("values", "length", "id"), pad_value=-1
    ):
        for padded, size, id in zip(values, sizes, ids, strict=True):
            np.testing.assert_array_equal(padded[:size], rows(id, lengths[id]))
            assert (padded[size:] == -1).all()
        widths.append(values.shape[1])
        cells += values[..., 0].size
    assert cells < 1.15 * lengths.sum()
    assert len(set(widths)) < 30
    assert abs(np.corrcoef(widths, range(len(widths)))[0, 1]) < 0.3


def test_ragged_batches_are_ragged_tensors(store):
    store.extend([rows(i, 1 + i) for i in range(5)], [{"name": f"n{i}"} for i in range(5)])
    batches = store.select().batches(5, "ragged", fields={"x": "values", "y": ("id", "name")})
    [batch] = batches.dataset()
    ids, names = (each.numpy().tolist() for each in batch["y"])
    assert isinstance(batch["x"], tf.RaggedTensor)
    assert batch["x"].to_list() == [rows(id, 1 + id).tolist() for id in ids]
    assert names == [b"n%d" % id for id in ids]


def test_batches_that_are_kept_are_not_overwritten(store):
    store.extend(rows(i, 3) for i in range(60))
    kept = [batch[0] for batch in store.select().batches(1, shuffle=False)]
    np.testing.assert_array_equal(kept, [rows(i, 3) for i in range(60)])


def test_windows_start_anywhere_afresh_and_short_sequences_are_padded(store):
    store.extend([rows(0, 8), rows(1, 8), rows(2, 2)])
    batches = store.select().batches(3, "windows", window=4, shuffle=False)
    starts = set()
    for _ in range(200):
        [(first, second, short)] = batches
        start = int(first[0, 1]) - 1
        np.testing.assert_array_equal(first, rows(0, 8)[start : start + 4])
        assert short.tolist() == [[2, 1], [2, 2], [0, 0], [0, 0]]
        starts.add((start, second[0, 1]))
    assert len(starts) == 25


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fields": "label"}, r"sequence 1 has no 'label'; select\(label__ne=None\)"),
        ({"fields": "mixed"}, "neither all numbers nor all text"),
        ({"fields": ()}, "fields must be names"),
        ({"layout": "windows"}, "window must be"),
        ({"window": 3}, "window applies to"),
        ({"pad_value": -1}, "pad_value"),
        ({"pad_value": 10**30}, "pad_value"),
        ({"pad_value": "0"}, "pad_value"),
        ({"rank": 0, "world_size": 2}, "the same version"),
    ],
)
def test_wrong_batches_are_refused(path, options, message):
    store = SequenceStore(path, dtype="uint8")
    store.extend([[1], [2]], [{"label": 1, "mixed": 1}, {"mixed": "a"}])
    with pytest.raises(InputError, match=message):
        store.select().batches(2, **options)
    with pytest.raises(InputError, match="no sequences"):
        store.select(label=2).batches(2)


@pytest.mark.torch
@pytest.mark.parametrize("workers", [0, 2])
def test_an_epoch_keeps_its_snapshot_and_the_next_follows(store, workers):
    store.extend(rows(i, 1) for i in range(200))
    batches = store.select().batches(1, follow=True)
    loader = batches.loader(workers, **{"persistent_workers": True} if workers else {})
    served = []
    for batch in loader:
        if not served:
            store.delete(range(100))
            store.replace(100, rows(-1, 1))
            store.append(rows(200, 1))
        served.append(int(batch[0, 0, 0]))
    assert sorted(served) == list(range(200))
    assert sorted(int(batch[0, 0, 0]) for batch in loader) == [-1, *range(101, 201)]


def test_a_replay_buffer_reclaims_and_resumes_between_epochs(store):
    batches = None
    for turn in range(3):
        store.delete(store.select())
        store.extend([rows(turn, 1)] * 4, [{"reward": turn or 0.5}] * 4)
        if batches is None:
            batches = store.select().batches(4, fields="reward", follow=True)
        [rewards] = batches
        assert (rewards.dtype, batches.version) == (np.float64, store.version)
        store.reclaim(batches.version)
    state = batches.state_dict()
    resumed = store.select().batches(4, fields="reward", follow=True)
    store.delete(store.select())
    store.append(rows(0, 1), reward=7)
    store.reclaim()
    resumed.load_state_dict(state)
    assert (resumed.epoch, [each.tolist() for each in resumed]) == (3, [[7]])
    store.append(rows(0, 1), reward=0.5)
    with pytest.raises(InputError, match=r"'reward' was int64 .* now float64"):
        list(resumed)


def test_reclaiming_shrinks_the_file_and_is_noticed_by_what_needed_the_space(store):
    store.extend(np.random.default_rng(0).random((100, 5000)))
    selection = store.select()
    state = selection.batches(4).state_dict() | {"step": 1}
    store.delete(range(90))
    store.reclaim(selection.version)
    assert len(list(selection)) == 100
    store.reclaim()
    assert sum(file.stat().st_size for file in Path(store._path).parent.iterdir()) < 500_000
    for use in (
        lambda: list(selection),
        lambda: selection.batches(4, fields="label"),
        lambda: store.select(selection.version),
        lambda: store.select().batches(4).load_state_dict(state),
    ):
        with pytest.raises(InputError, match=r"reclaim\(\)"):
            use()


def test_a_state_whose_sequences_are_all_reclaimed_names_that(store):
    store.extend([[1], [2]])
    state = store.select().batches(1).state_dict() | {"step": 1}
    store.delete([0, 1])
    store.append([3])
    store.reclaim()
    with pytest.raises(InputError, match=r"no longer has version 1, as after reclaim\(\)"):
        store.select().batches(1).load_state_dict(state)


def test_there_is_no_padding_on_disk_and_compression_pays(tmp_path):
    lengths = np.random.default_rng(0).integers(100, 10_000, 50)
    arrays = [np.arange(5 * n, dtype="f4").reshape(n, 5) for n in lengths]
    for compress, most in {False: 1.05, True: 0.2}.items():
        with SequenceStore(tmp_path / f"{compress}", compress=compress) as store:
            store.extend(arrays)
        assert os.path.getsize(tmp_path / f"{compress}") < most * 20 * lengths.sum()
    assert sorted(os.listdir(tmp_path)) == ["False", "True"]


def run_sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute(statement)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_text("some notes\n" * 50), "is not a sequence store"),
        (lambda path: run_sql(path, "PRAGMA application_id = 0"), "is not a sequence store"),
        (lambda path: run_sql(path, "PRAGMA user_version = 3"), "version 3.*upgrade"),
        (lambda path: os.truncate(path, 30_000), "is damaged"),
        (lambda path: run_sql(path, "UPDATE contents SET data = x'00'"), "is damaged"),
        (lambda path: run_sql(path, "DELETE FROM store"), "is damaged"),
    ],
)
def test_another_or_a_damaged_file_is_named_and_left_alone(store, spoil, message):
    store.append(np.random.default_rng(0).random(9000))
    store.close()
    spoil(path := Path(store._path))
    before = path.read_bytes()
    with pytest.raises(InputError, match=message), SequenceStore(path) as opened:
        opened[0]
    assert path.read_bytes() == before


def test_a_reader_makes_no_store(path):
    with pytest.raises(InputError, match="there is no store"):
        SequenceStore(path, read_only=True)


def test_a_store_opens_in_a_folder_that_cannot_be_written(path, monkeypatch):
    with SequenceStore(path) as store:
        store.append([1])
    monkeypatch.setattr(os, "access", lambda *_: False)  # Root may write anywhere.
    reader = SequenceStore(path, read_only=True)
    assert (reader[0].tolist(), os.listdir(path.parent)) == ([1], [path.name])


def test_a_copy_without_a_log_can_be_written(path):
    with SequenceStore(path) as store:
        store.append([1])
    run_sql(path, f"VACUUM INTO '{path}.copy'")
    copy = SequenceStore(f"{path}.copy")
    assert (copy.append([2]), listed(copy.select())) == (1, {0: [1], 1: [2]})


@pytest.mark.parametrize(("options", "level"), [({}, 2), ({"sync": False}, 1)])
def test_a_write_waits_for_the_disk_by_default(tmp_path, options, level):
    """SQLite syncs its log in every commit at level 2, FULL, and only in checkpoints at level 1."""
    with SequenceStore(tmp_path / "a.db", **options) as store:
        for each in (store, pickle.loads(pickle.dumps(store))):
            each.append([1])
            assert each._database.write(lambda db: db.execute("PRAGMA synchronous").fetchone()) == (
                level,
            )


def test_a_mask_is_not_dropped(tmp_path):
    with SequenceStore(tmp_path / "store.db") as store, pytest.raises(InputError, match="no mask"):
        store.append(np.ma.array([1, 2], mask=[False, True]))


def test_a_wrong_compress_makes_no_store(tmp_path):
    with pytest.raises(InputError, match="True or False"):
        SequenceStore(tmp_path / "store.db", compress="no")
    assert not any(tmp_path.iterdir())
