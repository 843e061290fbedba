"""What each released format version wrote must open whole. Never rewrite these files."""

import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

from w2v_input import (
    Checkpoint,
    InputError,
    Recommender,
    TextEncoder,
    TextLookup,
    Vectors,
    Word2Vec,
    from_shards,
    read_vocabulary,
    train,
)
from w2v_input._cli.main import main

WORDS = ["thé", "cat", "sat", "dog"]
POSITIVE = [(1, 0, 3, 0), (1, 2, 0, 2)]
# Each row sorted, as it is dealt afresh.
NEGATIVE = [[0, 0, 0, 1], [0, 1, 2, 2], [0, 1, 2, 3], [0, 1, 2, 3]]


def copy_of(version, tmp_path):
    return shutil.copytree(Path(__file__).with_name(f"version-{version}"), tmp_path / str(version))


@pytest.fixture
def stored(tmp_path):
    """Version 2 left staged folders and parts as they were."""
    return copy_of(1, tmp_path)


def test_shards(stored):
    served = [(y[0], *row) for (_, row), y in from_shards(stored / "staged").as_numpy_iterator()]
    assert sorted(row[1:] for row in served if row[0]) == POSITIVE
    assert sorted(sorted(row[1:]) for row in served if not row[0]) == NEGATIVE
    assert Word2Vec.for_shards(stored / "staged").vectors.index_to_key == WORDS


def test_the_layers_for_raw_text(tmp_path):
    """Of the, new_york and café, whose vectors are the axes."""
    texts = np.array(["New York", "CAFÉ!"], object)
    for path, kind in [
        (copy_of(1, tmp_path) / "text-encoder.keras", TextEncoder),
        (copy_of(2, tmp_path) / "text-lookup.keras", TextLookup),
    ]:
        model = keras.models.load_model(path)
        assert isinstance(model.layers[0], kind)
        np.testing.assert_allclose(model.predict(texts, verbose=0).squeeze(), np.eye(3)[1:], 1e-6)


def test_a_validation_set(stored, tmp_path):
    """Of the line "dog naps cat", for the staged folder of version 1."""
    dataset = from_shards(copy_of(3, tmp_path) / "validation")
    served = [(*words, *row) for (words, row), y in dataset.as_numpy_iterator() if y[0]]
    assert served == [(1, 3, 3, 1)] * 2
    model = Word2Vec.for_shards(stored / "staged", 3)
    model.compile()
    assert model.evaluate(dataset, verbose=0) == pytest.approx(np.log(2), abs=0.01)


def test_a_model_with_subwords_a_phrase_and_outside_vectors(tmp_path):
    folder = copy_of(2, tmp_path) / "with-subwords"
    Word2Vec.load(folder).save(alone := tmp_path / "alone.keras")
    models = folder, alone, folder.with_name("stored-subwords.keras")
    for vectors in (Vectors.load(folder), *(Word2Vec.load(each).vectors for each in models)):
        assert vectors.tokenize("In New York") == ["in", "new_york"]
        assert vectors.get_vecattr("is", "count") == 28
        np.testing.assert_allclose(vectors[["old", "cats"]], [[3, 3], [0.283, 0]], atol=2e-3)
    assert "new_york" in Word2Vec.for_shards(folder / "staged").vectors.tokenize("new york")


def test_the_model_and_its_vectors(stored):
    model, vectors = Word2Vec.load(stored / "model.keras"), Vectors.load(stored / "vectors.bin")
    assert model.vectors.index_to_key == vectors.index_to_key == WORDS
    np.testing.assert_allclose(model.vectors.vectors, vectors.vectors, atol=1e-7)
    assert model.fit(from_shards(stored / "staged"), verbose=0).history["loss"][0] < 1


def test_a_model_of_baskets_that_went_on(stored):
    model, vectors = Word2Vec.load(stored / "continued"), Vectors.load(stored / "continued")
    assert model.vectors.index_to_key == vectors.index_to_key
    assert set(vectors) == {"black tea", "honey", "milk", "oats"}
    assert model.vectors.tokenizer == vectors.tokenizer == "none"
    written = Vectors.load(stored / "continued/vectors.bin")
    np.testing.assert_allclose(model.vectors.vectors, written.vectors, atol=1e-7)


def test_a_finished_run(stored, capsys):
    again = ["train", f"{stored}/staged", "-o", f"{stored}/trained", "--vector-size", "3"]
    assert main([*again, "--epochs", "3", "--resume"]) == 0
    assert "nothing to do" in capsys.readouterr().out


@pytest.mark.parametrize("version", [1, 2])
def test_a_checkpoint_in_mid_epoch(stored, tmp_path, version):
    folder = copy_of(version, tmp_path / "run") / "checkpoint"
    model, saver = Word2Vec.for_shards(stored / "staged", 3), Checkpoint(folder)
    model.compile()
    dataset = from_shards(stored / "staged", rows_per_step=3)
    with np.load(folder / "checkpoint.npz") as archive:
        words = archive["weight_0"]
    check = keras.callbacks.LambdaCallback(
        on_train_begin=lambda _: np.testing.assert_array_equal(model.get_weights()[0], words)
    )
    assert model.fit(dataset, epochs=2, verbose=0, callbacks=[saver, check]).epoch == [1]


def test_an_interrupted_run_of_the_command_resumes(stored, tmp_path, caplog):
    options = {"rows": 8, "vector_size": 3}
    with caplog.at_level("INFO", "w2v_input"):
        model = train(
            stored / "corpus.txt", copy_of(2, tmp_path) / "interrupted", resume=True, **options
        )
    assert "resuming after step 3 of 4" in caplog.messages
    # What the release that began it ends with. The last step has other negatives now, at 1% of
    # the rate. A run that started afresh would be off by 2e-3.
    expected = [[378, 2782, 4601], [325, -6143, 792], [1835, 3163, 2194], [3326, -3181, 5070]]
    np.testing.assert_allclose(model.vectors.vectors, np.divide(expected, 1e5), atol=2e-4)


def test_an_interrupted_run_that_lost_its_shards_starts_afresh(stored, tmp_path, caplog):
    folder, options = copy_of(2, tmp_path) / "interrupted", {"rows": 8, "vector_size": 3}
    (folder / ".unfinished/staged/positive-00000-00000.tfrecord").unlink()
    model = train(stored / "corpus.txt", folder, **options)
    assert "starting afresh" in caplog.text
    fresh = train(stored / "corpus.txt", **options)
    np.testing.assert_array_equal(model.vectors.vectors, fresh.vectors.vectors)


def test_a_run_of_version_1_keeps_its_two_epochs(stored, caplog):
    def run(**more):
        return train(stored / "corpus.txt", stored / "interrupted", rows=8, vector_size=3, **more)

    def interrupt(logs):
        np.testing.assert_array_equal(stopper.model.get_weights()[0], words)
        raise KeyboardInterrupt

    with np.load(stored / "interrupted/.unfinished/checkpoint.npz") as archive:
        words = archive["weight_0"]
    stopper = keras.callbacks.LambdaCallback(on_train_begin=interrupt)
    with pytest.raises(KeyboardInterrupt):
        run(resume=True, callbacks=[stopper])
    caplog.clear()
    with caplog.at_level("INFO", "w2v_input"):
        assert run(resume=True).history.epoch == [0, 1]
        assert "resuming after step 3 of 8" in caplog.messages
        assert run().history.epoch == [0, 1]
        assert caplog.messages[-1].startswith("nothing to do")
    for other in ({"epochs": 1}, {"effort": "thorough"}):
        with pytest.raises(InputError, match=f"--{next(iter(other))} was"):
            run(**other)


def test_shards_and_a_model_of_histories(tmp_path):
    folder, histories = copy_of(2, tmp_path) / "of-histories", [["a"], ["c"]]
    for source in (Recommender.load(folder), train(folder / "staged", vector_size=4)):
        assert [best[0][0] for best in source.recommend(histories)] == ["b", "d"]


def test_a_model_of_version_2_ranks_by_the_score_of_its_release(tmp_path):
    folder = copy_of(2, tmp_path) / "of-histories"
    model, recommender = Word2Vec.load(folder), Recommender.load(folder)
    words, contexts = model.get_weights()[:2]
    counts = read_vocabulary(folder / "staged").counts
    query = np.average(words[[2, 0]], axis=0, weights=[2**-1.4, 1])
    expected = dict(zip(recommender.items, contexts @ query + 0.3 * np.log(counts), strict=True))
    history = [recommender.items[2], recommender.items[0]]
    assert dict(recommender.recommend([history], include_seen=True)[0]) == pytest.approx(expected)
    assert recommender.item_vectors.shape[1] == model.vector_size + 1
    assert model.get_config()["format_version"] == 2


def test_a_model_with_a_scoring(tmp_path):
    """Each user takes milk with every step round a ring of 8 items. Item 7 sells at the end."""
    path = copy_of(3, tmp_path) / "with-scoring.keras"
    for each in (Recommender.load(path), Word2Vec.load(path), keras.saving.load_model(path)):
        assert [item for item, _ in each.recommend([[]], 2)[0]] == ["7", "milk"]
        [best] = each.recommend([[{"milk", 2}]], 3, include_seen=True)
        assert dict(best) == pytest.approx({"3": -17.350, "milk": -19.121, "4": -19.545}, abs=1e-3)


def test_a_model_of_version_1_recommends(stored):
    rankings = Recommender.load(stored / "trained").recommend([[]])
    assert rankings == Word2Vec.load(stored / "trained").recommend([[]]) != [[]]
