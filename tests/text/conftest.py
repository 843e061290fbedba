import itertools

import pytest

from w2v_input._reading.options import ReadingOptions
from w2v_input._reading.text_files import TextFiles


@pytest.fixture(scope="session")
def read():
    """A file's sentences, as lists of tokens."""

    def read(path, **options):
        tokens = itertools.chain.from_iterable(TextFiles([path], ReadingOptions(**options)))
        lines = itertools.groupby(tokens, lambda token: token is None)
        return [list(line) for is_end, line in lines if not is_end]

    return read
