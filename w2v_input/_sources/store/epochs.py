"""Serves a snapshot as batches: decides which sequences form each, and reads them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import optree
from numpy.typing import NDArray

from ..._util.arrays import edges_of
from ..._util.errors import InputError, check_integer
from ..._util.random import chances, permutation
from ..buffers import BufferPool
from ..source import BATCHES_AHEAD, Batch, Ragged, ReadAll, Record, Serving, Source, Spec
from .contents import Contents, RowRanges
from .metadata import VALUES
from .snapshot import Snapshot

LAYOUTS = ("padded", "ragged", "windows")
_BUFFERS, _BUFFER_BYTES = BATCHES_AHEAD + 4, 32 << 20  # More or larger batches come from `malloc`.
_Columns = dict[str, NDArray]  # For each field, a value per sequence.


@dataclass(frozen=True)
class BatchOptions:
    """The options of `Selection.batches` that only a store has."""

    layout: str
    window: int | None
    fields: Any
    pad_value: float
    follow: bool


class _BatchRequest(NamedTuple):
    ranges: RowRanges
    width: int | None  # The rows to pad to. None for ragged.
    columns: _Columns


class SequenceSource(Source):
    def __init__(
        self, snapshot: Snapshot, options: BatchOptions, serving: Serving, earlier: _Columns
    ) -> None:
        # `earlier` holds the previous snapshot's metadata, whose shapes and dtypes must not change.
        if not len(snapshot.keys):
            raise InputError(f"the selection has no sequences of {snapshot.path!r}")
        self._snapshot, self._batch_options = snapshot, options
        self.serving, self.follows = serving, options.follow
        self._share = serving.round_robin_share(len(snapshot.keys), "sequences")
        self.steps = self._share.steps
        names = {*optree.tree_leaves(options.fields)} - {VALUES}
        self._columns = snapshot.columns(sorted(names))
        for name, like in earlier.items():
            self._columns[name] = _cast_like(name, self._columns[name], like)

        rows = snapshot.contents.rows
        try:
            [padding] = rows._replace(rounds=True).cast(np.array([options.pad_value]))
        except InputError:
            got = f"{options.pad_value!s:.60}"
            raise InputError(f"pad_value must fit {rows.dtype}, got {got}") from None
        largest = (options.window or int(snapshot.lengths.max())) * rows.row_bytes
        pool = BufferPool(min(largest * serving.batch_size, _BUFFER_BYTES), _BUFFERS)
        self.read = _BatchReader(snapshot.contents, options.fields, padding, pool)
        row_shape, dtype = rows.shape or (), padding.dtype.name
        ragged = Ragged(Spec((None, *row_shape), dtype), Spec((None,), "int64"))
        padded = Spec((None, options.window, *row_shape), dtype)
        values = ragged if options.layout == "ragged" else padded
        specs = {name: Spec.of(column) for name, column in self._columns.items()}
        self.spec = optree.tree_map((specs | {VALUES: values}).get, options.fields)
        self.options = {"layout": options.layout, "window": options.window}
        self.snapshot = {"store_version": snapshot.version, "data": snapshot.describe()}

    def newest(self) -> Source:
        return self._at(None, self._columns)

    def as_recorded(self, snapshot: Record) -> Source:
        if "store_version" not in snapshot:
            return self
        version = check_integer("store_version", snapshot["store_version"], 0, (1 << 63) - 1)
        source = self._at(version, earlier={})
        if source.snapshot != snapshot and not source._snapshot.is_complete:
            raise InputError(
                f"cannot resume: {self._snapshot.path!r} no longer has version {version}, as after "
                "reclaim(); begin an epoch with set_epoch"
            )
        return source

    def batches(self, epoch: int, first_step: int, read_all: ReadAll) -> Iterator[Batch]:
        return read_all(self._tasks(epoch, first_step), BATCHES_AHEAD)

    def _tasks(self, epoch: int, first_step: int) -> Iterator[_BatchRequest]:
        serving, snapshot, window = self.serving, self._snapshot, self._batch_options.window
        order, steps = np.arange(len(snapshot.keys)), np.arange(self.steps)
        widths = (
            _bucket_widths(snapshot.lengths) if self._batch_options.layout == "padded" else None
        )
        if serving.shuffle:
            order = permutation(len(order), serving.seed_for(epoch, "order"))
        if serving.shuffle and widths is not None:
            order = order[np.argsort(widths[order], kind="stable")]
            # All ranks take their steps in one order, so that none waits for another's long batch.
            steps = permutation(self.steps, serving.seed_for(epoch, "steps"))
        mine = order[serving.rank :: serving.world_size]
        starts_seed = serving.seed_for(epoch, "starts")

        for step in steps[first_step:].tolist():
            chosen = mine[self._share.batch(step)]
            ranges = snapshot.whole(chosen)
            if window is not None:
                sizes = np.minimum(ranges.lengths, window)
                fractions = chances(snapshot.ids[chosen], starts_seed)
                starts = (fractions * (ranges.lengths - sizes + 1)).astype(np.int64)
                ranges = ranges._replace(starts=starts, sizes=sizes)
            width = window if widths is None else int(widths[chosen].max())
            columns = {name: column[chosen] for name, column in self._columns.items()}
            yield _BatchRequest(ranges, width, columns)

    def _at(self, version: int | None, earlier: _Columns) -> "SequenceSource":
        snapshot = Snapshot.take(self._snapshot.contents.readers, self._snapshot.condition, version)
        return SequenceSource(snapshot, self._batch_options, self.serving, earlier)


def _cast_like(name: str, column: NDArray, like: NDArray) -> NDArray:
    if column.shape[1:] != like.shape[1:] or not (
        np.can_cast(column.dtype, like.dtype) and column.dtype.hasobject == like.dtype.hasobject
    ):
        raise InputError(
            f"the metadata {name!r:.60} was {Spec.of(like)} when the batches were made, and is now "
            f"{Spec.of(column)}; write it in one type, such as 0.0 for 0"
        )
    return column.astype(like.dtype)


@dataclass(frozen=True)
class _BatchReader:
    """Reads a batch of sequences, and lays it out as ragged, padded or windows."""

    contents: Contents
    fields: Any
    padding: np.generic
    pool: BufferPool

    def __call__(self, request: _BatchRequest) -> Batch:
        ranges, width, columns = request
        values = self._ragged(ranges) if width is None else self._padded(ranges, width)
        by_name = columns | {VALUES: values, "length": ranges.sizes}
        return optree.tree_map(by_name.get, self.fields)

    def _ragged(self, ranges: RowRanges) -> Ragged:
        edges = edges_of(ranges.sizes)
        values = self._empty(int(edges[-1]))
        self.contents.read_into(values, edges[:-1], ranges)
        return Ragged(values, edges)

    def _padded(self, ranges: RowRanges, width: int) -> NDArray:
        padded = self._empty(len(ranges.keys), width)
        padded[:, ranges.sizes.min() :] = self.padding
        self.contents.read_into(padded, np.arange(len(padded)) * width, ranges)
        return padded

    def _empty(self, *shape: int) -> NDArray:
        rows = self.contents.rows
        return self.pool.new_allocator()((*shape, *(rows.shape or ())), rows.stored_dtype)


def _bucket_widths(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """Rounds lengths up to three significant bits: few shapes, and under a fifth of padding."""
    step = np.int64(1) << np.maximum(0, np.frexp(lengths)[1] - 3)
    return np.minimum(-(-lengths // step) * step, lengths.max())
