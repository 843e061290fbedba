import io
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gensim.models import Word2Vec as Gensim
from hypothesis import given
from hypothesis import strategies as st

from w2v_input._io import arrays
from w2v_input._staging import sampling
from w2v_input._staging.plan import SamplingOptions, full_columns, keep_probability, make_plan
from w2v_input._staging.sampling import PositiveSampler, sample_negatives


def plan_for(counts, **options):
    defaults = {"sample": 0, "ns_exponent": 0.75, "rows": None, "one_column_per_word": False}
    return make_plan(np.asarray(counts), SamplingOptions(**defaults | options))


def sampled(lines, window, stretch=10**9, bands=1, direction=0, **options):
    """The positive matrix and its plan."""
    ids = np.array([-1, *(word for line in lines for word in (*line, -1))], np.int32)
    counts = np.bincount(ids[ids >= 0])
    plan = plan_for(counts, **options)
    sampler = PositiveSampler(ids, counts, plan, window, 1, direction)
    edges = plan.layout.word_edges
    cuts = list(itertools.pairwise(sorted({0, *edges[:: -(-len(counts) // bands)], edges[-1]})))
    with ThreadPoolExecutor(2) as pool:
        assert sum(sampler.read(ids, cuts, stretch, io.BytesIO(), pool)) == len(ids)
    return np.hstack([sampler.sample(band) for band in cuts]), plan


def sampled_shares(lines, window, **options):
    matrix, plan = sampled(lines, window, **options)
    targets = plan.layout.targets()
    pairs = np.zeros((len(plan.keep),) * 2)
    np.add.at(pairs, (targets, matrix), 1)
    return pairs / pairs.sum(axis=1, keepdims=True), plan


def window_shares(lines, window, size):
    pairs = np.zeros((size, size))
    for line in lines:
        for distance in range(1, window + 1):
            weight = 1 / (1 + (distance - 1) * 5 / window)  # In a window of 5, 1 / distance.
            np.add.at(pairs, (line[:-distance], line[distance:]), weight)
    pairs += pairs.T
    return pairs / pairs.sum(axis=1, keepdims=True)


@pytest.fixture(scope="module")
def walks():
    """Lines whose words depend on the distance, so that wrong window weights show."""
    rng = np.random.default_rng(0)
    return [np.cumsum(rng.choice([1, 1, 1, 2], rng.integers(2, 12))) % 9 for _ in range(300)]


@pytest.mark.parametrize("window", [1, 3, 5, 50])
def test_positives_follow_the_weighted_window_counts(walks, window):
    shares, _ = sampled_shares(walks, window, rows=20_000)
    np.testing.assert_allclose(shares, window_shares(walks, window, 9), atol=0.005)


@given(st.lists(st.lists(st.integers(0, 5), min_size=2, max_size=9), min_size=1), st.integers(1, 9))
def test_any_corpus_gives_its_exact_window_counts(lines, window):
    words = sorted({word for line in lines for word in line})
    lines = [[words.index(word) for word in line] for line in lines]
    shares, _ = sampled_shares(lines, window, rows=50_000)
    expected = window_shares(lines, window, len(words))
    np.testing.assert_allclose(shares, expected, atol=0.005)
    assert not shares[expected == 0].any()


@given(st.lists(st.sets(st.integers(0, 29), min_size=2), min_size=1), st.sampled_from([7, 10**9]))
def test_a_whole_basket_is_the_context_and_counts_by_its_items(baskets, stretch):
    items = sorted(set().union(*baskets))
    lines = [[items.index(item) for item in basket] for basket in baskets]
    expected = np.zeros((len(items),) * 2)
    for line in lines:
        expected[np.ix_(line, line)] += (1 - np.eye(len(line))) / (len(line) - 1)
    shares, _ = sampled_shares(lines, None, rows=20_000, stretch=stretch)
    np.testing.assert_allclose(shares, expected / expected.sum(axis=1, keepdims=True), atol=0.01)


def test_the_ends_of_a_large_basket_are_found_without_reading_it(monkeypatch):
    class Counted(list):
        reads = 0

        def __getitem__(self, index):
            self.reads += 1
            return super().__getitem__(index)

    monkeypatch.setattr(arrays, "_SLICE_CELLS", 700)
    monkeypatch.setattr(sampling, "_sentence_within", sampling._sentence_within.py_func)
    sizes = [3, 5000, 1, 127, 128, 129, 2500, 2]
    ids = Counted([-1, *(word for size in sizes for word in (*range(size), -1))])
    long_sentences, first = sampling._measure_sentences(np.array(ids), sampling._LONG)[1], 1
    for size in sizes:
        for position in range(first, first + size):
            found = sampling._sentence_around.py_func(ids, long_sentences, position)
            assert found == (first, first + size - 1)
        first += size + 1
    assert ids.reads < 3 * len(ids)


def test_looking_up_a_baskets_ends_does_not_change_its_contexts(monkeypatch):
    baskets = [range(300), [1, 2], range(100, 500), [7], range(128)]
    looked_up, _ = sampled(baskets, None, stretch=250, rows=20)
    monkeypatch.setattr(sampling, "_LONG", 10**9)
    np.testing.assert_array_equal(sampled(baskets, None, rows=20)[0], looked_up)


def test_windows_are_read_at_offsets_past_32_bits(tmp_path):
    far = 2**32 + 5
    ids = np.memmap(tmp_path / "sparse", np.int32, "w+", shape=far + 3).view(np.ndarray)
    ids[far - 2 :] = [-1, 1, 2, 3, -1]
    ones = np.ones(4, np.int64)
    contexts, edges = np.empty(10, np.int32), np.zeros(2, np.int64)
    sampling._read_words(
        sampling._Windows(
            np.uint64(0), ones, ones, ones, 5, ones, 5, np.empty((0, 2), int), ones[:0]
        ),
        sampling._index_stretch(ids, far - 2, far + 3, 4, ThreadPoolExecutor(1)),
        np.zeros(4, sampling._CURSOR),
        2,
        contexts,
        edges,
    )
    del ids
    (tmp_path / "sparse").unlink()
    assert contexts[: edges[1]].tolist() == [~1, ~3]


def test_frequent_words_are_thinned_before_windows_are_taken(walks):
    lines = [np.ravel([(word, 9, 9) for word in line]) for line in walks]
    shares, plan = sampled_shares(lines, 2, sample=0.03, rows=10_000)
    rng = np.random.default_rng(1)
    thinned = [line[rng.random(len(line)) < plan.keep[line]] for line in lines * 100]
    assert plan.keep[9] < 0.3
    np.testing.assert_allclose(shares, window_shares(thinned, 2, 10), atol=0.01)


@pytest.mark.slow
@given(st.integers(1, 700), st.integers(1, 9), st.sampled_from([1, 3, 50]), st.booleans())
def test_cells_do_not_depend_on_bands_or_stretches(walks, stretch, bands, window, is_one_line):
    lines = [np.concatenate(walks[:90])] if is_one_line else walks[:90]
    options = {"sample": 0.02, "rows": 5 if stretch % 2 else 200}
    whole, _ = sampled(lines, window, **options)
    np.testing.assert_array_equal(sampled(lines, window, stretch, bands, **options)[0], whole)


@given(st.lists(st.integers(0, 12), min_size=1))
def test_the_longest_sentence_may_span_blocks(lengths):
    ids = np.array([-1, *(word for length in lengths for word in (*[0] * length, -1))], np.int32)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrays, "_SLICE_CELLS", 5)
        assert sampling._measure_sentences(ids, 1)[0] == max(lengths)


@pytest.mark.parametrize("rows", [5, 10, 20])
def test_windows_of_one_pattern_do_not_beat_with_the_cells(rows):
    """Each window gives exactly as many cells, so evenly spaced draws would skip some distances."""
    shares, _ = sampled_shares([range(11)] * 20_000, 5, rows=rows)
    np.testing.assert_allclose(shares[5], window_shares([range(11)], 5, 11)[5], atol=0.02)


def test_even_a_rare_word_gets_its_share_of_the_negatives():
    plan = plan_for(100_000 // np.arange(1, 20_001), rows=100)
    drawn = np.bincount(sample_negatives(plan, 1, (0, 1000)).ravel())
    expected = plan.noise * drawn.sum()
    assert expected[-1] < 3
    assert np.std(drawn / expected) < 0.25  # Independent draws have 0.5.


@pytest.mark.parametrize(
    ("tokens", "effort", "sample"),
    [
        (1e7, "normal", 3e-4),
        (2.5e7, "normal", 2e-4),
        (1e9, "normal", 1e-4),
        (1e7, "thorough", 1e-4),
    ],
)
def test_a_large_corpus_is_subsampled_more(tokens, effort, sample):
    counts = np.full(50_000, int(tokens) // 50_000)
    assert plan_for(counts, sample=None, effort=effort).sample == pytest.approx(sample)


def test_a_word_that_is_always_alone_gets_noise(walks):
    shares, plan = sampled_shares([*walks, *[[9]] * 50], 3)
    np.testing.assert_allclose(shares[9], plan.noise, atol=0.005)
    assert not shares[:9, 9].any()


@pytest.mark.parametrize("exponent", [0, 0.75, 1])
def test_negatives_follow_the_counts_to_a_power(exponent):
    counts = np.array([800, 150, 40, 10])
    draws = sample_negatives(plan_for(counts, ns_exponent=exponent), 1, (0, 200))
    expected = counts**exponent / np.sum(counts**exponent)
    np.testing.assert_allclose(np.bincount(draws.ravel()) / draws.size, expected, atol=0.005)


def test_subsampling_is_gensims():
    counts = np.array([9000, 700, 200, 90, 10])
    peer = Gensim(sample=1e-2)
    peer.build_vocab_from_freq({str(i): int(count) for i, count in enumerate(counts)})
    theirs = [peer.wv.get_vecattr(str(i), "sample_int") / 2**32 for i in range(len(counts))]
    np.testing.assert_allclose(keep_probability(counts, 1e-2), theirs, atol=1e-6)


def test_neighbours_share_draws_but_a_words_own_columns_never_do():
    layout = plan_for(100_000 // np.arange(1, 3000)).layout
    targets, draws = layout.targets(), layout.draw_of_column()
    assert len(set(zip(targets, draws, strict=True))) == len(targets)
    assert set(draws) == set(range(layout.cohort_edges[-1]))
    assert layout.cohort_edges[-1] < len(targets) / 2


def test_rows_grow_once_columns_fall_behind_the_corpus():
    small, large = (plan_for(n // np.arange(1, 3000)) for n in (10**4, 10**9))
    assert small.positive_rows == 272 < large.positive_rows


def test_an_index_made_in_pieces_lists_each_words_positions_in_order():
    ids = np.random.default_rng(0).integers(-1, 7, 5000, np.int32)
    _, start, offsets, edges = sampling._index_stretch(ids, 11, 4990, 8, ThreadPoolExecutor(3))
    for word, own in enumerate(np.split(offsets, edges[1:-1])):
        np.testing.assert_array_equal(start + own, 11 + np.flatnonzero(ids[11:4990] == word))


@pytest.mark.parametrize("direction", [1, -1])
def test_a_history_weighs_later_items_by_distance_and_earlier_ones_less(direction):
    matrix, plan = sampled([range(9), [9, 10]], 3, stretch=5, direction=direction, rows=20_000)
    shares = np.bincount(matrix[:, plan.layout.word_edges[2]], minlength=11) / len(matrix)
    before, after = (0.1, 1)[::direction]
    weights = np.array([before / 2, before, 0, after, after / 2, after / 3, *[0] * 5])
    np.testing.assert_allclose(shares, weights / weights.sum(), atol=0.005)


@pytest.mark.parametrize(("words", "width"), [(100_000, 1 << 21), (2_000_000, 8_000_000)])
def test_a_large_corpus_gets_more_rows_in_place_of_wider_ones(words, width):
    counts = 2_000_000_000 // np.arange(10, 10 + words)
    plan, full = plan_for(counts), full_columns(counts, 0)
    assert full.sum() > 3 * width
    assert plan.layout.columns.min() >= 1
    assert plan.layout.columns.sum() == pytest.approx(width, rel=0.05)
    cells = max(272 * full.sum(), 6 * counts.sum())
    assert plan.positive_rows * plan.layout.columns.sum() == pytest.approx(cells, rel=0.01)
