"""Remembers how a dataset was made, so that a run can take it up again at any step."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from weakref import WeakKeyDictionary

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .identity import Ids, tagged
from .mixing import Dataset, DatasetOptions, MatrixRows, Narrow, mix_rows


@dataclass(frozen=True, eq=False)
class Recipe:
    targets: NDArray[np.int32]
    source: MatrixRows
    serving: DatasetOptions
    ids: Ids
    describe_data: Callable[[], str]
    narrow: Narrow
    _shares: dict[tuple[int, int], Dataset] = field(default_factory=dict, init=False)

    def dataset(self) -> Dataset:
        dataset = tagged(mix_rows(self.targets, self.source, self.serving), self.ids)
        _RECIPES[dataset] = self
        return dataset

    def share(self, columns: slice) -> Dataset:
        """The same rows in the same order, with these columns alone.

        Each call gives the same dataset, so that it too goes on through its sequence of epochs.
        """
        if (key := (columns.start, columns.stop)) not in self._shares:
            own = replace(self, targets=self.targets[columns], source=self.narrow(columns))
            self._shares[key] = own.dataset()
        return self._shares[key]

    def settings(self) -> dict[str, object]:
        """All that decides the elements."""
        serving = {f"dataset.{name}": value for name, value in asdict(self.serving).items()}
        return {"data": self.describe_data(), **serving}

    def from_step(self, step: int) -> Dataset:
        """What `dataset().repeat()` has left after this many elements."""
        dataset = self.dataset()
        epochs, steps = divmod(step, len(dataset))
        for _ in range(epochs):
            _skip_epoch(dataset)
        return dataset.repeat().skip(steps)


_RECIPES: WeakKeyDictionary[Dataset, Recipe] = WeakKeyDictionary()


def recipe_of(data: object) -> Recipe | None:
    """None also for a dataset of this package that has been transformed."""
    return _RECIPES.get(data) if isinstance(data, tf.data.Dataset) else None


def _skip_epoch(dataset: Dataset) -> None:
    """An iteration has drawn all of its seeds once it has served both labels."""
    seen: set[int] = set()
    for _, labels in dataset:
        seen.update(np.unique(labels))
        if len(seen) == 2:
            return
