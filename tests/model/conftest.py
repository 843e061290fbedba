import pytest

from w2v_input import Word2Vec, from_shards


@pytest.fixture(params=["numba", "tensorflow"])
def model(request, staged):
    model = Word2Vec.for_shards(staged, 20)
    model.compile(step=request.param)
    return model


@pytest.fixture
def dataset(staged):
    return from_shards(staged, rows_per_step=6)
