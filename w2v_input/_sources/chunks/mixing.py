"""Serves files as batches, by the schedule."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import optree
from numpy.typing import NDArray

from ..._errors import InputError
from ..._random import permutation
from ..._text.unpacking import naming_errors
from ..._threads import map_ahead
from ..cache import File, forget
from ..shares import Serving, Share
from ..source import Batch, ReadAll, Record, Source, Spec
from . import schedule
from .reader import Chunk, Reader
from .samples import Samples, count_of, joined, mixed, spec_of
from .schedule import PIECES_AHEAD, Buffer, Piece

_ORDER_BYTES = 4


class Part(NamedTuple):
    file: File
    chunk: Chunk
    label: NDArray | None  # Of one row.


class Load(NamedTuple):
    samples: Samples
    order: NDArray


@dataclass(frozen=True)
class Loader:
    reader: Reader
    spec: Batch
    cache: Path

    def __call__(self, task: tuple[list[Part], int | None]) -> Load:
        parts, seed = task
        samples = joined([self._read(*part) for part in parts])
        return Load(samples, _order(count_of(samples), seed))

    def _read(self, file: File, chunk: Chunk, label: NDArray | None) -> Samples:
        file.check_unchanged()
        with naming_errors(file.path):
            samples = self.reader.read(file.path, chunk.start, chunk.stop)
        if (count_of(samples), spec_of(samples)) != (chunk.samples, self.spec):
            forget(self.cache)
            raise InputError(
                f"{file.path!r} gives {count_of(samples):,} samples of {spec_of(samples)}, and "
                f"gave {chunk.samples:,} of {self.spec} when they were counted; open the files "
                "again to count anew, with a reader that gives as many every time"
            )
        return samples if label is None else (samples, label.repeat(chunk.samples, axis=0))


class Chunks(Source):
    reads_whole_batches = False

    def __init__(
        self, parts: list[Part], loader: Loader, buffer_bytes: int, serving: Serving, record: Record
    ) -> None:
        self._parts, self.read, self.serving, self.record = parts, loader, serving, record
        label = parts[0].label
        self.spec = loader.spec if label is None else (loader.spec, Spec.of(label))
        self._samples = np.array([part.chunk.samples for part in parts])
        self._nbytes = np.array([part.chunk.nbytes for part in parts])
        self._nbytes += self._samples * (_ORDER_BYTES + (0 if label is None else label.nbytes))
        buffer = Buffer.divided(buffer_bytes, self._nbytes, parts[self._nbytes.argmax()].file.path)
        self._buffer = buffer if serving.shuffle else replace(buffer, window=1)
        self.steps = self._hand(0)[1].steps

    def batches(self, epoch: int, first_step: int, read_all: ReadAll) -> Iterator[Batch]:
        serving, buffer = self.serving, self._buffer
        chunks, share = self._hand(epoch)
        loads = schedule.pack(chunks, self._nbytes, buffer.load_bytes)
        samples, nbytes = (
            np.array([sizes[load].sum() for load in loads])
            for sizes in (self._samples, self._nbytes)
        )
        skip = share.batch(first_step).start
        phases = serving.seed_for(epoch, "phases", serving.rank)
        pieces = schedule.pieces(samples, nbytes, buffer, phases, skip)
        first = next(pieces)

        def seed(*purpose: str | int) -> int | None:
            return serving.seed_for(epoch, serving.rank, *purpose) if serving.shuffle else None

        def mix(job: tuple[Piece, list[Load]]) -> Batch:
            piece, window = job
            parts = [
                (load.samples, load.order[start:stop])
                for load, start, stop in zip(window, piece.starts, piece.stops, strict=True)
                if start < stop
            ]
            count = int((piece.stops - piece.starts).sum())
            return mixed(parts, _order(count, seed("piece", piece.before)))

        tasks = (
            ([self._parts[chunk] for chunk in loads[index]], seed("load", index))
            for index in range(first.first_load, len(loads))
        )
        jobs = _with_windows(first, pieces, read_all(tasks, buffer.ahead))
        sizes = (share.batch(step) for step in range(first_step, self.steps))
        return _recut(map_ahead(mix, jobs, PIECES_AHEAD, PIECES_AHEAD), first.before, sizes)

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


def _with_windows(
    first: Piece, rest: Iterator[Piece], loads: Iterator[Load]
) -> Iterator[tuple[Piece, list[Load]]]:
    window: list[Load] = []
    start = first.first_load
    for piece in itertools.chain([first], rest):
        for _ in range(piece.first_load - start):
            window.pop(0) if window else next(loads)
        start = piece.first_load
        window += itertools.islice(loads, len(piece.starts) - len(window))
        yield piece, window.copy()


def _recut(pieces: Iterator[Batch], start: int, batches: Iterable[slice]) -> Iterator[Batch]:
    """Cuts the samples from number `start` on into batches."""
    columns: Sequence[Any] = []
    stop = start
    for batch in batches:
        parts = [[column[batch.start - start : batch.stop - start] for column in columns]]
        while stop < batch.stop:
            columns, structure = optree.tree_flatten(next(pieces))
            start, stop = stop, stop + len(columns[0])
            first = max(0, batch.start - start)
            parts.append([column[first : batch.stop - start] for column in columns])
        # Always a copy: whoever keeps a batch should not keep its whole piece.
        yield structure.unflatten(map(np.concatenate, zip(*filter(None, parts), strict=True)))
