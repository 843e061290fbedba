"""Serves files as batches, by the schedule."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..._util.random import permutation
from ..shares import Serving, Share
from ..source import Batch, ReadAll, Record, Source, Spec
from . import schedule
from .buffers import BufferPool
from .loading import ORDER_DTYPE, LoadReader, Part
from .picking import pick
from .schedule import Buffer, Piece


class Chunks(Source):
    reads_whole_batches = False

    def __init__(
        self, parts: list[Part], read: LoadReader, serving: Serving, options: Record, data: str
    ) -> None:
        self._parts, self.read, self.serving = parts, read, serving
        self.options, self.snapshot = options, {"data": data}
        label, buffer_bytes = parts[0].label, options["buffer_bytes"]
        self.spec = read.spec if label is None else (read.spec, Spec.of(label))
        self._samples = np.array([part.chunk.samples for part in parts])
        extra_bytes = ORDER_DTYPE.itemsize + (0 if label is None else label.nbytes)  # Per sample.
        self._nbytes = np.array([part.chunk.nbytes for part in parts]) + self._samples * extra_bytes
        buffer = Buffer.divided(buffer_bytes, self._nbytes, parts[self._nbytes.argmax()].file.path)
        self._buffer = buffer if serving.shuffle else replace(buffer, window=1)
        total = int(self._nbytes.sum())
        most_loads = min(2 * total // buffer.load_bytes + 1, buffer.window + 2 * buffer.ahead)
        self._blocks = BufferPool(min(buffer.load_bytes, total), most_loads)
        self.steps = self._hand(0)[1].steps

    def batches(self, epoch: int, first_step: int, read_all: ReadAll) -> Iterator[Batch]:
        serving, buffer = self.serving, self._buffer
        chunks, share = self._hand(epoch)
        loads = schedule.pack(chunks, self._nbytes, buffer.load_bytes)
        samples = np.array([self._samples[load].sum() for load in loads])
        skip = share.batch(first_step).start
        phases = serving.seed_for(epoch, "phases", serving.rank)
        pieces = schedule.pieces(samples, buffer, phases, skip)
        first = next(pieces)

        def seed(*purpose: str | int) -> int | None:
            return serving.seed_for(epoch, serving.rank, *purpose) if serving.shuffle else None

        def order_of(piece: Piece) -> NDArray:
            return _order(int((piece.stops - piece.starts).sum()), seed("piece", piece.before))

        tasks = (
            ([self._parts[chunk] for chunk in loads[index]], seed("load", index), self._blocks)
            for index in range(first.first_load, len(loads))
        )
        return pick(
            itertools.chain([first], pieces),
            read_all(tasks, buffer.ahead),
            order_of,
            map(share.batch, range(first_step, self.steps)),
        )

    def _hand(self, epoch: int) -> tuple[list[int], Share]:
        """This rank's chunks, in the order to load them."""
        serving, ranks = self.serving, self.serving.world_size
        seeds = [serving.seed_for(epoch, each) for each in ("chunks", "hands")]
        order = _order(len(self._parts), seeds[0] if serving.shuffle else None)
        hand = _order(ranks, seeds[1] if serving.shuffle else None)[serving.rank]
        hand_of = schedule.deal(order, self._samples, ranks)
        sizes = [int(self._samples[hand_of == each].sum()) for each in range(ranks)]
        advice = f"a chunk is never split, and there are {len(order):,}; use fewer ranks"
        return order[hand_of[order] == hand].tolist(), serving.share(sizes, hand, advice)


def _order(count: int, seed: int | None) -> NDArray:
    return np.arange(count, dtype=np.uint32) if seed is None else permutation(count, seed)
