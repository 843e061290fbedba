"""What is known of a dataset from this package: what its ids mean, and how to make it again."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._io.allocator import keep_freed_buffers
from .._io.errors import InputError
from .mixing import Dataset, DatasetOptions, RowSupply, mix_rows

_PREFIX = "w2v_input "
_origins: "WeakKeyDictionary[Dataset, Origin]" = WeakKeyDictionary()


class Ids(NamedTuple):
    """What a dataset's ids stand for, since the wrong model might train on them silently."""

    vocab_size: int
    context_size: int
    words: str | None = None  # A digest, from `digest`.


def digest(words: list[str]) -> str | None:
    """Returns a checksum of the words, or None if they are just their ids."""
    if all(word == str(index) for index, word in enumerate(words)):
        return None
    return hashlib.sha256(json.dumps(words).encode()).hexdigest()[:16]


def check_same_ids(name: str, data: object, model: Ids, words: list[str] | None) -> None:
    """Refuses a dataset made for other ids. After `start_from`, a model may have more `words`."""
    tag = data.options().dataset_name if isinstance(data, tf.data.Dataset) else None
    if not tag or not tag.startswith(_PREFIX):
        return
    served = Ids(*json.loads(tag.removeprefix(_PREFIX)))
    size = served.vocab_size
    if words and served.context_size == size < len(words) and served.words == digest(words[:size]):
        return
    if served.words and model.words and served.words != model.words:
        raise InputError(
            f"{name} comes from shards with another vocabulary than the model's, so its ids mean "
            "other words; use the folder that the model was made for"
        )
    if served.vocab_size != model.vocab_size:
        raise InputError(
            f"{name} has columns for {served.vocab_size} ids, but the model has "
            f"vocab_size={model.vocab_size}; are the matrices S x V, or transposed?"
        )
    if served.context_size != model.context_size:
        raise InputError(
            f"{name} has {served.context_size} context ids and the model has "
            f"{model.context_size}; give both the same context_size"
        )


@dataclass
class Origin:
    """What a dataset was made from. With it, workers divide the reading, and a run resumes."""

    targets: NDArray[np.int32]
    rows: RowSupply
    serving: DatasetOptions
    ids: Ids
    describe_data: Callable[[], str]
    # Gives rows that are right in these columns, and reads no other positive shards.
    rows_for: Callable[[slice], RowSupply] | None = None
    steps: int = field(init=False)  # In an epoch.
    _shares: dict[tuple[int, int], Dataset] = field(default_factory=dict)

    def dataset(self) -> Dataset:
        """Returns a new dataset, whose first iteration is the first epoch."""
        keep_freed_buffers()
        # An option survives `take`, `map` and the rest, and `check_same_ids` finds it there.
        options = tf.data.Options()
        options.dataset_name = _PREFIX + json.dumps(self.ids, default=int)
        dataset = self._build().with_options(options)
        _origins[dataset], self.steps = self, len(dataset)
        return dataset

    @cached_property
    def _build(self) -> Callable[[], Dataset]:
        """The graph, traced once. A function has a seed of its own, in place of the global one."""
        parts = self.targets, self.rows, self.serving

        @tf.function(autograph=False)
        def build() -> Dataset:
            tf.compat.v1.get_default_graph().seed = None
            return mix_rows(*parts)

        return build.get_concrete_function()

    def settings(self) -> dict[str, object]:
        """Returns the data's checksum and the options: all that decides the elements."""
        serving = {f"dataset.{name}": value for name, value in asdict(self.serving).items()}
        return {"data": self.describe_data(), **serving}

    def share(self, columns: slice) -> Dataset:
        """Returns a worker's dataset. It is the same one each time, so that its epochs go on."""
        if (key := (columns.start, columns.stop)) not in self._shares:
            rows = self.rows_for(columns) if self.rows_for else self.rows
            own = Origin(self.targets, rows, self.serving, self.ids, self.describe_data)
            self._shares[key] = own.dataset()
        return self._shares[key]

    def from_step(self, step: int) -> Dataset:
        """Returns endless epochs, less their first `step` elements."""
        dataset = self.dataset()  # The random ops count their epochs, and cannot be rewound.
        epochs, steps = divmod(step, self.steps)
        for _ in range(epochs):
            seen: set[int] = set()
            for _, labels in dataset:
                seen.update(np.unique(labels))
                if len(seen) == 2:  # By now the epoch has drawn all of its seeds.
                    break
        return dataset.repeat().skip(steps)


def origin_of(data: object) -> Origin | None:
    """Returns None unless `data` is just as `from_shards` or `from_matrices` returned it."""
    return _origins.get(data) if isinstance(data, tf.data.Dataset) else None
