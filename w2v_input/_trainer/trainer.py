"""`Trainer`: all the state of training, and what a step does with an element."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._cluster.cluster import Cluster
from .._cluster.joining import place_in
from .._io import defaults
from .._io.errors import InputError, check_choice
from .._io.process import thread_count
from .._io.progress import logger
from .._kernel.pairs import PairKernel
from .._kernel.shared_step import SharedKernel
from .._kernel.step import Block, Threads, Update, Workers
from .batches import MatrixReader, Pairs, as_block, check_has_reverse
from .rehearsal import Rehearsal
from .tensorflow_step import ReplicatedStep, TensorFlowStep, default_device
from .weights import Weights

_FINAL_SHARE = 0.01  # The last step's rate, as a share of the starting rate.
_UNSHARED_TEXT_RATE = 0.06  # With a quarter of the negatives, each step is noisier.
# Single rows are gathered into blocks of up to this size, if the run keeps this many updates.
_MOST_ROWS, _ENOUGH_PAIRS, _FEWEST_UPDATES = 64, 1 << 18, 128
# When "auto" takes a GPU. The work is pairs times dimensions. See docs/large-corpora.md.
_MOST_CORES_FOR_GPU = 8
_WORK_TO_REPAY_COMPILING = 1.5e10  # For each core. It takes up to twice as long as compiling.


@dataclass
class Schedule:
    """Where a `fit` stands. Its rate falls linearly, to 1% of the start at the last step."""

    steps_per_epoch: int = 0  # 0 outside a `fit`.
    steps: int = 1  # Of all epochs.
    step: int = 0  # The one that is being taken, counted across epochs.
    start_rate: float | None = None  # If none is given, the first update chooses it.
    pairs: int = 0  # In the latest update, and 0 before the first.

    def rate(self, first_step: int, steps: int) -> float:
        """Returns the rate of an update that covers these steps."""
        share = 1 - (1 - _FINAL_SHARE) * (first_step / max(1, self.steps - steps))
        return float(np.float32(self.start_rate or _UNSHARED_TEXT_RATE) * np.float32(share))


class MeanLoss(keras.metrics.Metric):
    """The weighted mean loss, added up on the host. A variable's update would outlast a small step.

    Reading a GPU's tensor waits for all of its work, so the steps' sums wait until they are needed.
    """

    def __init__(self) -> None:
        super().__init__(name="loss")
        self._totals = np.zeros(2)
        self._unread: deque[Any] = deque()  # Keras would inspect each item of a list.

    def add(self, totals: Any) -> None:
        """Takes a step's summed loss and summed weight."""
        self._unread.append(totals)

    def update_state(self, values: float, sample_weight: float = 1) -> None:
        self.add((values * sample_weight, sample_weight))

    def totals(self) -> list[float]:
        while self._unread:
            self._totals[:] += np.asarray(self._unread.popleft())
        return self._totals.tolist()

    def result(self) -> float:
        loss, weight = self.totals()
        return loss / weight if weight else 0.0

    def reset_state(self) -> None:
        self._unread.clear()
        self._totals.fill(0)


class Trainer:
    """Holds the weights, the schedule and the step, and trains on elements.

    What it does follows from each element alone. Rows of a staged corpus whose negatives are still
    shared are dealt out to panels, and any other pairs train as they are given.

    Attributes:
        symmetric: Whether the pairs come from a corpus, so that the tables can swap roles.
        needs_reverse: Whether the corpus is of histories, whose contexts' half has its own pairs.
        word_rates: 1 for each word that learns, and 0 for one that is frozen.
        rehearsal: Mixes an earlier event log's pairs into the steps with shared negatives.
        next_default_rate: For the next `fit`, in place of the rate that its first block suggests.
    """

    def __init__(self, weights: Weights, strategy: tf.distribute.Strategy | None) -> None:
        self.weights, self.strategy, self.cluster = weights, strategy, Cluster(place_in(strategy))
        self.symmetric = self.needs_reverse = False
        self.word_rates: NDArray[np.float32] | float = 1.0
        self.next_default_rate: float | None = None
        self.rehearsal: Rehearsal | None = None
        self.loss, self.schedule = MeanLoss(), Schedule()
        self.tensorflow_step: TensorFlowStep | None = None  # If None, the CPU kernels train.
        self._forget_the_fit()

    def _forget_the_fit(self) -> None:
        self._shared_kernel: SharedKernel | None = None
        self._waiting_rows: list[Block] = []
        self._matrix = MatrixReader(shares_negatives=False)

    def compile(
        self,
        negative_weight: float,
        learning_rate: float | None,
        step: str,
        threads: int,
        jit_compile: bool,
        run_eagerly: bool,
    ) -> None:
        """Prepares the step, which is "tensorflow", "numba", or "auto" for each `fit` to choose."""
        self.update = update = Update(negative_weight, self.symmetric, self.word_rates)
        self.given_rate, self.schedule = learning_rate, Schedule(start_rate=learning_rate)
        self._threads, self.tensorflow_step = Threads(threads), None
        self._may_take_gpu = step == "auto" and jit_compile and self.strategy is None
        self._pair_kernel = PairKernel(update, self.weights.vector_size, self._threads)
        if step == "tensorflow" and self.strategy is None:
            self.tensorflow_step = TensorFlowStep(self.weights, update, jit_compile, run_eagerly)
        elif step == "tensorflow":
            self.tensorflow_step = ReplicatedStep(self.weights, update, self.strategy, jit_compile)

    @contextmanager
    def fitting(self, steps_per_epoch: int, epochs: int, workers: Workers) -> Iterator[None]:
        """Keeps a schedule, and lets negatives be shared, for the length of a `fit`."""
        rate, self.next_default_rate = self.given_rate or self.next_default_rate, None
        self.schedule = Schedule(steps_per_epoch, steps_per_epoch * epochs, start_rate=rate)
        self._matrix = MatrixReader(self.symmetric, workers.columns)
        try:
            with self.weights.trained_by(workers):
                yield
        finally:
            self.schedule = Schedule(start_rate=self.schedule.start_rate)
            if self._may_take_gpu:  # The next `fit` chooses again.
                self.tensorflow_step = None
            self._forget_the_fit()

    @property
    def steps_done(self) -> int:
        """How many steps have their pairs in the weights. Read it between steps."""
        return self.schedule.step - len(self._waiting_rows)

    def start_from_chief(self) -> None:
        """Gives all workers the chief's weights, and its snapshot if it has one."""
        weights, copies = self.weights, []
        if self.cluster.gather(weights.snapshot is not None)[0]:
            copies = [table.view(np.int32) for table in weights.ensure_snapshot().tables]
        self.cluster.copy_from_chief(*weights.as_arrays(), *copies)

    def measure(self, element: Any) -> None:
        """Adds an element's loss to `loss`, without training."""
        block = as_block(element, self.weights.sizes)
        if self.tensorflow_step:
            self.loss.add(self.tensorflow_step.measure(block))
        else:
            self.loss.add(self._pair_kernel.measure(self.weights.as_arrays(), block))

    def read(self, element: Any) -> Pairs:
        """Checks and deals an element. It may do so on another thread, during the step before."""
        block = as_block(element, self.weights.sizes)
        if self.needs_reverse:
            check_has_reverse(block)
        return self._matrix.read(block) if self.schedule.steps_per_epoch else Pairs(block)

    def train(self, pairs: Pairs) -> None:
        """Takes a step. A single row of a matrix waits for those that complete a block."""
        rows, step = pairs.block, self.schedule.step
        if not pairs.is_matrix or len(rows.contexts) > 1:
            self.train_waiting_rows(step)
            self._update_on(pairs, step, 1)
            return
        # Copies, as a generator may fill the same arrays again.
        self._waiting_rows.append(Block(*(part.copy() for part in rows if part is not None)))
        done, in_epoch = step % self.schedule.steps_per_epoch + 1, self.schedule.steps_per_epoch
        if done % self._rows_per_block(len(rows.targets)) == 0 or done == in_epoch:
            self.train_waiting_rows(step + 1)

    def _rows_per_block(self, columns: int) -> int:
        """Returns how many single rows make an update. One alone would be several times slower."""
        if self.symmetric:
            return defaults.TEXT_ROWS_PER_STEP
        affordable = self.schedule.steps // _FEWEST_UPDATES
        return max(1, min(affordable, _ENOUGH_PAIRS // columns, _MOST_ROWS))

    def train_waiting_rows(self, next_step: int) -> None:
        """Makes one update of the single rows before this step, if there are any."""
        rows, self._waiting_rows = self._waiting_rows, []
        if rows:
            targets, *parts = zip(*rows, strict=True)
            stacked = (np.concatenate(each) for each in parts if each[0] is not None)
            pairs = self._matrix.dealt(Block(targets[0], *stacked))
            self._update_on(pairs, next_step - len(rows), len(rows))

    def _update_on(self, pairs: Pairs, first_step: int, steps: int) -> None:
        """Moves both tables once, by a block that stands for these steps."""
        schedule, weights, (block, _, shared) = self.schedule, self.weights, pairs
        if schedule.steps_per_epoch and not schedule.pairs:
            self._settle_rate_and_step(pairs, updates=schedule.steps / steps)
        schedule.pairs, rate = max(1, block.contexts.size), schedule.rate(first_step, steps)
        if shared and self.rehearsal:
            shared = self.rehearsal.mixed_into(shared, first_step)
        own = block.columns(weights.workers.columns)
        if self.tensorflow_step:
            totals = self.tensorflow_step.train(shared or own, rate)
        elif shared:
            if self._shared_kernel is None:
                size = weights.vector_size
                self._shared_kernel = SharedKernel(self.update, size, self._threads, shared.panels)
            snapshot, arrays = weights.ensure_snapshot(), weights.as_arrays(may_be_stale=True)
            totals = self._shared_kernel.train(
                arrays, snapshot, shared, rate, first_step // steps, weights.workers
            )
        else:
            weights.drop_snapshot()
            totals = self._pair_kernel.train(weights.as_arrays(), own, rate, weights.workers)
        self.loss.add(totals)

    def _settle_rate_and_step(self, first: Pairs, updates: float) -> None:
        """Chooses what `compile` left open, for a `fit` of so many updates like the first."""
        self.schedule.start_rate = self.schedule.start_rate or self._default_rate(first, updates)
        if first.shared and self._is_gpu_faster(updates * first.block.contexts.size):
            self.weights.drop_snapshot()
            self.tensorflow_step = TensorFlowStep(self.weights, self.update, jit_compile=True)
        kind = "shared negatives" if first.shared else "the pairs as they are given"
        step = self.tensorflow_step or f"the CPU kernel on {self._threads}"
        logger.info("training by %s, with %s", step, kind)

    def _is_gpu_faster(self, pairs: float) -> bool:
        """Whether "auto" takes the GPU for a `fit` of so many pairs, with shared negatives."""
        cores, weights = thread_count(None), self.weights  # `threads` must not change the result.
        is_long = pairs * weights.vector_size >= cores * _WORK_TO_REPAY_COMPILING
        is_suited = self._may_take_gpu and not weights.folder and cores <= _MOST_CORES_FOR_GPU
        return is_suited and is_long and default_device().device_type == "GPU"

    def _default_rate(self, first: Pairs, updates: float) -> float:
        block, _, shared = first
        if shared:
            # `stage` writes a positive row in three. Fewer mean that negatives are repeated.
            positive_rows = min(len(block.contexts) / 3, max(1, len(shared.positives)))
            return defaults.text_learning_rate(updates * positive_rows)
        if self.symmetric:
            return _UNSHARED_TEXT_RATE
        pairs = updates * max(1, block.contexts.size)
        return defaults.own_pairs_learning_rate(pairs / self.weights.sizes[0])


def choose_step(
    name: str, on_disk: bool, jit_compile: bool | str, strategy: tf.distribute.Strategy | None
) -> str:
    """Returns "tensorflow" if `compile(step=name)` means that step, and otherwise `name`.

    "auto" means it where the user has asked for several GPUs, or for XLA on one.
    """
    check_choice("step", name, defaults.STEPS)
    asks_for_gpu = _spans_gpus(strategy) or (jit_compile is True and has_gpu())
    if name == "numba" or (name == "auto" and (on_disk or not asks_for_gpu)):
        if jit_compile is True:
            raise InputError('jit_compile=True needs step="tensorflow": XLA cannot run the kernel')
        return name
    if on_disk:
        raise InputError('tables on disk need step="numba": TensorFlow would load them')
    return "tensorflow"


def resolve_jit_compile(jit_compile: bool | str) -> bool:
    """Asks Keras about "auto", as it knows which GPUs and settings XLA cannot serve."""
    return keras.Model(name="probe").jit_compile if jit_compile == "auto" else bool(jit_compile)


def has_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


def _spans_gpus(strategy: tf.distribute.Strategy | None) -> bool:
    if strategy is None or strategy.num_replicas_in_sync < 2:
        return False
    return tf.DeviceSpec.from_string(strategy.extended.worker_devices[0]).device_type == "GPU"


@contextmanager
def advising_on_device_memory() -> Iterator[None]:
    """Replaces TensorFlow's pages on a failed allocation by one line."""
    try:
        yield
    except tf.errors.ResourceExhaustedError as error:
        if not re.search(r"\bOOM\b|out of memory|failed to allocate", error.message, re.IGNORECASE):
            raise  # A full disk has the same class.
        raise MemoryError(
            "the device is full; lower --vector-size (vector_size), or train on the CPU, with "
            "--step numba (step) and CUDA_VISIBLE_DEVICES=-1"
        ) from error
