"""A made-up corpus whose word counts fall as those of real text do."""

from pathlib import Path

import numpy as np

LINE, LINES_AT_ONCE = 100, 10_000


def write_corpus(path: Path, tokens: int, words: int) -> Path:
    """Every word occurs, so stage it with a `min_count` of 1."""
    rng = np.random.default_rng(0)
    names = np.array([np.base_repr(rank + 36**2, 36).lower() for rank in range(words)], object)
    cumulative = np.cumsum(1 / (np.arange(words) + 3))
    step = LINE * min(LINES_AT_ONCE, tokens // LINE)
    blocks = tokens // step
    with path.open("w") as file:
        for block in range(blocks):
            once = np.arange(block, words, blocks)
            drawn = cumulative.searchsorted(rng.random(step - len(once)) * cumulative[-1])
            lines = names[rng.permutation(np.r_[once, drawn])].reshape(-1, LINE)
            file.writelines(" ".join(line) + "\n" for line in lines.tolist())
    return path
