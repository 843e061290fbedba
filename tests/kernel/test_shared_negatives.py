"""The step with shared negatives: against a plain statement of it, and through `fit`."""

import math
import os
import re
import subprocess
import sys
from itertools import pairwise
from unittest.mock import patch

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from w2v_input import Checkpoint, InputError, Word2Vec, from_shards, stage
from w2v_input._kernel import paging
from w2v_input._kernel.dealing import ABSENT, COHORT, Panels, SharedBlock
from w2v_input._kernel.shared_step import SharedKernel, Snapshot, round_rows
from w2v_input._kernel.simd import padded
from w2v_input._kernel.step import Arrays, Block, Threads, Update, Workers
from w2v_input._model.word2vec import parts_of
from w2v_input._staging.plan import Layout
from w2v_input._trainer.tensorflow_step import StackedBlock, descend_stacks, slices_for

RATE, NEGATIVE_WEIGHT, ROWS_EACH = 0.1, 3.0, 0.3
# Three cohorts. The last has a part of one team, and the counts are not in order.
COLUMNS = np.concatenate([[9, 2, 71, 38], np.random.default_rng(0).integers(1, 4, 2 * COHORT)])
SIZE = len(COLUMNS)


def as_bfloat16(table):
    bits = np.asarray(table, np.float32).view(np.uint32)
    return ((bits + 0x8000) & 0xFFFF0000).view(np.float32)


def spans_of(count):
    """A word's columns, by the panel that serves them: the first 16 singly, and then in twos."""
    spans = np.split(np.arange(count), [*range(1, 16), *range(16, count, 2)])
    return [span for span in spans if len(span)]


def groups_of(word, block, step):
    """The panels, with their columns, and the round of each of a word's moves."""
    cohorts = np.split(COLUMNS, range(COHORT, SIZE, COHORT))
    first = sum(len(spans_of(cohort.max())) for cohort in cohorts[: word // COHORT])
    panels = [(first + i, COLUMNS[:word].sum() + x) for i, x in enumerate(spans_of(COLUMNS[word]))]
    rounds = range(len(block.negatives) // 16)
    if step == "numba":
        return [([panel], round) for panel in panels for round in rounds]
    edges = [0, 1, 2, 3, *range(4, 16, 4), *range(16, 26, 2), *range(26, 100, 16)]
    stacks = [panels[start:stop] for start, stop in pairwise(edges)]
    return [(stack, round) for round in rounds for stack in stacks if stack]


def reference_half(moving, frozen, block, rates, ratio, step):
    moving, loss, weight = moving.copy(), 0, 0
    frozen = as_bfloat16(frozen) if step == "numba" else frozen
    for word in range(SIZE):
        for stack, round in groups_of(word, block, step):
            columns = np.concatenate([span for _, span in stack])
            panels = [panel for panel, span in stack for _ in span]  # Once for each column.
            positives = block.positives[2 * round :][:2, columns].ravel()
            ids = np.append(positives, block.negatives[16 * round :][:16, panels])
            y = np.arange(len(ids)) < len(positives)
            weights = np.where(
                y, 1, NEGATIVE_WEIGHT * block.rows_per_negative * ratio[word] / ratio[ids]
            )
            scores = frozen[ids] @ moving[word]
            errors = weights * (y - 1 / (1 + np.exp(-scores)))
            moving[word] += errors @ frozen[ids] / (1 / rates[word] + np.abs(errors).sum())
            loss += weights @ (np.logaddexp(0, scores) - y * scores)
            weight += weights.sum()
    return moving, np.array([loss, weight])


def random_block(positives):
    rng, panels = np.random.default_rng(1), Panels(Layout(COLUMNS, COHORT).targets())
    height = 16 * max(1, -(-positives // 2))
    cells = rng.integers(SIZE, size=(2, positives, COLUMNS.sum()), dtype=np.int32)
    negatives = rng.integers(SIZE, size=(height, len(panels.members)), dtype=np.int32)
    return SharedBlock(panels, *cells, negatives, np.float32(ROWS_EACH))


def one_step(block, weights, **options):
    """Fits two rows that stand for `block`."""
    model = Word2Vec(SIZE, weights[0].shape[1], negative_weight=NEGATIVE_WEIGHT)
    model = Word2Vec.from_config(model.get_config() | {"symmetric": True})
    model.compile(learning_rate=RATE, **options)
    model.set_weights(weights)
    targets, trainer = block.panels.targets, parts_of(model)[0]
    with trainer.fitting(1, 1, Workers()), patch.object(Panels, "deal", return_value=block):
        trainer.train(trainer.read(((targets, np.stack([targets] * 2)), np.ones((2, 1)))))
    return model.get_weights(), trainer.loss.result()


def random_weights(width, deviation):
    rng = np.random.default_rng(0)
    tables = rng.normal(0, deviation, (2, SIZE, width)).astype(np.float32)
    return [*tables, rng.uniform(0.5, 2, SIZE), np.arange(SIZE) % 3]


@pytest.mark.parametrize(
    ("step", "positives", "width", "deviation", "jit_compile"),
    [
        ("numba", 2, 100, 0.2, False),
        ("numba", 0, 1, 1, False),
        ("numba", 1, 16, 0.5, False),
        ("numba", 5, 20, 1, False),
        ("tensorflow", 5, 20, 1, False),
        pytest.param("tensorflow", 0, 1, 1, False, marks=pytest.mark.slow),
        pytest.param("tensorflow", 2, 100, 0.2, True, marks=pytest.mark.slow),
        pytest.param("tensorflow", 3, 2000, 0.05, True, marks=pytest.mark.slow),
    ],
)
def test_a_step_is_the_plain_statement(step, positives, width, deviation, jit_compile):
    block, weights = random_block(positives), random_weights(width, deviation)
    tables, loss = one_step(block, weights, step=step, threads=3, jit_compile=jit_compile)
    words, contexts, ratio, inertia = weights
    rates = RATE / (1 + inertia)
    words, totals = reference_half(words, contexts, block, rates, np.ones(SIZE), step)
    # Not against `words`: rounding to bfloat16 would magnify the least difference.
    block = block._replace(positives=block.reverse)
    contexts, _ = reference_half(contexts, tables[0], block, rates, ratio, step)
    np.testing.assert_allclose(tables[:2], [words, contexts], atol=1e-4)
    assert loss == pytest.approx(totals[0] / totals[1], rel=1e-4)


@given(
    st.lists(st.tuples(st.integers(1, 110), st.integers(1, 200)), min_size=1, max_size=6),
    st.integers(0, 100),
)
def test_slices_are_bounded_and_move_no_word_twice(runs, most_panels):
    columns = np.repeat(*zip(*runs, strict=True))
    targets, seen = Layout(columns, COHORT).targets(), []
    for slices in slices_for(Panels(targets), most_panels):
        _, stacks, _, depth, span = slices.columns.shape
        assert stacks == 1 or stacks * depth * span <= most_panels
        for words, own in zip(slices.words, slices.columns, strict=True):
            assert np.bincount(words[words != ABSENT]).max() == 1
            is_there = own != ABSENT
            assert (targets[own] == words[..., np.newaxis, np.newaxis])[is_there].all()
            seen.append(own[is_there])
    in_order = np.concatenate(seen)
    by_word = in_order[np.argsort(targets[in_order], kind="stable")]
    np.testing.assert_array_equal(by_word, np.arange(len(targets)))


@pytest.mark.slow
def test_the_tensorflow_step_holds_a_slice_of_vectors_and_has_loops_of_known_length():
    block, width = random_block(4), 64
    slices = slices_for(block.panels, most_panels=32)
    stacked = StackedBlock(slices, block.positives, block.negatives, np.float32(1), block.reverse)
    tables, ones = random_weights(width, 1)[:2], tf.ones(SIZE)
    tensors = tf.nest.map_structure(tf.constant, (stacked, *tables, ones, ones))
    compiled = tf.function(descend_stacks, autograph=False, jit_compile=True)
    program = compiled.experimental_get_compiler_ir(*tensors)(stage="optimized_hlo")
    shapes = re.findall(r"f32\[([\d,]+)\]", program)
    largest = max(math.prod(map(int, shape.split(","))) for shape in shapes)
    assert largest == 32 * COHORT * 2 * width
    loops = re.findall(r" while\(.*", program)
    assert loops
    assert all("known_trip_count" in loop for loop in loops)


@pytest.mark.parametrize(
    ("name", "part", "row"), [("targets", 0, 0), *[("contexts", 1, i) for i in (0, 1)]]
)
def test_ids_out_of_range_never_reach_the_kernel(model, dataset, name, part, row):
    inputs, labels = tf.nest.map_structure(np.array, next(iter(dataset)))
    inputs[part][row, -1] = 60
    with pytest.raises(InputError, match=f"{name}.*got 60"):
        model.fit(tf.data.Dataset.from_tensors((inputs, labels)), verbose=0)


def test_rare_rows_are_published_seldom_but_never_stay_stale_for_long():
    snapshot = Snapshot([padded(np.zeros((20_000, 1), np.float32))], folder=None)
    ages, shares = np.zeros(20_000), []
    for step in range(128):
        ages = np.where(snapshot.are_due(step), 0, ages + 1)
        assert not ages[:1024].any()
        assert ages.max() <= min(15, step / 4)
        shares.append(np.mean(ages == 0))
    assert shares[0] == 1
    assert 0.15 < min(shares[-16:]) <= max(shares[-16:]) < 0.19


def test_a_step_publishes_the_rows_that_are_due_and_no_others(monkeypatch):
    block, is_due = random_block(2), np.arange(SIZE) % 3 == 0
    *tables, ratio, damping = random_weights(20, 0.5)
    weights = Arrays(*map(padded, tables), np.float32(ratio), damping)
    snapshot = Snapshot(weights[:2], folder=None)
    monkeypatch.setattr(snapshot, "are_due", lambda step: is_due)
    kernel = SharedKernel(Update(1.0, symmetric=True), 20, Threads(2), block.panels)
    kernel.train(weights, snapshot, block, RATE, 0, Workers())
    for before, after, copy in zip(tables, weights, snapshot.tables, strict=False):
        expected = as_bfloat16(np.where(is_due[:, np.newaxis], after, padded(before)))
        np.testing.assert_array_equal((copy.astype(np.uint32) << 16).view(np.float32), expected)


def test_after_an_error_a_worker_takes_the_others_rows_from_the_snapshot():
    (model := Word2Vec(200, 5)).compile()
    start, trainer, workers = model.get_weights()[0], parts_of(model)[0], Workers()
    with trainer.fitting(1, 1, workers):
        workers.words, workers.stale_tables = slice(50, 120), trainer.weights.as_arrays()[:2]
        round_rows(padded(2 * start), trainer.weights.ensure_snapshot().tables[0])
    expected = np.vstack([as_bfloat16(2 * start[:50]), start[50:120], as_bfloat16(2 * start[120:])])
    np.testing.assert_array_equal(model.get_weights()[0], expected)


def fitted(staged, callbacks=(), threads=None, kind=Word2Vec, epochs=2, **options):
    model = kind.for_shards(staged, 20, **options)
    model.compile(threads=threads)
    data = from_shards(staged, rows_per_step=6)
    model.fit(data, epochs=epochs, verbose=0, callbacks=[*callbacks])
    return model


@pytest.fixture(scope="module")
def plain(wide_staged):
    return fitted(wide_staged, threads=1)


def assert_same(model, plain):
    assert all(map(np.array_equal, model.get_weights(), plain.get_weights()))
    assert model.history.history["loss"][-1] == plain.history.history["loss"][-1]


@pytest.mark.parametrize("threads", [2, 64])
def test_threads_change_nothing(wide_staged, plain, threads):
    assert_same(fitted(wide_staged, threads=threads), plain)


@pytest.mark.parametrize("buffer_bytes", [None, 1, 60_000])
def test_tables_on_disk_change_nothing(wide_staged, plain, tmp_path, monkeypatch, buffer_bytes):
    monkeypatch.setattr(paging, "buffer_bytes", lambda *_: buffer_bytes)
    assert_same(fitted(wide_staged, table_dir=tmp_path), plain)


@pytest.mark.parametrize("last_step", [6, 13])
@pytest.mark.slow
def test_a_run_resumes_with_its_stale_rows(wide_staged, plain, tmp_path, last_step):
    def stop(batch, logs):
        if saver.steps_done == last_step:
            raise KeyboardInterrupt

    saver, stopper = (
        Checkpoint(tmp_path, every=0),
        keras.callbacks.LambdaCallback(on_train_batch_begin=stop),
    )
    with pytest.raises(KeyboardInterrupt):
        fitted(wide_staged, [saver, stopper])
    with np.load(tmp_path / "checkpoint.npz") as saved:
        published = (saved["snapshot_0"][:, :20].astype(np.uint32) << 16).view(np.float32)
        assert 0.5 < np.mean(published == as_bfloat16(saved["weight_0"])) < 1
    assert_same(fitted(wide_staged, [Checkpoint(tmp_path)], table_dir=tmp_path / "disk"), plain)


def dealt(dataset):
    """Yields each element as a block, with what the panels get of it."""
    for (targets, contexts), labels in dataset.as_numpy_iterator():
        block = Block(targets[0], contexts, labels)
        yield block, Panels(block.targets).deal(block)


@pytest.mark.parametrize(("rows_per_step", "num_ns"), [(6, 1), (2, 1), (7, 1), (3, 4), (1000, 1)])
def test_the_panels_have_the_elements_own_pairs_and_weight(wide_staged, rows_per_step, num_ns):
    for block, shared in dealt(
        from_shards(wide_staged, rows_per_step=rows_per_step, num_ns=num_ns)
    ):
        is_positive = block.labels[:, 0] == 1
        np.testing.assert_array_equal(shared.positives, block.contexts[is_positive])
        assert shared.rows_per_negative * len(shared.negatives) == pytest.approx(sum(~is_positive))
        assert is_positive.all() or np.isin(shared.negatives, block.contexts[~is_positive]).all()


def test_the_negatives_follow_the_stored_ones_and_are_dealt_afresh(staged):
    blocks, shared = zip(*dealt(from_shards(staged, rows_per_step=6).repeat(4)), strict=True)
    expanded = [block.contexts[block.labels[:, 0] == 0] for block in blocks]
    negatives = [each.negatives for each in shared]
    assert len({each.tobytes() for each in negatives}) == len(negatives)
    shares = [np.bincount(np.ravel(each)) / np.size(each) for each in (expanded, negatives)]
    np.testing.assert_allclose(*shares, atol=0.005)


def test_a_subclass_with_its_own_step_gets_the_public_elements(staged):
    class Counting(Word2Vec):
        def train_step(self, data):
            (_, contexts), _ = data
            heights.append(len(contexts))
            return super().train_step(data)

    heights = []
    fitted(staged, kind=Counting, epochs=1)
    assert heights == [6] * 16


@pytest.mark.parametrize(
    ("rows", "epochs", "rate"), [(8, 2, 0.12), (272, 1, 0.12), (544, 2, 0.0424)]
)
@pytest.mark.slow
def test_a_longer_run_starts_at_a_lower_rate(tmp_path, rows, epochs, rate):
    model = fitted(stage([list("abcab")] * 5, tmp_path, rows=rows), epochs=epochs)
    assert parts_of(model)[0].schedule.start_rate == pytest.approx(rate, abs=1e-4)


@pytest.mark.slow
def test_a_narrowed_matrix_trains_each_word_as_a_full_one_does(sentences, tmp_path, monkeypatch):
    def cells_and_rates(folder):
        data = from_shards(stage(sentences, folder), rows_per_step=6)
        model = Word2Vec.for_shards(folder, 8)
        model.compile()
        model.fit(data, verbose=0)
        model.save(tmp_path / "model.keras")
        damping = Word2Vec.load(tmp_path / "model.keras").get_weights()[3]
        columns = np.bincount(next(iter(data))[0][0][0])
        return columns, len(data) * columns, parts_of(model)[0].schedule.start_rate / (1 + damping)

    full, *expected = cells_and_rates(tmp_path / "full")
    monkeypatch.setattr("w2v_input._staging.plan._WIDE", 1)
    narrow, *found = cells_and_rates(tmp_path / "narrow")
    assert narrow.sum() < full.sum() / 2
    np.testing.assert_allclose(found, expected, rtol=0.3)  # Columns are whole numbers.


def test_with_one_column_each_all_words_have_one_rate(sentences, tmp_path):
    folder = stage(sentences, tmp_path, one_column_per_word=True, rows=8)
    assert not Word2Vec.for_shards(folder, 8).get_weights()[3].any()


def test_frequent_words_learn_more_slowly_in_more_dimensions(staged):
    def divisors(vector_size):
        return 1 + Word2Vec.for_shards(staged, vector_size).get_weights()[3]

    (targets, _), _ = next(iter(from_shards(staged)))
    columns = np.bincount(targets)
    assert columns.max() > 1
    for vector_size, power in (20, 0.25), (100, 0.25), (300, 0.4):
        np.testing.assert_allclose(divisors(vector_size), columns**power)


@pytest.mark.slow
def test_shorter_epochs_do_not_make_the_run_longer(wide_staged):
    model = Word2Vec.for_shards(wide_staged, 20)
    model.compile()
    model.fit(from_shards(wide_staged, rows_per_step=6), epochs=34, steps_per_epoch=4, verbose=0)
    assert parts_of(model)[0].schedule.start_rate == pytest.approx(0.12)


@pytest.mark.parametrize("how", ["set", "load"])
def test_weights_that_a_callback_restores_reach_the_snapshot(wide_staged, plain, tmp_path, how):
    def restore(logs):
        if how == "set":
            return restorer.model.set_weights(plain.get_weights())
        return restorer.model.load_weights(tmp_path / "m.weights.h5")

    plain.save_weights(tmp_path / "m.weights.h5")
    restorer = keras.callbacks.LambdaCallback(on_train_begin=restore)
    expected = Word2Vec.for_shards(wide_staged, 20)
    expected.set_weights(plain.get_weights())
    expected.compile()
    expected.fit(from_shards(wide_staged, rows_per_step=6), verbose=0)
    assert_same(fitted(wide_staged, [restorer], epochs=1), expected)


@pytest.mark.slow
def test_a_run_that_compiles_gives_the_bytes_of_one_that_loads_the_cache(corpus_file, tmp_path):
    command = [sys.executable, "-m", "w2v_input", "train", corpus_file, "--rows", "16", "-o"]
    for name in ("cold", "warm"):
        variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        subprocess.run([*command, tmp_path / name], env=variables, check=True)
    assert len({path.read_bytes() for path in tmp_path.glob("*/vectors.bin")}) == 1


def test_a_weight_that_is_assigned_in_a_fit_reaches_the_snapshot(wide_staged):
    def change_by(assign):
        def hook(batch, logs):
            if batch == 5:
                assign(callback.model, [-table for table in callback.model.get_weights()[:2]])

        callback = keras.callbacks.LambdaCallback(on_train_batch_end=hook)
        return fitted(wide_staged, [callback], epochs=1)

    def by_variables(model, tables):
        for variable, table in zip(model.weights, tables, strict=False):
            variable.assign(table)

    def as_an_optimizer_does(model, tables):
        for variable, table in zip(model.weights, tables, strict=False):
            variable.value.assign(table)

    expected = change_by(Word2Vec.set_weights)
    for assign in (by_variables, as_an_optimizer_does):
        assert_same(change_by(assign), expected)
    only_read = change_by(lambda model, _: model.weights[0].numpy())
    assert_same(only_read, fitted(wide_staged, epochs=1))
