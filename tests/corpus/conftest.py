import itertools

import pytest

from w2v_input._corpus.corpus import open_corpus
from w2v_input._staging.options import StagingOptions


@pytest.fixture(scope="session")
def read():
    """A corpus's sentences, as lists of tokens."""

    def read(corpus, **options):
        opened = open_corpus(corpus, StagingOptions(corpus, **options), None)
        lines = itertools.groupby(itertools.chain.from_iterable(opened), lambda each: each is None)
        return [list(line) for is_end, line in lines if not is_end]

    return read


@pytest.fixture
def saved(tmp_path):
    """Saves lines that are separated by " / ", and returns the file."""

    def saved(text, name="data.csv"):
        (tmp_path / name).write_text(text.replace(" / ", "\n") + "\n", "utf-8", newline="")
        return tmp_path / name

    return saved
