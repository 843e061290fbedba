import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from w2v_input import InputError, from_matrices, from_shards, write_shards
from w2v_input._cluster.exchange import even_edges
from w2v_input._data.dataset import origin_of
from w2v_input._staging import shards as tiles


@given(st.lists(st.integers(1, 50) | st.integers(1, 5000), min_size=1), st.data())
def test_every_worker_gets_ids_and_no_more_than_it_must(costs, data):
    workers = data.draw(st.integers(1, len(costs)))
    edges = even_edges(np.array(costs), workers)
    assert (edges[0], edges[-1], len(edges)) == (0, len(costs), workers + 1)
    assert min(np.diff(edges)) > 0
    assert max(np.add.reduceat(costs, edges[:-1])) <= sum(costs) / workers + max(costs)


def test_more_workers_than_ids():
    with pytest.raises(InputError, match="3 workers cannot share 2 ids"):
        even_edges(np.ones(2, int), 3)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["shards", "cached", "arrays", "mapped"])
@pytest.mark.parametrize("mix", ["exact", "random"])
def test_a_share_has_the_wholes_rows_in_their_order(tmp_path, monkeypatch, kind, mix):
    monkeypatch.setattr(tiles, "TILE_BYTES", 80)
    matrices = np.random.default_rng(0).integers(0, 100, (2, 600, 100))
    if kind == "mapped":
        np.save(tmp_path / "both.npy", matrices)
        matrices = np.load(tmp_path / "both.npy", mmap_mode="r")
    options = {"rows_per_step": 70, "mix": mix}
    whole = (
        from_matrices(*matrices, **options)
        if kind in ("arrays", "mapped")
        else from_shards(write_shards(tmp_path, *matrices), cache=kind == "cached", **options)
    )
    share = origin_of(whole).share(columns := slice(33, 47))
    for (ours, labels), (all_, expected) in zip(share.repeat(2), whole.repeat(2), strict=True):
        np.testing.assert_array_equal(np.vstack(ours)[:, columns], np.vstack(all_)[:, columns])
        np.testing.assert_array_equal(labels, expected)
