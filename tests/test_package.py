import subprocess
import sys

import pytest

import w2v_input


def test_every_public_name_loads():
    assert [getattr(w2v_input, name).__name__ for name in w2v_input.__all__] == w2v_input.__all__
    with pytest.raises(AttributeError, match="train"):
        _ = w2v_input.train


@pytest.mark.parametrize(
    "module", ["_vectors.vectors", "_text.corpus", "_matrices.positive", "_sources.lookups.writing"]
)
def test_tensorflow_enters_only_at_the_shards(module):
    code = f"import sys, w2v_input.{module}; print('tensorflow' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
