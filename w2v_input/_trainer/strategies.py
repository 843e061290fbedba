"""Finds the `tf.distribute` strategy and this worker's rank, and hides the strategy from Keras."""

import json
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import tensorflow as tf

from .._io.errors import InputError
from .place import Place

_JOBS = ("chief", "worker")  # In the order of their ranks.


def current_strategy() -> tf.distribute.Strategy | None:
    strategy = tf.distribute.get_strategy()
    is_mirrored = isinstance(strategy, tf.distribute.MirroredStrategy)
    if is_mirrored or isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        return strategy
    if tf.distribute.has_strategy():
        raise InputError(
            "Word2Vec trains under MirroredStrategy and MultiWorkerMirroredStrategy, "
            f"got {type(strategy).__name__}"
        )
    return None


def outside_strategies() -> AbstractContextManager[None]:
    """Leaves the strategy's scope. Keras would split a block by rows, and ours split by columns."""
    return on_a_new_graph() if tf.distribute.has_strategy() else nullcontext()


@contextmanager
def on_a_new_graph() -> Iterator[None]:
    """Runs eagerly under a new default graph: the only way to leave a strategy's scope early."""
    with tf.Graph().as_default(), tf.__internal__.eager_context.eager_mode():
        yield


def place_in(strategy: tf.distribute.Strategy | None) -> Place:
    is_cluster = isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)
    return _place(strategy.cluster_resolver) if strategy and is_cluster else Place()


def configured_place() -> Place:
    """Returns this worker's rank and the cluster's size, according to TF_CONFIG."""
    if not (config := os.getenv("TF_CONFIG", "").strip()):
        return Place()
    try:
        if not json.loads(config).get("cluster"):
            return Place()
        return _place(tf.distribute.cluster_resolver.TFConfigClusterResolver())
    except InputError:
        raise
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"TF_CONFIG must be JSON with a cluster and a task: {error}") from error


def may_be_in_cluster() -> bool:
    try:
        return max(place_in(tf.distribute.get_strategy()).size, configured_place().size) > 1
    except InputError:
        return False  # A kind of cluster that this package does not train on.


def _place(resolver: tf.distribute.cluster_resolver.ClusterResolver) -> Place:
    spec = resolver.cluster_spec()
    if not spec.jobs:
        return Place()
    if others := {*spec.jobs} - {*_JOBS}:
        raise InputError(f"a cluster has a chief and workers, and no use for {min(others)!r} tasks")
    tasks = [(job, i) for job in _JOBS if job in spec.jobs for i in spec.task_indices(job)]
    if (task := (resolver.task_type, resolver.task_id)) not in tasks:
        raise InputError("TF_CONFIG's task, {} {}, is not in its cluster".format(*task))
    return Place(tasks.index(task), len(tasks))
