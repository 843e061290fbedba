"""`Selection`: what `SequenceStore.select` returns."""

from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.errors import InputError, check_choice, check_integer
from ..._util.seeds import DEFAULT_SEED
from ..batches import Batches
from ..source import Serving
from .epochs import LAYOUTS, BatchOptions, SequenceSource
from .metadata import VALUES
from .snapshot import Snapshot

_READ_BYTES = 1 << 22
_PARALLEL_BYTES = 1 << 16  # For shorter sequences, passing the GIL costs more than threads gain.


class StoreBatches(Batches):
    """The `Batches` of a `Selection`."""

    _source: SequenceSource

    @property
    def version(self) -> int:
        """The version of the store that was last served, which `reclaim` must keep."""
        return self._source.snapshot["store_version"]


class Selection:
    """A snapshot of the sequences that matched a query. Later writes do not change it."""

    def __init__(self, snapshot: Snapshot, is_pinned: bool) -> None:
        self._snapshot, self._is_pinned = snapshot, is_pinned

    @property
    def version(self) -> int:
        """The version of the store that the sequences were selected from."""
        return self._snapshot.version

    @property
    def ids(self) -> list[int]:
        """The ids of the selected sequences, in ascending order."""
        return self._snapshot.ids.tolist()

    def __len__(self) -> int:
        return len(self._snapshot.ids)

    def __iter__(self) -> Iterator[NDArray]:
        """Yields the sequences as arrays, in the order of `ids`."""
        snapshot, contents = self._snapshot, self._snapshot.contents
        if len(self):
            reads = np.cumsum(snapshot.lengths) * contents.rows.row_bytes // _READ_BYTES
            for chosen in np.split(np.arange(len(self)), np.flatnonzero(np.diff(reads)) + 1):
                ranges = snapshot.whole(chosen)
                yield from np.split(contents.read(ranges), np.cumsum(ranges.sizes)[:-1])

    def batches(
        self,
        batch_size: int,
        layout: str = "padded",
        *,
        window: int | None = None,
        fields: Any = VALUES,
        pad_value: float = 0,
        follow: bool = False,
        shuffle: bool = True,
        seed: int = DEFAULT_SEED,
        rank: int | None = None,
        world_size: int | None = None,
        threads: int | None = None,
    ) -> StoreBatches:
        """Returns shuffled batches that serve each sequence once per epoch.

            model.fit(store.select().batches(64, fields=("values", "speaker")).dataset())

        Args:
            batch_size: The number of sequences in one rank's batch.
            layout: "padded" batches sequences of similar length. "ragged" has no padding.
                "windows" takes `window` rows of each sequence, from a fresh random start.
            window: The rows in a window. A shorter sequence is padded.
            fields: What a batch holds: "values", "length", "id" or the name of some metadata, or
                tuples and dicts of those.
            pad_value: The value to pad with.
            follow: Repeat the query for each epoch, to include what has been written since.
            shuffle: If false, sequences come in the order of `ids`.
            seed: The random seed. With the data, the epoch and the step, it determines a batch.
            rank: Which of the `world_size` shares to serve. Both default to those of
                `torch.distributed`, if that is set up.
            world_size: The number of processes that train together.
            threads: Reading threads. By default one per core, or just one for short sequences.
        """
        serving = Serving.checked(batch_size, shuffle, seed, rank, world_size)
        if check_choice("layout", layout, LAYOUTS) == "windows":
            window = check_integer("window", window)
        elif window is not None:
            raise InputError(f"window applies to layout='windows', and the layout is {layout!r}")
        if not isinstance(pad_value, Real):
            raise InputError(f"pad_value must be a number, got {pad_value!r:.60}")
        if follow and self._is_pinned:
            raise InputError("follow takes the newest version, so give select() none")
        if serving.world_size > 1 and not self._is_pinned:
            raise InputError(
                "ranks must agree on the sequences, and a write may fall between their queries; "
                "give every rank's select() the same version"
            )
        form = BatchOptions(layout, window, _checked_fields(fields), pad_value, bool(follow))
        source = SequenceSource(self._snapshot, form, serving, earlier={})
        rows = self._snapshot.contents.rows
        is_short = self._snapshot.lengths.mean() * rows.row_bytes < _PARALLEL_BYTES
        if threads is None and is_short and not rows.compress:
            threads = 1
        return StoreBatches(source, threads)


def _checked_fields(fields: Any) -> Any:
    if isinstance(fields, str):
        return fields
    if isinstance(fields, dict) and fields:
        return {name: _checked_fields(each) for name, each in fields.items()}
    if isinstance(fields, tuple | list) and fields:
        return tuple(map(_checked_fields, fields))
    raise InputError(f"fields must be names, or tuples and dicts of names, got {fields!r:.60}")
