"""The dataset that `from_shards` and `from_matrices` return."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._kernel.layout import SharedBlock
from .mixing import Dataset, DatasetOptions, mix_rows
from .rows import Narrow, RowSupply
from .shared_blocks import shared_blocks
from .vocabulary_tag import Ids, tagged


class PairDataset(tf.data.Dataset):
    """Training pairs that can also be divided by columns among workers, and resumed at any step.

    Transforming it, with `map` or `take` for example, gives a plain dataset that can do neither.
    """

    def __init__(
        self,
        targets: NDArray[np.int32],
        rows: RowSupply,
        serving: DatasetOptions,
        ids: Ids,
        describe_data: Callable[[], str],
        narrow: Narrow,
        mix: Callable[..., Dataset] = mix_rows,
    ) -> None:
        self.targets, self.serving, self._mix = targets, serving, mix
        self._rows, self._ids, self._describe_data, self._narrow = rows, ids, describe_data, narrow
        self.positive_rows = rows.positive.count
        self._shares: dict[tuple[int, int, bool], PairDataset] = {}
        self._epochs = tagged(mix(targets, rows, serving), ids)
        super().__init__(tf.data.experimental.to_variant(self._epochs))

    def _inputs(self) -> list[Dataset]:
        return [self._epochs]

    @property
    def element_spec(self) -> Any:
        return self._epochs.element_spec

    def for_columns(self, columns: slice, shared_negatives: bool = False) -> "PairDataset":
        """Returns the same steps with these columns alone, as `SharedBlock`s if asked.

        Each call gives the same dataset, so that a second `fit` gets the next epochs.
        """
        if (key := (columns.start, columns.stop, shared_negatives)) not in self._shares:
            rows = self._rows if columns == slice(None) else self._narrow(columns)
            rest = self.serving, self._ids, self._describe_data, self._narrow
            mix = shared_blocks if shared_negatives else mix_rows
            self._shares[key] = PairDataset(self.targets[columns], rows, *rest, mix)
        return self._shares[key]

    @property
    def can_share_negatives(self) -> bool:
        """Whether this is staged text in evenly mixed blocks."""
        has_blocks = self.serving.rows_per_step and not self.serving.as_pairs
        return bool(self._rows.shared and has_blocks and self.serving.mix == "exact")

    def settings(self) -> dict[str, object]:
        """Returns the data's checksum and the options: all that decides the elements."""
        serving = {f"dataset.{name}": value for name, value in asdict(self.serving).items()}
        return {"data": self._describe_data(), **serving}

    def from_step(self, step: int) -> Dataset:
        """Returns endless epochs, less their first `step` elements."""
        # The random ops count their epochs and cannot be rewound, so this needs its own.
        dataset = tagged(self._mix(self.targets, self._rows, self.serving), self._ids)
        epochs, steps = divmod(step, len(dataset))
        for _ in range(epochs):
            _skip_epoch(dataset)
        return dataset.repeat().skip(steps)


def _skip_epoch(dataset: Dataset) -> None:
    """Iterates until both labels have come, by when the epoch has drawn all of its seeds."""
    seen: set[int] = set()
    for element in dataset:
        seen.update((0, 1) if isinstance(element, SharedBlock) else np.unique(element[1]))
        if len(seen) == 2:
            return
