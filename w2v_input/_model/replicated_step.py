"""The TensorFlow step on the devices of a strategy."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from .._kernel.step import SingleWorker, Update
from .._trainer.exchange import noticing_lost_workers
from .._trainer.stacks import Slices
from .._trainer.strategies import on_a_new_graph
from .blocks import AnyBlock, Block
from .stacked_descent import StackedBlock, descend_stacks
from .tables import Tables, Variables
from .tensorflow_step import TensorFlowStep


class ReplicatedStep(TensorFlowStep):
    """Each replica has a copy of the tables, and works out the changes from its own pairs.

    Those are added up across all replicas, and every copy takes the same move.
    """

    def __init__(
        self, tables: Tables, update: Update, strategy: tf.distribute.Strategy, jit_compile: bool
    ) -> None:
        super().__init__(tables, update, jit_compile=False)  # XLA takes each replica's part alone.
        self._strategy, self._jit_compile = strategy, jit_compile
        self._mirrors: Variables | None = None

    def __str__(self) -> str:
        return f"the TensorFlow step on {self._strategy.num_replicas_in_sync} devices"

    def train(self, block: AnyBlock, rate: float, workers: SingleWorker) -> tf.Tensor:
        work = self._checked(block)
        with on_a_new_graph():  # Keras calls from within the default strategy.
            if not self._tables.is_mirrored:
                self._mirror()
            with self._strategy.scope(), noticing_lost_workers():
                return self._train(self._mirrors, work, tf.convert_to_tensor(rate, tf.float32))

    def _mirror(self) -> None:
        values = [tf.convert_to_tensor(each) for each in self._tables.as_variables()]
        with self._strategy.scope():
            if self._mirrors is None:
                self._mirrors = Variables(*map(tf.Variable, values))
            for mirror, value in zip(self._mirrors, values, strict=True):
                mirror.assign(value)
        local = self._strategy.experimental_local_results
        self._tables.move_to(Variables(*(local(mirror)[0] for mirror in self._mirrors)))

    def _descend_stacks(self, block: StackedBlock, moving: tf.Variable, *rest: Any) -> tf.Tensor:
        def change(block: StackedBlock, before: tf.Tensor, *rest: Any) -> tuple:
            after, totals = descend_stacks(block, before, *rest)
            return after - before, totals

        moves, totals = self._summed(change, block, moving, *rest)
        self._change(moving, lambda table, moves: table.assign_add(moves), moves)
        return tf.identity(totals)

    def _summed(self, terms: Callable[..., Any], block: Any, *tables: Any) -> Any:
        strategy = self._strategy
        compiled = tf.function(terms, autograph=False, jit_compile=self._jit_compile)
        count = len(strategy.extended.worker_devices)

        def own_part(block: Any) -> Any:
            index = tf.distribute.get_replica_context().replica_id_in_sync_group % count
            own = _every_nth(block, slice(index, None, count))
            return compiled(own, *map(tf.convert_to_tensor, tables))

        parts = strategy.run(tf.autograph.experimental.do_not_convert(own_part), (block,))
        sums = strategy.extended.batch_reduce_to("SUM", [(part, tables[0]) for part in parts])
        return tf.nest.pack_sequence_as(parts, sums)

    def _change(self, variable: tf.Variable, change: Callable[..., Any], *args: Any) -> None:
        self._strategy.extended.update(variable, change, args)


def _every_nth(block: Block | StackedBlock, own: slice) -> Block | StackedBlock:
    """Deals out columns, or each cohort's words, so that all have as many of the frequent ones."""
    if isinstance(block, Block):
        labels = tf.broadcast_to(block.labels, tf.shape(block.contexts))
        return Block(block.targets[own], block.contexts[:, own], labels[:, own])
    slices = [Slices(s.words[:, :, own], s.columns[:, :, own], s.panels) for s in block.slices]
    return block._replace(slices=slices)
