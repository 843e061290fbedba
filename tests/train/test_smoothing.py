import shutil
from pathlib import Path

import numpy as np
import pytest

from w2v_input import InputError, Vectors, train, write_shards
from w2v_input._model.word2vec import parts_of
from w2v_input._train.fit import _check_can_smooth

# With a window of 1, the contexts of a and of c are b alone.
PATH = [("a", "b"), ("b", "c")]
OPTIONS = {"format": "edges", "window": 1, "vector_size": 16}


def table(model):
    return dict(zip(parts_of(model)[1].saved.words, model.get_weights()[0], strict=True))


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.slow
def test_a_graph_is_smoothed_by_the_mean_of_the_contexts(on_disk):
    plain = table(train(PATH, smoothing=0, **OPTIONS))
    smooth = table(train(PATH, tables_on_disk=on_disk, **OPTIONS))
    np.testing.assert_allclose(smooth["a"], 0.05 * plain["a"] + 0.95 * plain["b"], atol=1e-4)
    between = 0.05 * plain["b"] + 0.95 * (plain["a"] + plain["c"]) / 2
    np.testing.assert_allclose(smooth["b"], between, atol=0.02)


def test_frozen_words_are_not_smoothed():
    old = Vectors(["a", "x", "y"], np.random.default_rng(0).normal(size=(3, 16)))
    np.testing.assert_allclose(train(PATH, start_from=old, **OPTIONS).vectors["a"], old["a"], 1e-3)


def test_own_matrices_are_not_smoothed(tmp_path):
    staged = write_shards(tmp_path, *np.zeros((2, 4, 3), int))
    with pytest.raises(InputError, match="smoothing"):
        train(staged, smoothing=0.5)


def test_a_worker_without_all_positive_shards_cannot_smooth(staged, tmp_path):
    _check_can_smooth(folder := str(shutil.copytree(staged, tmp_path / "staged")))
    next(Path(folder).glob("positive-*")).unlink()
    with pytest.raises(InputError, match=r"positive-.* is missing.*--smoothing 0"):
        _check_can_smooth(folder)
