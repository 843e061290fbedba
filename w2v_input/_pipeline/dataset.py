"""The dataset that `from_shards` and `from_matrices` return."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .identity import Ids, tagged
from .mixing import Dataset, DatasetOptions, Narrow, RowSupply, mix_rows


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
    ) -> None:
        self.targets, self.serving = targets, serving
        self._rows, self._ids, self._describe_data, self._narrow = rows, ids, describe_data, narrow
        self._shares: dict[tuple[int, int], PairDataset] = {}
        self._epochs = tagged(mix_rows(targets, rows, serving), ids)
        super().__init__(tf.data.experimental.to_variant(self._epochs))

    def _inputs(self) -> list[Dataset]:
        return [self._epochs]

    @property
    def element_spec(self) -> Any:
        return self._epochs.element_spec

    def share(self, columns: slice) -> "PairDataset":
        """Returns the same rows in the same order, with these columns alone.

        Each call gives the same dataset, so that a second `fit` gets the next epochs.
        """
        if (key := (columns.start, columns.stop)) not in self._shares:
            rest = self.serving, self._ids, self._describe_data, self._narrow
            self._shares[key] = PairDataset(self.targets[columns], self._narrow(columns), *rest)
        return self._shares[key]

    def settings(self) -> dict[str, object]:
        """Returns the data's checksum and the options: all that decides the elements."""
        serving = {f"dataset.{name}": value for name, value in asdict(self.serving).items()}
        return {"data": self._describe_data(), **serving}

    def from_step(self, step: int) -> Dataset:
        """Returns endless epochs, less their first `step` elements."""
        # The random ops count their epochs and cannot be rewound, so this needs its own.
        dataset = tagged(mix_rows(self.targets, self._rows, self.serving), self._ids)
        epochs, steps = divmod(step, len(dataset))
        for _ in range(epochs):
            _skip_epoch(dataset)
        return dataset.repeat().skip(steps)


def _skip_epoch(dataset: Dataset) -> None:
    """Iterates until both labels have come, by when the epoch has drawn all of its seeds."""
    seen: set[int] = set()
    for _, labels in dataset:
        seen.update(np.unique(labels))
        if len(seen) == 2:
            return
