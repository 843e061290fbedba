"""What every source promises, in NumPy, Keras and PyTorch."""

import itertools
import json
import os
import pickle
import subprocess
import sys
import threading
import time

import keras
import numpy as np
import optree
import pytest
import tensorflow as tf

from w2v_input import Batches, InputError, SequenceStore

COUNT = 203
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def plain(batch):
    """Nested lists, whichever framework the batch is from."""

    def lists(column):
        if isinstance(column, tf.RaggedTensor):
            return [column.values.numpy().tolist(), column.row_splits.numpy().tolist()]
        values = column if isinstance(column, list) else np.asarray(column).tolist()
        return [[each.decode() if isinstance(each, bytes) else each for each in values]]

    columns = optree.tree_leaves(batch, is_leaf=lambda node: isinstance(node, list))
    return [each for column in columns for each in lists(column)]


def epoch(batches):
    return [plain(batch) for batch in batches]


def order(kind, batches):
    return [number for batch in batches for number in kind.numbers(batch)]


def test_each_sample_comes_once_in_full_batches(kind):
    batches = kind.open(batch_size=10)
    served = [kind.numbers(batch) for batch in batches]
    assert sorted(number for batch in served for number in batch) == list(range(COUNT))
    assert sorted(map(len, served)) == [3] + [10] * 20
    assert len(batches) == 21


def test_a_batch_follows_from_seed_epoch_and_step(kind):
    batches = kind.open(batch_size=10, threads=1)
    first, second = epoch(batches), epoch(batches)
    assert first != second
    assert epoch(kind.open(batch_size=10, threads=3)) == first
    later = kind.open(batch_size=10)
    later.set_epoch(1)
    assert epoch(later) == second
    assert epoch(kind.open(batch_size=10, seed=2)) not in (first, second)


def test_without_shuffling_the_order_is_the_datas(kind):
    assert order(kind, kind.open(batch_size=10, shuffle=False)) == list(range(COUNT))


@pytest.mark.parametrize(("ranks", "batch_size"), [(2, 101), (3, 7), (4, 50), (5, 2), (7, 1000)])
def test_ranks_get_disjoint_complete_shares_with_equal_steps(kind, ranks, batch_size):
    shares = [kind.open(batch_size=batch_size, rank=r, world_size=ranks) for r in range(ranks)]
    for _ in range(2):
        served = [[kind.numbers(batch) for batch in share] for share in shares]
        assert {len(share) for share in served} == {len(share) for share in shares}
        assert len({len(share) for share in served}) == 1
        assert all(1 <= len(batch) <= batch_size for share in served for batch in share)
        assert sorted(n for share in served for batch in share for n in batch) == list(range(COUNT))


def test_more_ranks_than_samples_are_refused(make):
    with pytest.raises(InputError, match=r"each of 5 ranks must take 1 steps.*fewer ranks"):
        make(4).open(batch_size=2, rank=0, world_size=5)


@pytest.mark.slow
@pytest.mark.parametrize("place", [{}, {"rank": 1, "world_size": 3}])
def test_resumes_at_every_step(kind, place):
    batches = kind.open(batch_size=16, **place)
    states, served = [json.dumps(batches.state_dict())], []
    for _ in range(2):
        for batch in batches:
            served.append(plain(batch))
            states.append(json.dumps(batches.state_dict()))
    for done, state in enumerate(states[:-1]):
        resumed = kind.open(batch_size=16, **place)
        resumed.load_state_dict(json.loads(state))
        assert (resumed.epoch, resumed.step) == divmod(done, len(batches))
        rest = epoch(resumed)
        assert rest + (epoch(resumed) if resumed.epoch < 2 else []) == served[done:]


def test_one_ranks_state_resumes_another(kind):
    first, second = (kind.open(batch_size=9, rank=rank, world_size=2) for rank in (0, 1))
    next(iter(first))
    whole = epoch(second)
    second.load_state_dict(first.state_dict())
    assert epoch(second) == whole[1:]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"batch_size": 11}, "batch_size was 10 and is now 11"),
        ({"seed": 2}, "seed was 1 and is now 2"),
        ({"shuffle": False}, "shuffle was True and is now False"),
        ({"rank": 0, "world_size": 2}, "world_size was 1 and is now 2"),
    ],
)
def test_does_not_resume_with_other_settings(kind, change, message):
    state = kind.open(batch_size=10).state_dict()
    with pytest.raises(InputError, match=message):
        kind.open(**{"batch_size": 10} | change).load_state_dict(state)


def test_resumes_on_its_snapshot_or_not_at_all(kind, request):
    batches = kind.open(batch_size=10)
    running = iter(batches)
    next(running)
    state, rest = batches.state_dict(), epoch(running)
    kind.grow()
    resumed = kind.open(batch_size=10)
    if "store" in request.node.name:
        resumed.load_state_dict(state)
        assert epoch(resumed) == rest
    else:
        with pytest.raises(InputError, match=r"data was 203 .* and is now 204 "):
            resumed.load_state_dict(state)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 2}, "upgrade"), ({"step": 21}, "at most 20"), ({"options": 1}, "state_dict")],
)
def test_a_wrong_state_changes_nothing(kind, change, message):
    batches = kind.open(batch_size=10)
    with pytest.raises(InputError, match=message):
        batches.load_state_dict(batches.state_dict() | {"epoch": 5} | change)
    assert epoch(batches) == epoch(kind.open(batch_size=10))


def test_a_state_must_have_a_version(kind):
    batches = kind.open(batch_size=10)
    state = batches.state_dict()
    del state["version"]
    with pytest.raises(InputError, match="state_dict"):
        batches.load_state_dict(state)


@pytest.mark.parametrize(
    "served", [iter, pytest.param(Batches.loader, marks=pytest.mark.torch)], ids=["numpy", "torch"]
)
def test_a_peek_takes_nothing(kind, served):
    reference, batches = kind.open(batch_size=10), kind.open(batch_size=10)
    list(itertools.islice(running := iter(reference), 4))
    batches.load_state_dict(reference.state_dict())
    next(iter(batches.dataset()))
    list(itertools.islice(served(batches), 2))
    assert epoch(batches) == epoch(running)
    with pytest.warns(UserWarning, match="keep one iterator"):
        for _ in range(11):
            next(iter(batches))


def test_the_place_in_a_job_comes_from_torchrun(kind, monkeypatch):
    expected = epoch(kind.open(batch_size=10, rank=1, world_size=2))
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert epoch(kind.open(batch_size=10)) == expected


def test_a_pass_that_is_broken_off_ends_its_epoch_and_its_threads(kind):
    batches, threads = kind.open(batch_size=10), set(threading.enumerate())
    list(itertools.islice(batches, 3))
    batches.dataset()
    assert (batches.epoch, batches.step) == (0, 3)
    assert sorted(order(kind, batches)) == list(range(COUNT))
    assert (batches.epoch, batches.step) == (2, 0)
    for thread in set(threading.enumerate()) - threads:
        thread.join(30)
    assert set(threading.enumerate()) <= threads


@pytest.mark.parametrize(
    "wrong",
    [{"batch_size": 0}, {"seed": -1}, {"rank": 1}, {"rank": 2, "world_size": 2}, {"threads": 0}],
    ids=str,
)
def test_a_wrong_option_is_named(kind, wrong):
    with pytest.raises(InputError, match=next(iter(wrong))):
        kind.open(**{"batch_size": 10} | wrong)


def test_the_dataset_serves_the_same_epochs(kind):
    batches, dataset = kind.open(batch_size=40), kind.open(batch_size=40).dataset()
    expected = [epoch(batches), epoch(batches)]
    assert len(dataset) == 6
    assert [epoch(dataset), epoch(dataset)] == expected
    endless = kind.open(batch_size=40).dataset(repeat=True)
    assert endless.cardinality() == tf.data.INFINITE_CARDINALITY
    assert epoch(endless.take(12)) == expected[0] + expected[1]


class Counter(keras.Model):
    """Counts the samples that `fit` gives it."""

    def __init__(self):
        super().__init__()
        self.compile(jit_compile=False)
        self.built, self.total = True, tf.Variable(0, dtype=tf.int64)

    def train_step(self, batch):
        last = tf.nest.flatten(batch)[-1]
        return {"samples": self.total.assign_add(tf.shape(last, tf.int64)[0])}


@pytest.mark.slow
def test_fit_stops_and_resumes_at_the_exact_step(kind):
    batches, model, states = kind.open(batch_size=29), Counter(), []

    def save(step, logs):
        time.sleep(0.01)  # Time enough for tf.data to run ahead, if it would.
        states.append(batches.state_dict())

    saver = keras.callbacks.LambdaCallback(on_train_batch_end=save)
    model.fit(batches.dataset().map(lambda *batch: batch), epochs=2, verbose=0, callbacks=[saver])
    assert [(s["epoch"], s["step"]) for s in states] == [divmod(n, 7) for n in range(1, 15)]
    assert model.total.numpy() == 2 * COUNT

    batches.load_state_dict(states[2])
    rest = batches.dataset()
    model.fit(rest, verbose=0)
    assert model.total.numpy() == 3 * COUNT - 3 * 29
    with pytest.raises(tf.errors.OpError, match="made for 4 steps, and epoch 1 has 7"):
        epoch(rest)


@pytest.mark.torch
@pytest.mark.parametrize(
    "options",
    [{}, {"num_workers": 3}, {"num_workers": 2, "persistent_workers": True}],
    ids=["threads", "workers", "persistent"],
)
def test_the_loader_serves_the_same_epochs_and_keeps_the_position(kind, options):
    import torch

    reference, batches = kind.open(batch_size=16), kind.open(batch_size=16)
    expected = [epoch(reference) for _ in range(3)]
    loader = batches.loader(**options)
    assert isinstance(loader, torch.utils.data.DataLoader)
    assert len(loader) == 13
    assert epoch(loader) == expected[0]
    for step, batch in enumerate(loader, 1):
        assert all(isinstance(each, torch.Tensor | str) for each in optree.tree_leaves(batch))
        if step == 5:
            break
    state = batches.state_dict()
    assert epoch(loader) == expected[2]
    batches.load_state_dict(state)
    assert epoch(loader) == expected[1][5:]


@pytest.mark.torch
@pytest.mark.parametrize("workers", [0, 2])
def test_collate_fn_gets_whole_batches(kind, workers):
    loader = kind.open(batch_size=16).loader(workers, collate_fn=optree.tree_leaves)
    for leaves, batch in zip(loader, kind.open(batch_size=16).loader(), strict=True):
        for got, expected in zip(leaves, optree.tree_leaves(batch), strict=True):
            np.testing.assert_array_equal(got, expected)


@pytest.mark.torch
def test_a_second_set_of_workers_is_refused(kind):
    import torch

    dataset = kind.open(batch_size=16).loader().dataset
    with pytest.raises(InputError, match=r"give num_workers to loader\(\)"):
        list(torch.utils.data.DataLoader(dataset, batch_size=None, num_workers=1))


def test_what_goes_to_a_spawned_worker_holds_no_data(make):
    batches = make(5000).open(batch_size=16)
    next(iter(batches))
    assert len(pickle.dumps(batches._source.read)) < 2000


SCRIPT = """
import sys, numpy as np, torch, w2v_input

def main(rank):
    torch.distributed.init_process_group("gloo", "file:///{folder}/group", rank=rank, world_size=2)
    store = w2v_input.SequenceStore("store.db")
    for batches in (
        w2v_input.SampledLookups("lists.txt", "table.npy", k=1, batch_size=2),
        w2v_input.ChunkedFiles("table.npy", "npy", batch_size=2),
        store.select(store.version).batches(2),
    ):
        loader = batches.loader(1, multiprocessing_context="spawn")
        print(*(int(row.sum()) for x in loader for row in (x[1] if type(x) is tuple else x)))
    print("tensorflow" in sys.modules)

if __name__ == "__main__":
    main(int(sys.argv[1]))
"""


@pytest.mark.torch
def test_spawned_workers_under_torch_distributed_need_no_tensorflow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if os.name != "nt":
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    table = np.arange(11, dtype="f4")[:, None]
    np.save("table.npy", table)
    (tmp_path / "lists.txt").write_text("".join(f"{i} | 0\n" for i in range(11)))
    SequenceStore("store.db").extend(table)
    (tmp_path / "script.py").write_text(SCRIPT.format(folder=tmp_path.as_posix().lstrip("/")))
    ranks = [
        subprocess.Popen([sys.executable, "script.py", rank], stdout=subprocess.PIPE, text=True)
        for rank in "01"
    ]
    *shares, imported = zip(*(rank.communicate()[0].splitlines() for rank in ranks), strict=True)
    assert imported == ("False", "False")
    assert [sorted(map(int, " ".join(each).split())) for each in shares] == [list(range(11))] * 3
