"""Compiles the kernel for shared negatives ahead of `fit`, whose first step would wait for it."""

import numpy as np

from .._matrices.panels import NEGATIVES, POSITIVES, SharedBlock, panels_for
from .shared_step import SharedKernel
from .simd import padded
from .snapshot import Snapshot
from .step import Threads
from .tables import Arrays
from .update import Update
from .workers import SingleWorker


def compile_kernel() -> None:
    """Compiles the kernel, or loads it from Numba's cache, by taking a step on a single word."""
    targets, positives = np.zeros(1, np.int32), np.zeros((POSITIVES, 1), np.int32)
    members = panels_for(np.ones(1, np.int64), slice(None)).members
    negatives = np.zeros((NEGATIVES, 1), np.int32)
    for ids in (targets, positives, members, negatives):
        ids.flags.writeable = False  # As a tensor's are. To Numba, that is another type.
    block = SharedBlock(targets, positives, members, negatives, 1.0, positives)
    words, contexts = (padded(np.zeros((1, 1), np.float32)) for _ in range(2))
    weights = Arrays(words, contexts, np.ones(1, np.float32), np.zeros(1))
    kernel = SharedKernel(Update(negative_weight=1.0, symmetric=True), 1, Threads(1))
    kernel.train(weights, Snapshot([words, contexts], None), block, 0.0, SingleWorker())
