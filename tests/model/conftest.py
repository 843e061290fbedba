import pytest

from w2v_input import Word2Vec, from_shards
from w2v_input._model.steps import KernelStep


@pytest.fixture(params=["numba", "tensorflow"])
def model(request, staged):
    model = Word2Vec.for_shards(staged, 20)
    model.compile(step=request.param)
    return model


@pytest.fixture
def dataset(staged):
    return from_shards(staged, rows_per_step=6)


@pytest.fixture
def rates(monkeypatch):
    """The rate of each of the kernel's steps."""
    rates = []
    train = KernelStep.train
    monkeypatch.setattr(
        KernelStep,
        "train",
        lambda *args: rates.append(float(args[2])) or train(*args),
    )
    return rates
