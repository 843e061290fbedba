import os
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

import w2v_input

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

TOPICS = ("animal", "colour", "fruit", "metal")
collect_ignore = [] if sys.platform == "linux" else ["profiles"]  # The benchmarks read /proc.


def pytest_runtest_setup(item):
    if os.name == "nt" and (mark := item.get_closest_marker("posix")):
        pytest.skip(f"Windows has no {mark.args[0]}")


@pytest.fixture
def symlinks(tmp_path_factory):
    link = tmp_path_factory.mktemp("links") / "link"
    with suppress(OSError):
        link.symlink_to("nowhere")
    if not link.is_symlink():
        pytest.skip("Wine makes no symbolic links, and Windows only in Developer Mode")


@pytest.fixture(scope="session")
def sentences():
    """Each sentence keeps to one topic, whose words are "animal0" to "animal14" and so on."""
    rng = np.random.default_rng(0)
    zipf = 1 / np.arange(1, 16)
    return [
        [f"{topic}{rank}" for rank in rng.choice(15, 10, p=zipf / zipf.sum())]
        for topic in rng.choice(TOPICS, 1500)
    ]


@pytest.fixture(scope="session")
def corpus_file(sentences, tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "corpus.txt"
    path.write_text("".join(" ".join(sentence) + "\n" for sentence in sentences))
    return path


@pytest.fixture(scope="session")
def staged(sentences, tmp_path_factory):
    """32 positive and 64 negative rows. Tests must not change it."""
    return w2v_input.stage(sentences, tmp_path_factory.mktemp("staged"), rows=32)


@pytest.fixture(scope="session")
def wide_sentences():
    """Enough words for several cohorts, and for rows that the snapshot leaves stale."""
    rng, chances = np.random.default_rng(0), 1 / np.arange(10, 2510)
    return rng.choice(2500, (3000, 10), p=chances / chances.sum()).tolist()


@pytest.fixture(scope="session")
def wide_staged(wide_sentences, tmp_path_factory):
    return w2v_input.stage(wide_sentences, tmp_path_factory.mktemp("wide"), rows=16, min_count=1)


@pytest.fixture
def topic_purity():
    """The share of the words' five nearest neighbours that are of the word's own topic."""

    def purity(vectors):
        return np.mean(
            [
                other.rstrip("0123456789") == word.rstrip("0123456789")
                for word in vectors
                for other, _ in vectors.most_similar(word, topn=5)
            ]
        )

    return purity


@pytest.fixture
def contents():
    """Every file under a folder, hidden ones too, with its bytes."""

    def read(folder):
        paths = Path(folder).rglob("*")
        return {str(p.relative_to(folder)): p.is_file() and p.read_bytes() for p in paths}

    return read


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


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


@pytest.fixture(params=["numba", "tensorflow"])
def model(request, staged):
    model = w2v_input.Word2Vec.for_shards(staged, 20)
    model.compile(step=request.param)
    return model


@pytest.fixture
def dataset(staged):
    return w2v_input.from_shards(staged, rows_per_step=6)


@pytest.fixture
def rates(monkeypatch):
    """The rate of each of the kernels' steps."""
    from w2v_input._kernel.pairs import PairKernel
    from w2v_input._kernel.shared_step import SharedKernel

    def recording(train, place):
        return lambda *args: rates.append(args[place]) or train(*args)

    rates = []
    monkeypatch.setattr(PairKernel, "train", recording(PairKernel.train, 3))
    monkeypatch.setattr(SharedKernel, "train", recording(SharedKernel.train, 4))
    return rates
