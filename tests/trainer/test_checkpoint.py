import keras
import numpy as np
import pytest
import tensorflow as tf

from w2v_input import Checkpoint, InputError, Word2Vec, from_matrices, from_shards
from w2v_input._cli.profile import stock_model
from w2v_input._trainer import checkpoint

POSITIVE, NEGATIVE = np.random.default_rng(0).integers(30, size=(2, 6, 30))


class Interrupt(keras.callbacks.Callback):
    """Ctrl-C, after this many steps that did work."""

    def __init__(self, saver, steps):
        super().__init__()
        self.saver, self.steps = saver, steps

    def on_train_begin(self, logs=None):
        self.last = self.saver.steps_done + self.steps

    def on_train_batch_begin(self, batch, logs=None):
        if self.saver.steps_done == self.last:
            raise KeyboardInterrupt


def own_model(step="numba", threads=None, learning_rate=None, vector_size=20):
    model = Word2Vec(30, vector_size)
    model.compile(step=step, threads=threads, learning_rate=learning_rate)
    return model


def own_pairs(positive=POSITIVE, **options):
    return from_matrices(positive, NEGATIVE, **{"rows_per_step": 5} | options)


def same_weights(first, second):
    return all(map(np.array_equal, first.get_weights(), second.get_weights()))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "options", "stride"),
    [
        ("numba", {}, 1),
        ("tensorflow", {}, 4),
        ("numba", {"rows_per_step": None, "mix": "random"}, 14),
        ("numba", {"rows_per_step": None, "batch_size": 50}, 5),
    ],
)
def test_a_run_stopped_again_and_again_ends_as_a_plain_one(tmp_path, step, options, stride):
    plain, dataset = own_model(step), own_pairs(**options)
    expected = plain.fit(dataset, epochs=3, verbose=0).history["loss"]
    losses, stops = [], 0
    record = keras.callbacks.LambdaCallback(on_epoch_end=lambda _, log: losses.append(log["loss"]))
    while True:
        model, saver = own_model(step, threads=1 + stops % 3), Checkpoint(tmp_path, every=0)
        try:
            model.fit(
                dataset, epochs=3, verbose=0, callbacks=[saver, record, Interrupt(saver, stride)]
            )
            break
        except KeyboardInterrupt:
            stops += 1
    assert stops == (3 * len(dataset) - 1) // stride
    assert same_weights(model, plain)
    assert losses == expected


@pytest.mark.slow
def test_the_same_objects_resume_and_a_finished_run_only_restores(staged, tmp_path, contents):
    plain, model, later = (Word2Vec.for_shards(staged, 20) for _ in range(3))
    for each in (plain, model, later):
        each.compile()
    plain.fit(from_shards(staged, rows_per_step=6), epochs=3, verbose=0)
    dataset, saver = from_shards(staged, rows_per_step=6), Checkpoint(tmp_path, every=0)
    with pytest.raises(KeyboardInterrupt):
        model.fit(dataset, epochs=3, verbose=0, callbacks=[saver, Interrupt(saver, 37)])
    assert model.fit(dataset, epochs=3, callbacks=[saver]).epoch == [2]
    assert same_weights(model, plain)
    finished = contents(tmp_path)
    assert later.fit(dataset, epochs=3, callbacks=[saver]).epoch == []
    assert same_weights(later, plain)
    assert contents(tmp_path) == finished


def test_a_run_that_a_callback_stops_is_saved_there(tmp_path):
    model, plain, saver = own_model(), own_model(), Checkpoint(tmp_path)
    stop = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: setattr(model, "stop_training", batch == 1)
    )
    model.fit(own_pairs(), epochs=2, verbose=0, callbacks=[saver, stop])
    assert saver.steps_done == 2
    model = own_model()
    assert model.fit(own_pairs(), epochs=2, verbose=0, callbacks=[saver]).epoch == [0, 1]
    plain.fit(own_pairs(), epochs=2, verbose=0)
    assert same_weights(model, plain)


def test_saves_are_spaced_by_what_they_cost(tmp_path, monkeypatch):
    """On a clock by which a step takes 10 seconds and a save 1."""
    now, saves, save = [0], [], checkpoint.write_npz

    def slow_save(*args, **kwargs):
        save(*args, **kwargs)
        saves.append(now[0])
        now[0] += 1

    monkeypatch.setattr(checkpoint, "monotonic", lambda: now[0])
    monkeypatch.setattr(checkpoint, "write_npz", slow_save)
    tick = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda batch, logs: now.append(now.pop() + 10)
    )
    own_model().fit(own_pairs(rows_per_step=1), verbose=0, callbacks=[tick, Checkpoint(tmp_path)])
    assert saves == [10, 61, 112, 123]


def test_saves_take_place_in_the_callbacks_own_hooks(tmp_path):
    """So a subclass can time them. Keras's history already has the epoch by then."""
    seen, file = [], tmp_path / "checkpoint.npz"

    class Watched(Checkpoint):
        def on_epoch_end(self, epoch, logs=None):
            seen.append((len(self.model.history.epoch), file.exists()))
            super().on_epoch_end(epoch, logs)
            seen.append((len(self.model.history.epoch), file.exists()))

    own_model().fit(own_pairs(), verbose=0, callbacks=[Watched(tmp_path, every=999)])
    assert seen == [(1, False), (1, True)]


@pytest.fixture
def saved(tmp_path):
    own_model().fit(own_pairs(), verbose=0, callbacks=[Checkpoint(tmp_path)])
    return tmp_path


def test_other_data_or_settings_are_refused_with_both_values(saved, contents):
    before = contents(saved)
    for model, dataset, epochs, cause in [
        (own_model(), own_pairs(), 2, "epochs was 1 and is now 2"),
        (own_model(vector_size=8), own_pairs(), 1, "vector_size was 20 and is now 8"),
        (own_model(learning_rate=0.1), own_pairs(), 1, "was not set and is now 0.1"),
        (own_model(), own_pairs(seed=4), 1, "dataset.seed was 1 and is now 4"),
        (own_model(), own_pairs(rows_per_step=None, batch_size=9), 1, "now .*batch_size=9"),
        (own_model(), own_pairs(POSITIVE[::-1]), 1, "data was 6 .*sha256 .* is now 6 .*sha256"),
    ]:
        with pytest.raises(InputError, match=cause):
            model.fit(dataset, epochs=epochs, callbacks=[Checkpoint(saved)])
    assert contents(saved) == before


@pytest.mark.slow
def test_the_rate_that_the_run_chose_may_be_spelled_out(saved):
    for rate in (0.2, None):
        model = own_model(learning_rate=rate)
        assert model.fit(own_pairs(), callbacks=[Checkpoint(saved)]).epoch == []


def test_a_damaged_checkpoint_is_named(saved):
    data = (saved / "checkpoint.npz").read_bytes()
    for damaged in (b"", data[:-30], data[:4000] + bytes([data[4000] ^ 1]) + data[4001:]):
        (saved / "checkpoint.npz").write_bytes(damaged)
        with pytest.raises(InputError, match=r"checkpoint\.npz' is damaged"):
            own_model().fit(own_pairs(), callbacks=[Checkpoint(saved)])


def test_what_could_not_resume_exactly_is_refused(tmp_path):
    for model, dataset, options, cause in [
        (own_model(), own_pairs().take(2), {}, "just as from_shards"),
        (own_model(), own_pairs(), {"steps_per_epoch": 2}, "steps_per_epoch=2"),
        (stock_model(30, 4), own_pairs(as_pairs=True), {"shuffle": False}, "Word2Vec only"),
    ]:
        with pytest.raises(InputError, match=cause):
            model.fit(dataset, callbacks=[Checkpoint(tmp_path)], **options)


def test_the_global_seed_does_not_make_it_other_data(saved):
    tf.random.set_seed(5)
    try:
        assert own_model().fit(own_pairs(), callbacks=[Checkpoint(saved)]).epoch == []
    finally:
        tf.random.set_seed(None)


def test_a_finished_run_gives_the_best_weights_again(staged, tmp_path):
    def words(**stopping):
        model = Word2Vec.for_shards(staged)
        model.compile()
        # By the highest loss, the first epoch is the best.
        stop = keras.callbacks.EarlyStopping("loss", patience=9, mode="max", **stopping)
        callbacks = [stop, Checkpoint(tmp_path / str(len(stopping)))]
        model.fit(from_shards(staged, rows_per_step=6), epochs=2, verbose=0, callbacks=callbacks)
        return model.get_weights()[0]

    best = words(restore_best_weights=True)
    assert not np.array_equal(best, words())
    np.testing.assert_array_equal(words(restore_best_weights=True), best)
