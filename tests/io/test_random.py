from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from w2v_input._io.compiling import chances, permutation, permuted


@given(st.integers(1, 5000), st.integers(0, 2**63 - 1))
def test_an_order_that_is_never_built_has_everything_once(count, seed):
    assert sorted(permuted(np.arange(count), count, seed)) == list(range(count))


@pytest.mark.parametrize("order", [permutation, lambda n, seed: permuted(np.arange(n), n, seed)])
def test_every_order_is_as_likely(order):
    seeds = np.random.default_rng(0).integers(2**63, size=4800).tolist()
    counts = Counter(tuple(order(4, seed)) for seed in seeds)
    assert len(counts) == 24
    assert sum((count - 200) ** 2 / 200 for count in counts.values()) < 50  # Chi-squared, 23.


def test_an_order_reaches_across_a_huge_range():
    assert np.ptp(permuted(np.arange(100), 10**15, 1)) > 0.9e15


def test_a_keys_chance_does_not_depend_on_the_others():
    assert (
        chances(np.array([5, 9]), 1)[1]
        == chances(np.array([9]), 1)[0]
        != chances(np.array([9]), 2)[0]
    )
