import numpy as np
import pandas as pd
import pytest

import w2v_input


@pytest.fixture(scope="session")
def log():
    """Each user goes 6 steps round a ring of 30 items. The rows are shuffled."""
    starts = np.random.default_rng(0).integers(30, size=200)
    rows = [(user, (start + t) % 30, t) for user, start in enumerate(starts) for t in range(6)]
    return pd.DataFrame(rows, columns=["user", "item", "time"]).sample(frac=1, random_state=0)


@pytest.fixture(scope="session")
def options():
    return {"format": "events", "user": "user", "item": "item", "time": "time", "vector_size": 16}


@pytest.fixture(scope="session")
def trained(log, options, tmp_path_factory):
    """The model and its folder, which also has the shards."""
    folder = tmp_path_factory.mktemp("ring")
    return w2v_input.train(log, folder, rows=136, keep_shards=True, **options), folder
