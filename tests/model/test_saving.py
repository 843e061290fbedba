import keras
import numpy as np
import pytest
import tensorflow as tf

from w2v_input import InputError, Recommender, Vectors, Word2Vec, from_shards


def assert_same_weights(first, second):
    for ours, theirs in zip(first.get_weights(), second.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("load", [Word2Vec.load, keras.models.load_model])
@pytest.mark.slow
def test_a_loaded_model_trains_on_as_the_saved_one_does(model, dataset, staged, tmp_path, load):
    model.fit(dataset, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = load(tmp_path / "model.keras")
    assert loaded.vectors.index_to_key == model.vectors.index_to_key
    np.testing.assert_array_equal(loaded.vectors.vectors, model.vectors.vectors)
    for each in (model, loaded):
        each.fit(from_shards(staged, rows_per_step=6, seed=2), verbose=0)
    assert_same_weights(loaded, model)


def test_an_uncompiled_model_saves(tmp_path):
    model = Word2Vec(7, 3, negative_weight=2, seed=9)
    model.save(tmp_path / "model.keras")
    loaded = Word2Vec.load(tmp_path / "model.keras")
    assert loaded.get_config() == model.get_config()
    assert_same_weights(loaded, model)


@pytest.mark.parametrize("name", ["model.keras", "model.weights.h5"])
@pytest.mark.slow
def test_a_checkpoint_in_mid_fit_holds_the_current_tables(model, dataset, tmp_path, name):
    checkpoint = keras.callbacks.ModelCheckpoint(tmp_path / name, save_weights_only="h5" in name)
    model.fit(dataset, callbacks=[checkpoint], verbose=0)
    other = Word2Vec(60, 20, seed=2)
    other.load_weights(tmp_path / name)
    assert_same_weights(other, model)


def test_a_tensorflow_checkpoint_after_an_epoch_holds_the_current_tables(model, dataset, tmp_path):
    checkpoint, path = tf.train.Checkpoint(model), str(tmp_path / "checkpoint")
    write = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: checkpoint.write(path))
    model.fit(dataset, callbacks=[write], verbose=0)
    other = Word2Vec(60, 20, seed=2)
    tf.train.Checkpoint(other).read(path).expect_partial()
    assert_same_weights(other, model)


@pytest.mark.parametrize(("path", "cause"), [("no.keras", "missing"), (__file__, "not the .keras")])
def test_load_names_a_wrong_file(path, cause):
    with pytest.raises(InputError, match=cause):
        Word2Vec.load(path)


@pytest.mark.slow
def test_backup_and_restore_resumes_at_the_next_epoch(model, dataset, tmp_path):
    def interrupt(epoch, logs):
        if epoch == 2:
            raise KeyboardInterrupt

    def fit(each, *callbacks):
        backup = keras.callbacks.BackupAndRestore(str(tmp_path / "backup"))
        return each.fit(dataset, epochs=3, callbacks=[backup, *callbacks], verbose=0)

    with pytest.raises(KeyboardInterrupt):
        fit(model, keras.callbacks.LambdaCallback(on_epoch_begin=interrupt))
    fresh = Word2Vec(60, 20)
    fresh.compile()
    check = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda *_: assert_same_weights(fresh, model)
    )
    assert fit(fresh, check).epoch == [2]


def test_a_newer_format_is_refused_by_its_number():
    with pytest.raises(InputError, match="version 4"):
        Word2Vec.from_config(Word2Vec(5).get_config() | {"format_version": 4})


def test_a_variable_that_was_taken_earlier_follows_the_kernel(dataset):
    model = Word2Vec(60, 20)
    model.compile(step="numba")
    words, before = model.weights[0], model.get_weights()[0]
    model.train_on_batch(*next(iter(dataset)))
    assert not np.array_equal(words.numpy(), before)
    np.testing.assert_array_equal(words.numpy(), model.get_weights()[0])
    model.train_on_batch(*next(iter(dataset)))
    words.assign(before)
    np.testing.assert_array_equal(model.get_weights()[0], before)


def test_the_older_format_of_keras_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"name a \.keras file"):
        Word2Vec(5, 4).save(tmp_path / "model.h5")


@pytest.mark.parametrize("load", [Word2Vec.load, Vectors.load, Recommender.load])
def test_an_unfinished_run_is_named(load, tmp_path):
    (tmp_path / ".unfinished").mkdir()
    with pytest.raises(InputError, match="holds an unfinished run"):
        load(tmp_path)
