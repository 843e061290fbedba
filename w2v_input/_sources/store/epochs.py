"""Decides which sequences of a snapshot form each batch."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import optree
from numpy.typing import NDArray

from ..._util.errors import InputError, check_integer
from ..._util.random import chances, permutation
from ..shares import Serving
from ..source import BATCHES_AHEAD, Batch, Ragged, ReadAll, Record, Source, Spec
from .layouts import BatchReader, Wanted, bucket_widths
from .metadata import VALUES
from .snapshot import Snapshot


@dataclass(frozen=True)
class Form:
    """The options of `Selection.batches` that only a store has."""

    layout: str
    window: int | None
    fields: Any
    pad_value: float


class Sequences(Source):
    def __init__(
        self,
        snapshot: Snapshot,
        form: Form,
        serving: Serving,
        follows: bool,
        earlier: dict[str, NDArray] | None = None,
    ) -> None:
        """`earlier` has the columns of a snapshot before, whose shapes and types must stay."""
        if not len(snapshot.keys):
            raise InputError(f"the selection has no sequences of {snapshot.path!r}")
        self._snapshot, self._form, self.serving, self.follows = snapshot, form, serving, follows
        self._share = serving.dealt(len(snapshot.keys), "sequences")
        self.steps = self._share.steps
        names = {*optree.tree_leaves(form.fields)} - {VALUES}
        self._columns = snapshot.columns(sorted(names))
        for name, like in (earlier or {}).items():
            self._columns[name] = _converted(name, self._columns[name], like)

        rows = snapshot.contents.rows
        try:
            [padding] = rows._replace(rounds=True).cast(np.array([form.pad_value]))
        except InputError:
            got = f"{form.pad_value!s:.60}"
            raise InputError(f"pad_value must fit {rows.dtype}, got {got}") from None
        self.read = BatchReader(snapshot.contents, form.fields, padding)
        row_shape, dtype = rows.shape or (), padding.dtype.name
        values = (
            Ragged(Spec((None, *row_shape), dtype), Spec((None,), "int64"))
            if form.layout == "ragged"
            else Spec((None, form.window, *row_shape), dtype)
        )
        specs = {name: Spec.of(column) for name, column in self._columns.items()}
        self.spec = optree.tree_map((specs | {VALUES: values}).get, form.fields)
        self.options = {"layout": form.layout, "window": form.window}
        self.snapshot = {"store_version": snapshot.version, "data": snapshot.describe()}

    def newest(self) -> Source:
        return self._at(None, self._columns)

    def as_recorded(self, snapshot: Record) -> Source:
        if "store_version" not in snapshot:
            return self
        version = check_integer("store_version", snapshot["store_version"], minimum=0)
        source = self._at(version, None)
        if source.snapshot != snapshot and not source._snapshot.is_complete:
            raise InputError(
                f"cannot resume: {self._snapshot.path!r} no longer has version {version}, as after "
                "reclaim(); begin an epoch with set_epoch"
            )
        return source

    def batches(self, epoch: int, first_step: int, read_all: ReadAll) -> Iterator[Batch]:
        return read_all(self._tasks(epoch, first_step), BATCHES_AHEAD)

    def _tasks(self, epoch: int, first_step: int) -> Iterator[Wanted]:
        serving, snapshot, window = self.serving, self._snapshot, self._form.window
        order, steps = np.arange(len(snapshot.keys)), np.arange(self.steps)
        widths = bucket_widths(snapshot.lengths) if self._form.layout == "padded" else None
        if serving.shuffle:
            order = permutation(len(order), serving.seed_for(epoch, "order"))
        if serving.shuffle and widths is not None:
            order = order[np.argsort(widths[order], kind="stable")]
            # In one order on all ranks, so that none waits for another's long batch.
            steps = permutation(self.steps, serving.seed_for(epoch, "steps"))
        mine = order[serving.rank :: serving.world_size]
        starts_seed = serving.seed_for(epoch, "starts")

        for step in steps[first_step:].tolist():
            chosen = mine[self._share.batch(step)]
            parts = snapshot.whole(chosen)
            if window is not None:
                sizes = np.minimum(parts.lengths, window)
                places = chances(snapshot.ids[chosen], starts_seed)
                starts = (places * (parts.lengths - sizes + 1)).astype(np.int64)
                parts = parts._replace(starts=starts, sizes=sizes)
            width = window if widths is None else int(widths[chosen].max())
            columns = {name: column[chosen] for name, column in self._columns.items()}
            yield Wanted(parts, width, columns)

    def _at(self, version: int | None, earlier: dict[str, NDArray] | None) -> "Sequences":
        snapshot = Snapshot.take(self._snapshot.contents.readers, self._snapshot.condition, version)
        return Sequences(snapshot, self._form, self.serving, self.follows, earlier)


def _converted(name: str, column: NDArray, like: NDArray) -> NDArray:
    if column.shape[1:] != like.shape[1:] or not (
        np.can_cast(column.dtype, like.dtype) and column.dtype.hasobject == like.dtype.hasobject
    ):
        raise InputError(
            f"the metadata {name!r:.60} was {Spec.of(like)} when the batches were made, and is now "
            f"{Spec.of(column)}; write it in one type, such as 0.0 for 0"
        )
    return column.astype(like.dtype)
