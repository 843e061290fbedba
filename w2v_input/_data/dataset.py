"""Mixes positive and negative rows into a dataset, and keeps what that was made from.

Each element of a dataset costs microseconds, however small. So the rows of a matrix travel in
*bundles* of many until they are mixed, and whatever is constant is zipped in, not computed.
"""

import hashlib
import json
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._io.defaults import DEFAULT_SEED, derive_seed
from .._io.errors import InputError, check_choice, check_integer
from .._io.process import keep_freed_buffers, thread_count

Dataset: TypeAlias = tf.data.Dataset

_CELLS_AT_ONCE = 1 << 19  # In a bundle.
_CELLS_AHEAD = 1 << 22  # In the blocks that are prefetched.
_STEPS_AHEAD = (2, 16)  # The least and the most of those blocks.
_CORES_PER_CALL, _MOST_CALLS = 4, 4
_MIXED_AHEAD = 2  # Bundles of pairs.
_PREFIX = "w2v_input "  # Of the name that says what the ids stand for.
_origins: "WeakKeyDictionary[Dataset, Origin]" = WeakKeyDictionary()


@dataclass(frozen=True)
class DatasetOptions:
    """The options of `from_shards` and `from_matrices`. Checked before any data is read."""

    num_ns: int = 1
    rows_per_step: int | None = None
    mix: str = "exact"
    as_pairs: bool = False
    seed: int = DEFAULT_SEED
    batch_size: int | None = None

    def __post_init__(self) -> None:
        check_integer("num_ns", self.num_ns)
        if self.rows_per_step is not None:
            check_integer("rows_per_step", self.rows_per_step)
        check_choice("mix", self.mix, ("exact", "random"))
        check_integer("seed", self.seed, minimum=0)
        if self.batch_size is not None:
            check_integer("batch_size", self.batch_size)
            if self.rows_per_step is not None:
                raise InputError("give batch_size for shuffled pairs, or rows_per_step for rows")
            if self.mix != "exact":
                raise InputError(f"mix={self.mix!r} orders rows, so it has no use with batch_size")


class Rows(NamedTuple):
    """The rows of one matrix."""

    size: int
    # `passes(n, seed)` has every row n times, in bundles of the narrowest type. Each iteration of
    # it has a new order, which follows from the seed and the number of iterations before it.
    passes: Callable[[int, int], Dataset]


class RowSupply(NamedTuple):
    """The rows of both matrices."""

    positive: Rows
    negative: Rows
    # If given, the bundles hold row numbers. Mixing those saves a copy of every row.
    look_up: Callable[[tf.Tensor], tf.Tensor] | None = None
    has_reverse: bool = False  # If so, each row is followed by its twin for the contexts' half.

    def contexts(self, bundle: tf.Tensor) -> tf.Tensor:
        return tf.cast(bundle if self.look_up is None else self.look_up(bundle), tf.int32)


@tf.autograph.experimental.do_not_convert  # It would take time, and leave temporary files.
def mix_rows(targets: NDArray[np.int32], supply: RowSupply, serving: DatasetOptions) -> Dataset:
    """Returns one epoch, with each positive row once and each negative one `num_ns` times."""
    positives, num_ns = supply.positive.size, int(serving.num_ns)
    total = positives + num_ns * supply.negative.size
    # Equal stretches of these hold equally many positives, to within one.
    labels = (np.arange(total, dtype=np.int64) * positives % total < positives).astype(np.int32)
    rows_per_step = min(total, int(serving.rows_per_step or 1))
    by_label = [
        supply.negative.passes(num_ns, derive_seed(serving.seed, "negative rows")),
        supply.positive.passes(1, derive_seed(serving.seed, "positive rows")),
    ]

    def choose(rows: list[Dataset]) -> Dataset:
        if serving.mix == "exact":
            choices = Dataset.from_tensor_slices(labels.astype(np.int64))
            return Dataset.choose_from_datasets(rows, choices)
        share, seed = positives / total, derive_seed(serving.seed, "labels")
        return Dataset.sample_from_datasets(
            rows, [1 - share, share], seed, rerandomize_each_iteration=True
        )

    steps = math.ceil(total / rows_per_step)
    if serving.batch_size is not None:
        epoch, steps = _batches(targets, supply, by_label, serving)
    elif serving.rows_per_step is None:
        column = targets[:, np.newaxis] if serving.as_pairs else targets
        epoch = choose([_single_rows(column, supply, by_label[y], y) for y in (0, 1)])
    else:
        height = rows_per_step if total % rows_per_step == 0 else None
        element = partial(_block_element, targets, supply, height, serving.as_pairs)
        if serving.mix == "exact":
            blocks = _stitched_blocks(by_label, labels, rows_per_step, element)
        else:
            rows = [Dataset.zip(by_label[y].unbatch(), _forever(y)) for y in (0, 1)]
            blocks = choose(rows).batch(rows_per_step).map(element)
        ahead = np.clip(_CELLS_AHEAD // (rows_per_step * len(targets)), *_STEPS_AHEAD)
        epoch = blocks.prefetch(int(ahead))  # TensorFlow 2.18 refuses a NumPy integer.

    length = tf.data.experimental.assert_cardinality(steps)
    return epoch.apply(length).with_options(_options(serving))


def _options(serving: DatasetOptions) -> tf.data.Options:
    options = tf.data.Options()
    # Rewriting the graph would copy each matrix in it.
    options.experimental_optimization.apply_default_optimizations = False
    options.autotune.enabled = False  # It has nothing to tune here, and would time every element.
    options.threading.max_intra_op_parallelism = 1  # Waking a thread takes longer than a copy.
    # A spare thread would only spin, on a core that has work to do. But waking a lone thread takes
    # longer than serving a single row.
    if serving.rows_per_step or serving.batch_size:
        options.threading.private_threadpool_size = parallel_calls() or 1
    return options


def parallel_calls() -> int | None:
    """Returns `num_parallel_calls` for maps that copy rows. On a few cores, one thread will do."""
    calls = min(_MOST_CALLS, thread_count(None) // _CORES_PER_CALL)
    return calls if calls > 1 else None


def _batches(
    targets: NDArray[np.int32], supply: RowSupply, by_label: list[Dataset], serving: DatasetOptions
) -> tuple[Dataset, int]:
    """Returns batches of shuffled pairs, and their number. Each has its share of the positives."""
    width = len(targets)
    positives = width * supply.positive.size
    total = positives + width * int(serving.num_ns) * supply.negative.size
    # The labels are mixed for many batches at once, from so many pairs of each label.
    edges = [*range(0, total, _CELLS_AT_ONCE), total]
    positive_counts = np.diff([edge * positives // total for edge in edges])
    counts = np.diff(edges) - positive_counts, positive_counts

    def shuffle_cells(bundle: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        contexts = tf.reshape(supply.contexts(bundle), [-1])
        order = shuffled(tf.range(tf.size(contexts)), seed)
        return tf.gather(targets, order % width), tf.gather(contexts, order)

    def pairs_of(label: int) -> Dataset:
        bundles = by_label[label].rebatch(rows_at_once(width))
        seeded = Dataset.zip(bundles, fresh_seeds(serving.seed, f"cells of label {label}"))
        return seeded.map(shuffle_cells).rebatch(counts[label].astype(np.int64))

    def interleave(negative: tuple[tf.Tensor, ...], positive: tuple[tf.Tensor, ...]) -> Any:
        zeros, ones = (tf.size(pairs[0], tf.int64) for pairs in (negative, positive))
        places = tf.range(zeros + ones + 1)
        ones_before = places * ones // (zeros + ones)
        labels = tf.cast(ones_before[1:] - ones_before[:-1], tf.int32)
        order = tf.where(labels > 0, (zeros + ones_before)[:-1], (places - ones_before)[:-1])
        parts = [
            tf.gather(tf.concat(ids, 0), order) for ids in zip(negative, positive, strict=True)
        ]
        parts = [part[:, tf.newaxis] if serving.as_pairs else part for part in (*parts, labels)]
        return tuple(parts[:-1]), parts[-1]

    size = min(total, int(serving.batch_size or total))
    mixed = Dataset.zip(pairs_of(0), pairs_of(1)).map(interleave).prefetch(_MIXED_AHEAD)
    return mixed.rebatch(size), -(-total // size)


def _single_rows(
    targets: NDArray[np.int32], supply: RowSupply, bundles: Dataset, label: int
) -> Dataset:
    """Returns elements whose three parts all have the shape of `targets`."""
    if supply.look_up is not None:
        bundles = bundles.rebatch(rows_at_once(len(targets)))
    rows = bundles.map(lambda bundle: tf.reshape(supply.contexts(bundle), (-1, *targets.shape)))
    # By the bundle: handing each row from one thread to another would cost more than making it.
    rows = rows.prefetch(1).unbatch()
    return Dataset.zip((_forever(targets), rows), _forever(np.full_like(targets, label)))


def _stitched_blocks(
    by_label: list[Dataset], labels: NDArray[np.int32], rows: int, element: Callable[..., Any]
) -> Dataset:
    """Builds each block from a bundle of each label, which is faster than choosing row by row."""
    starts = np.arange(0, len(labels), rows, dtype=np.int64)
    counts = [np.add.reduceat(labels == y, starts, dtype=np.int64) for y in (0, 1)]

    def stitch(block_labels: tf.Tensor, negatives: tf.Tensor, positives: tf.Tensor) -> Any:
        places = tf.dynamic_partition(tf.range(tf.size(block_labels)), block_labels, 2)
        return element(tf.dynamic_stitch(places, [negatives, positives]), block_labels)

    parts = (by_label[y].rebatch(counts[y]) for y in (0, 1))
    bundles = Dataset.zip(Dataset.from_tensors(labels).rebatch(rows), *parts)
    return bundles.map(stitch, parallel_calls())


def _block_element(
    targets: NDArray[np.int32],
    supply: RowSupply,
    height: int | None,
    as_pairs: bool,
    bundle: tf.Tensor,
    labels: tf.Tensor,
) -> tuple[tuple[tf.Tensor, ...], tf.Tensor]:
    halves = tf.split(supply.contexts(bundle), 2 if supply.has_reverse else 1, axis=1)
    contexts = [tf.ensure_shape(each, (height, len(targets))) for each in halves]
    parts = [tf.constant(targets[np.newaxis]), *contexts, tf.reshape(labels, (height or -1, 1))]
    if as_pairs:
        shape = tf.shape(contexts[0])
        parts = [tf.reshape(tf.broadcast_to(part, shape), (-1, 1)) for part in parts]
    return tuple(parts[:-1]), parts[-1]


def _forever(value: Any) -> Dataset:
    return Dataset.from_tensors(value).repeat()


def rows_at_once(width: int) -> int:
    """Returns how many rows of this width make a bundle."""
    return max(1, _CELLS_AT_ONCE // width)


def permutations(items: NDArray, count: int, seed: int) -> Dataset:
    """Returns `count` elements, each with all of the items in another order."""
    seeds = fresh_seeds(seed, "order").take(count)
    return seeds.map(lambda each: shuffled(tf.constant(items), each))


def shuffled(items: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    return tf.random.experimental.stateless_shuffle(items, [seed, 0])


def fresh_seeds(seed: int, purpose: str) -> Dataset:
    """Endless random numbers. Each iteration gets the next stream, however far the last one got."""
    return Dataset.random(derive_seed(seed, purpose), rerandomize_each_iteration=True)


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


def check_same_ids(name: str, data: Dataset, model: Ids, words: list[str] | None) -> None:
    """Refuses a dataset made for other ids. After `start_from`, a model may have more `words`."""
    tag = data.options().dataset_name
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
        """Traces the pipeline once, in a `tf.function`, where the global seed can be unset."""
        parts = self.targets, self.rows, self.serving

        @tf.function(autograph=False)
        def build() -> Dataset:
            tf.no_op().graph.seed = None  # On Windows, `get_default_graph` prints a warning.
            with tf.device("CPU:0"):
                return mix_rows(*parts)

        return build.get_concrete_function()

    def settings(self) -> dict[str, object]:
        """Returns the data's checksum and the options: all that decides the elements."""
        serving = {f"dataset.{name}": value for name, value in asdict(self.serving).items()}
        if size := serving.pop("dataset.batch_size"):  # Older checkpoints lack this key.
            serving["dataset.rows_per_step"] = f"replaced by batch_size={size}"
        return {"data": self.describe_data(), **serving}

    def share(self, columns: slice) -> Dataset:
        """Returns a worker's dataset. A second `fit` gets the same one, and so the next epochs."""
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
