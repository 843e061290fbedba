from types import SimpleNamespace

import numpy as np
import pytest

from w2v_input import InputError, build_pos_neg_dataset
from w2v_input._cli.profile import generator_dataset, stock_model

CONF = {"vocab_size": 30, "num_pos_columns": 64, "num_neg_columns": 16, "num_ns": 7}
POSITIVE, NEGATIVE = (np.random.default_rng(n).integers(30, size=(30, n)) for n in (64, 16))


def elements(dataset):
    return [np.hstack([*pair, labels]).tolist() for pair, labels in dataset.as_numpy_iterator()]


@pytest.mark.parametrize("conf", [CONF, SimpleNamespace(**CONF)])
def test_it_serves_what_the_generators_serve(conf):
    ours = build_pos_neg_dataset(POSITIVE, NEGATIVE, conf)
    theirs = generator_dataset(POSITIVE, NEGATIVE, num_ns=7)
    assert ours.element_spec == theirs.element_spec
    assert sorted(elements(ours)) == sorted(elements(theirs))
    assert len(ours) == 64 + 7 * 16


def test_it_stays_evenly_mixed_to_the_end():
    labels = [cells[0][2] for cells in elements(build_pos_neg_dataset(POSITIVE, NEGATIVE, CONF))]
    assert set(np.convolve(labels, np.ones(11), "valid")) == {4}


def test_their_model_runs_unchanged():
    dataset = build_pos_neg_dataset(POSITIVE, NEGATIVE, CONF)
    losses = stock_model(30, 8).fit(dataset, epochs=2, shuffle=False, verbose=0).history["loss"]
    assert losses[1] < losses[0]


@pytest.mark.parametrize(
    ("positive", "conf", "cause"),
    [
        (POSITIVE.T, CONF, r"positive_matrix.*\(30, 64\), got \(64, 30\); it looks transposed"),
        (POSITIVE, CONF | {"num_neg_columns": 9}, r"negative_matrix.*num_neg_columns.*\(30, 16\)$"),
        (POSITIVE + 1, CONF, "positive_matrix.*0 to 29, got 30"),
        (POSITIVE, {"num_ns": 7}, "conf must hold vocab_size"),
        (POSITIVE, CONF | {"num_ns": 0.5}, "conf's num_ns.*0.5"),
    ],
)
def test_bad_arguments_are_named(positive, conf, cause):
    with pytest.raises(InputError, match=cause):
        build_pos_neg_dataset(positive, NEGATIVE, conf)
