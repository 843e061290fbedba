"""The gradients of the towers' loss on a CPU: the moves of either kernel, added up undamped."""

import threading
from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from .._io.compiling import aligned_empty
from .dealing import Panels, SharedBlock
from .pairs import PairKernel
from .panels import TEAM, Scratch, descend_shared
from .shared_step import divide_into_tasks
from .simd import padded
from .step import Block, Threads, Update

Table = NDArray[np.float32]


class GradientKernel:
    """Gives what autodiff gives for `_towers/reference.py`. It checks no id."""

    def __init__(self, negative_weight: float, threads: int) -> None:
        self._update, self._threads = Update(negative_weight, symmetric=False), Threads(threads)
        self._panels: Panels | None = None
        self._padded: dict[tuple, list[Table]] = {}
        self._lock = threading.Lock()  # A graph may run two uses of one loss at once.

    def gradients(
        self, tables: Sequence[Table], ratio: NDArray, block: Block | SharedBlock, scale: float
    ) -> tuple[np.float32, Table, Table]:
        """Returns the summed loss, and its gradient for each of the two tables, times `scale`."""
        with self._lock:
            width, copies = tables[0].shape[1], self._padded_copies(tables)
            if isinstance(block, SharedBlock):
                loss, *slopes = self._of_panels(copies, width, ratio, block, scale)
            else:
                kernel = PairKernel(self._update, width, self._threads)
                loss, *slopes = kernel.gradients(copies[0], copies[1], block, scale)
        of_words, of_contexts = (np.ascontiguousarray(each[:, :width]) for each in slopes)
        return np.float32(loss * scale), of_words, of_contexts

    def _padded_copies(self, tables: Sequence[Table]) -> list[Table]:
        """Their memory is kept from step to step, as new pages cost more than the copy."""
        if (shapes := tuple(each.shape for each in tables)) not in self._padded:
            self._padded = {shapes: [*map(padded, tables)]}
        both = zip(self._padded[shapes], tables, strict=True)
        self._threads.run([partial(np.copyto, copy[:, : x.shape[1]], x) for copy, x in both])
        return self._padded[shapes]

    def _of_panels(
        self, tables: list[Table], width: int, ratio: NDArray, block: SharedBlock, scale: float
    ) -> tuple[float, Table, Table]:
        (size, stride), threads, panels = tables[0].shape, self._threads, block.panels
        if panels is not self._panels:
            self._panels, self._tasks = panels, divide_into_tasks(panels, threads.count).table
        scratches = [Scratch.for_width(stride, is_gradient=True) for _ in range(threads.count)]
        weight = np.float32(self._update.negative_weight * block.rows_per_negative)
        rates = np.full(size, -scale, np.float32)  # The moves go downhill.
        unpublished = np.empty((0, 0), np.uint16), np.zeros(size, bool)
        totals = np.zeros((-(-size // TEAM), 2))

        def half(index: int, positives: NDArray, ratio: NDArray, totals: NDArray) -> Table:
            slope = aligned_empty((size, width), np.float32)  # TensorFlow copies any other.
            slope[panels.targets[-1] :] = 0
            given = tables[index], slope, tables[1 - index], width, panels.targets, positives
            more = panels.members, block.negatives, weight * ratio, 1 / ratio, rates, totals
            tasks = self._tasks, np.zeros(1, np.intp)
            call = partial(descend_shared, *given, *more, *unpublished, *tasks)
            threads.run([partial(call, each) for each in scratches])
            return slope

        of_words = half(0, block.positives, np.ones_like(ratio), totals)
        return totals[:, 0].sum(), of_words, half(1, block.reverse, ratio, totals[:0])
