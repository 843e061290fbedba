"""What every source of rows promises."""

from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
import tensorflow as tf

from w2v_input import InputError, from_matrices, from_shards, write_shards
from w2v_input._cli.profile import stock_model
from w2v_input._data import dataset as mixing
from w2v_input._staging import shards as tiles

MIXES = ["exact", "random"]
# A row starts with its own number: 0 to 9 are positive, 10 to 29 negative.
ROWS = (np.arange(30)[:, np.newaxis] + np.arange(40) ** 2) % 40
POSITIVE, NEGATIVE = ROWS[:10], ROWS[10:]


@pytest.fixture(scope="module", params=["shards", "cached shards", "arrays", "mapped files"])
def source(request, tmp_path_factory):
    """Small tiles and chunks, so that blocks straddle them."""
    folder = tmp_path_factory.mktemp("source")
    with (
        patch.multiple(tiles, TILE_BYTES=64, _MIN_TILE_ROWS=3, _TILES_PER_SHARD=2),
        patch.object(mixing, "_CELLS_AT_ONCE", 3 * 40),
    ):
        if "shards" in request.param:
            write_shards(folder, POSITIVE, NEGATIVE)
            yield partial(from_shards, folder, cache="cached" in request.param)
        elif request.param == "arrays":
            yield partial(from_matrices, POSITIVE, NEGATIVE)
        else:
            np.save(folder / "positive.npy", POSITIVE)
            np.save(folder / "negative.npy", NEGATIVE.astype(np.uint8))
            yield partial(from_matrices, folder / "positive.npy", str(folder / "negative.npy"))


def epoch(dataset):
    """Each row's number and label, once the row is seen to be whole and beside the right words."""
    served = []
    for (targets, contexts), labels in dataset.as_numpy_iterator():
        parts = (part.reshape(-1, 40) for part in np.broadcast_arrays(targets, contexts, labels))
        for words, row, row_labels in zip(*parts, strict=True):
            assert list(words) == list(range(40))
            assert list(row) == list(ROWS[row[0]])
            [label] = set(row_labels)
            served.append((row[0], label))
    return served


@pytest.mark.parametrize("mix", MIXES)
@pytest.mark.parametrize(
    ("num_ns", "rows_per_step", "as_pairs"),
    [(1, None, False), (3, None, True), (3, 1, False), (3, 8, False), (1, 7, True)],
)
def test_an_epoch_has_each_positive_once_and_each_negative_num_ns_times(
    source, mix, num_ns, rows_per_step, as_pairs
):
    dataset = source(num_ns=num_ns, rows_per_step=rows_per_step, mix=mix, as_pairs=as_pairs)
    expected = [(row, 1) for row in range(10)] + [(row, 0) for row in range(10, 30)] * num_ns
    assert sorted(epoch(dataset)) == sorted(expected)
    assert len(dataset) == -(-len(expected) // (rows_per_step or 1))


@pytest.mark.slow
@pytest.mark.parametrize("mix", MIXES)
def test_epochs_differ_and_follow_from_the_seed(source, mix):
    def two_epochs(seed, **options):
        dataset = source(mix=mix, seed=seed, **options)
        return [tuple(epoch(dataset)) for _ in range(2)]

    first = two_epochs(1)
    assert first == two_epochs(1, rows_per_step=4)
    assert len({*first, *two_epochs(2)}) == 4


def pairs(dataset):
    batches = ((*ids, labels) for ids, labels in dataset.as_numpy_iterator())
    return [pair for batch in batches for pair in zip(*batch, strict=True)]


@pytest.mark.slow
def test_batches_have_each_pair_once_in_an_order_that_follows_from_the_seed(source):
    dataset = source(num_ns=2, batch_size=70)
    expected = [(word, row[word], 1) for row in POSITIVE for word in range(40)]
    expected += [(word, row[word], 0) for row in NEGATIVE for word in range(40)] * 2
    first, second = pairs(dataset), pairs(dataset)
    assert sorted(first) == sorted(second) == sorted(expected)
    assert len(dataset) == 29
    assert {int(np.sum(labels)) for _, labels in dataset.take(28)} == {14}
    assert second != first == pairs(source(num_ns=2, batch_size=9))
    assert first != pairs(source(num_ns=2, batch_size=70, seed=2))


@pytest.mark.parametrize("rows", [(1, 1), (1, 300), (300, 1)])
def test_batches_end_rightly_whatever_the_share_of_a_label(rows, monkeypatch):
    monkeypatch.setattr(mixing, "_CELLS_AT_ONCE", 50)
    served = pairs(from_matrices(*(np.zeros((n, 1), int) for n in rows), batch_size=7))
    assert sorted(served) == [(0, 0, 0)] * rows[1] + [(0, 0, 1)] * rows[0]


@pytest.mark.parametrize("options", [{"rows_per_step": 6}, {"mix": "random"}])
def test_options_of_rows_do_not_go_with_batches(options):
    with pytest.raises(InputError, match=f"(?=.*batch_size).*{next(iter(options))}"):
        from_matrices(POSITIVE, NEGATIVE, batch_size=8, **options)


def test_repeating_gives_new_epochs_too(source):
    served = epoch(source(rows_per_step=6).repeat(2))
    assert served[:30] != served[30:]


@pytest.mark.parametrize(("mix", "is_even"), [("exact", True), ("random", False)])
def test_only_the_exact_mix_gives_every_step_the_same_share(source, mix, is_even):
    dataset = source(num_ns=2, rows_per_step=5, mix=mix)
    assert ({int(np.sum(labels)) for _, labels in dataset} == {1}) == is_even


@pytest.mark.parametrize(
    ("options", "shapes"),
    [
        ({}, [[(40,)] * 3] * 30),
        ({"as_pairs": True}, [[(40, 1)] * 3] * 30),
        ({"rows_per_step": 12}, [[(1, 40), (n, 40), (n, 1)] for n in (12, 12, 6)]),
        ({"rows_per_step": 1000}, [[(1, 40), (30, 40), (30, 1)]]),
        ({"rows_per_step": 20, "as_pairs": True}, [[(800, 1)] * 3, [(400, 1)] * 3]),
        ({"batch_size": 700}, [[(700,)] * 3, [(500,)] * 3]),
        ({"batch_size": 10**6, "as_pairs": True}, [[(1200, 1)] * 3]),
    ],
)
def test_shapes_and_types(source, options, shapes):
    elements = [tf.nest.flatten(element) for element in source(**options)]
    assert [[part.shape for part in element] for element in elements] == shapes
    assert {part.dtype for part in elements[0]} == {tf.int32}


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"rows_per_step": 4, "as_pairs": True}])
def test_a_stock_model_trains_on_it(source, options):
    history = stock_model(40, 8).fit(source(**options), epochs=2, shuffle=False, verbose=0).history
    assert history["loss"][1] < history["loss"][0]


@pytest.mark.parametrize(
    "options",
    [{"num_ns": 0}, {"rows_per_step": 0}, {"batch_size": 0}, {"mix": "even"}, {"seed": -1}],
)
def test_senseless_options_are_named(source, options):
    [(name, value)] = options.items()
    with pytest.raises(InputError, match=f"{name} must.*{value}"):
        source(**options)


@pytest.mark.parametrize(
    "options", [*({"rows_per_step": 6, "mix": mix} for mix in MIXES), {"batch_size": 8}]
)
def test_the_graph_calls_no_python(source, options):
    serialized = source(**options)._as_serialized_graph().numpy()
    graph = tf.compat.v1.GraphDef.FromString(serialized)
    nodes = [*graph.node, *(node for f in graph.library.function for node in f.node_def)]
    ops = " ".join({node.op for node in nodes})
    assert "PrefetchDataset" in ops
    assert "PyFunc" not in ops
    assert "GeneratorDataset" not in ops
