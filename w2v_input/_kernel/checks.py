"""Refuses a block whose ids or labels are out of range. Every step calls these before it trains."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .._matrices.panels import SharedBlock
from .._util.errors import InputError, check_ids


def check_pairs(block: Sequence[NDArray], vocab_size: int, context_size: int) -> None:
    targets, contexts, labels = block
    check_ids("targets", targets, vocab_size)
    check_ids("contexts", contexts, context_size)
    if not np.all(valid := (labels >= 0) & (labels <= 1)):
        raise InputError(f"labels must be from 0 to 1, got {labels[~valid][0]!s}")


def check_shared(block: SharedBlock, vocab_size: int) -> None:
    for name in ("targets", "positives", "reverse", "negatives"):
        check_ids(name, getattr(block, name), vocab_size)
