"""What each released format version wrote must open whole. Never rewrite these files."""

import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

from w2v_input import Checkpoint, Vectors, Word2Vec, from_shards, train
from w2v_input._cli.main import main

WORDS = ["thé", "cat", "sat", "dog"]
POSITIVE = [(1, 0, 3, 0), (1, 2, 0, 2)]
# Each row sorted, as it is dealt afresh.
NEGATIVE = [[0, 0, 0, 1], [0, 1, 2, 2], [0, 1, 2, 3], [0, 1, 2, 3]]


@pytest.fixture(params=sorted(Path(__file__).parent.glob("version-*")), ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "copy")


def test_shards(stored):
    served = [(y[0], *row) for (_, row), y in from_shards(stored / "staged").as_numpy_iterator()]
    assert sorted(row[1:] for row in served if row[0]) == POSITIVE
    assert sorted(sorted(row[1:]) for row in served if not row[0]) == NEGATIVE
    assert Word2Vec.for_shards(stored / "staged").vectors.index_to_key == WORDS


def test_the_model_and_its_vectors(stored):
    model, vectors = Word2Vec.load(stored / "model.keras"), Vectors.load(stored / "vectors.bin")
    assert model.vectors.index_to_key == vectors.index_to_key == WORDS
    np.testing.assert_allclose(model.vectors.vectors, vectors.vectors, atol=1e-7)
    assert model.fit(from_shards(stored / "staged"), verbose=0).history["loss"][0] < 1


def test_a_model_of_baskets_that_went_on(stored):
    model, vectors = Word2Vec.load(stored / "continued"), Vectors.load(stored / "continued")
    assert model.vectors.index_to_key == vectors.index_to_key
    assert set(vectors) == {"black tea", "honey", "milk", "oats"}
    written = Vectors.load(stored / "continued/vectors.bin")
    np.testing.assert_allclose(model.vectors.vectors, written.vectors, atol=1e-7)


def test_a_finished_run(stored, capsys):
    again = ["train", f"{stored}/staged", "-o", f"{stored}/trained", "--vector-size", "3"]
    assert main([*again, "--epochs", "3", "--resume"]) == 0
    assert "nothing to do" in capsys.readouterr().out


def test_a_checkpoint_in_mid_epoch(stored):
    model, saver = Word2Vec.for_shards(stored / "staged", 3), Checkpoint(stored / "checkpoint")
    model.compile()
    dataset = from_shards(stored / "staged", rows_per_step=3)
    with np.load(stored / "checkpoint/checkpoint.npz") as archive:
        words = archive["weight_0"]
    check = keras.callbacks.LambdaCallback(
        on_train_begin=lambda _: np.testing.assert_array_equal(model.get_weights()[0], words)
    )
    assert model.fit(dataset, epochs=2, verbose=0, callbacks=[saver, check]).epoch == [1]


def test_an_interrupted_run_of_the_command_resumes(stored, caplog):
    options = {"rows": 8, "vector_size": 3}
    with caplog.at_level("INFO", "w2v_input"):
        model = train(stored / "corpus.txt", stored / "interrupted", resume=True, **options)
    assert caplog.messages[0] == "resuming after step 3 of 8"
    expected = train(stored / "corpus.txt", **options).vectors
    np.testing.assert_allclose(model.vectors.vectors, expected.vectors, atol=1e-5)
