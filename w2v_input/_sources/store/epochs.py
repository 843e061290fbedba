"""Decides which sequences of a snapshot form each batch."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import optree

from ..._errors import InputError, check_integer
from ..._random import chances, permutation
from ..shares import Serving
from ..source import BATCHES_AHEAD, Batch, Ragged, ReadAll, Record, Source, Spec
from .contents import Parts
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
    follow: bool


class Sequences(Source):
    def __init__(self, snapshot: Snapshot, form: Form, serving: Serving) -> None:
        if not len(snapshot.keys):
            raise InputError(f"the selection has no sequences of {snapshot.contents.path!r}")
        self._snapshot, self._form, self.serving = snapshot, form, serving
        self._share = serving.dealt(len(snapshot.keys), "sequences")
        self.steps = self._share.steps
        names = {*optree.tree_leaves(form.fields)} - {VALUES}
        self._columns = {name: snapshot.column(name) for name in sorted(names)}

        rows = snapshot.contents.rows
        try:
            [padding] = rows._replace(rounds=True).cast(np.array([form.pad_value]))
        except InputError:
            raise InputError(f"pad_value must fit {rows.dtype}, got {form.pad_value}") from None
        self.read = BatchReader(snapshot.contents, form.fields, padding)
        row_shape, dtype = rows.shape or (), padding.dtype.name
        values = (
            Ragged(Spec((None, *row_shape), dtype), Spec((None,), "int64"))
            if form.layout == "ragged"
            else Spec((None, form.window, *row_shape), dtype)
        )
        specs = {name: Spec.of(column) for name, column in self._columns.items()}
        self.spec = optree.tree_map((specs | {VALUES: values}).get, form.fields)
        self.record = {
            "store_version": snapshot.version,
            "data": snapshot.describe(),
            "layout": form.layout,
            "window": form.window,
        }

    def for_new_epoch(self) -> Source:
        return self._at(None) if self._form.follow else self

    def as_recorded(self, record: Record, step: int) -> Source:
        if "store_version" not in record:
            return self
        source = self._at(check_integer("store_version", record["store_version"], minimum=0))
        if source.record["data"] != record.get("data") and not source._snapshot.is_complete:
            raise InputError(
                f"cannot resume: {self._snapshot.contents.path!r} no longer has version "
                f"{record['store_version']}, as after reclaim(); begin an epoch with set_epoch"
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

        for step in steps[first_step:].tolist():
            chosen = mine[self._share.batch(step)]
            parts = Parts.whole(snapshot.keys[chosen], snapshot.lengths[chosen])
            if window is not None:
                sizes = np.minimum(parts.lengths, window)
                places = chances(parts.keys, serving.seed_for(epoch, "starts"))
                starts = (places * (parts.lengths - sizes + 1)).astype(np.int64)
                parts = parts._replace(starts=starts, sizes=sizes)
            width = window if widths is None else int(widths[chosen].max())
            columns = {name: column[chosen] for name, column in self._columns.items()}
            yield Wanted(parts, width, columns)

    def _at(self, version: int | None) -> "Sequences":
        return Sequences(self._snapshot.at(version), self._form, self.serving)
