"""The TensorFlow step on the devices of a strategy.

Each replica has a copy of the tables, and sums the gradients of its own columns. Those sums are
added up across all replicas, and every copy takes the same move.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from .._cluster.exchange import noticing_lost_workers
from .._cluster.strategies import on_a_new_graph
from .._kernel.update import Update
from .._kernel.workers import SingleWorker
from .blocks import Block
from .tables import Tables, Variables
from .tensorflow_step import Sums, TensorFlowStep


class ReplicatedStep(TensorFlowStep):
    runs_eagerly = True

    def __init__(
        self, tables: Tables, update: Update, strategy: tf.distribute.Strategy, jit_compile: bool
    ) -> None:
        super().__init__(tables, update)
        self._strategy, self._jit_compile = strategy, jit_compile
        self._mirrors: Variables | None = None
        self._train = tf.function(self._train_on, autograph=False, reduce_retracing=True)

    def train(self, block: Block, rate: tf.Tensor, workers: SingleWorker) -> tuple[Any, Any]:
        with on_a_new_graph():  # Keras calls from within the default strategy.
            if not self._tables.is_mirrored:
                self._mirror()
            with self._strategy.scope(), noticing_lost_workers():
                return self._train(self._mirrors, block, rate)

    def _mirror(self) -> None:
        values = [tf.convert_to_tensor(each) for each in self._tables.as_variables()]
        with self._strategy.scope():
            if self._mirrors is None:
                self._mirrors = Variables(*map(tf.Variable, values))
            for mirror, value in zip(self._mirrors, values, strict=True):
                mirror.assign(value)
        local = self._strategy.experimental_local_results
        self._tables.move_to(Variables(*(local(mirror)[0] for mirror in self._mirrors)))

    def _summed(self, terms: Callable[..., Sums], block: Block, *tables: tf.Variable) -> Sums:
        strategy = self._strategy
        compiled = tf.function(terms, autograph=False, jit_compile=self._jit_compile)
        count = len(strategy.extended.worker_devices)

        def own_columns(block: Block) -> Sums:
            index = tf.distribute.get_replica_context().replica_id_in_sync_group % count
            # In turn, so that all have as many of the frequent words' columns.
            labels = tf.broadcast_to(block.labels, tf.shape(block.contexts))
            own = Block(*(part[..., index::count] for part in (*block[:2], labels)))
            return compiled(own, *map(tf.convert_to_tensor, tables))

        parts = strategy.run(tf.autograph.experimental.do_not_convert(own_columns), (block,))
        return Sums(*strategy.extended.batch_reduce_to("SUM", [(p, tables[0]) for p in parts]))

    def _change(self, variable: tf.Variable, change: Callable[..., Any], *args: Any) -> None:
        self._strategy.extended.update(variable, change, args)
