"""Finds the `tf.distribute` strategy and this worker's rank, and joins the cluster in TF_CONFIG."""

import json
import os
import signal
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

import tensorflow as tf

from .._io.errors import InputError
from .._io.progress import logger
from .cluster import Cluster, Place
from .listening import listening_only_at

_JOBS = ("chief", "worker")  # In the order of their ranks.
_joined: dict[Place, tf.distribute.Strategy] = {}  # A process can join only once.


def join_cluster(*, listen_everywhere: bool = False) -> tf.distribute.Strategy:
    """Starts this worker of the cluster in `TF_CONFIG`, and returns the strategy to train under.

        with join_cluster().scope():
            model = Word2Vec.for_shards("staged")

    It is a `MultiWorkerMirroredStrategy` whose port is open only on the network interface of the
    worker's own address. Call it before any other TensorFlow work; it waits for all workers.
    Without a cluster, it returns TensorFlow's default strategy.

    Args:
        listen_everywhere: Leave the port open on every interface, as TensorFlow does. Where the
            port cannot be confined, as on any system but Linux, a worker joins only with this.
    """
    if (place := configured_place()).size == 1:
        return tf.distribute.get_strategy()
    if place not in _joined:
        resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
        spec = resolver.cluster_spec()
        own = spec.task_address(resolver.task_type, resolver.task_id)
        everyone = [address for job in spec.jobs for address in spec.job_tasks(job)]
        with nullcontext() if listen_everywhere else listening_only_at(own, everyone):
            logger.info("worker %d of %d: waiting for the others", *place)
            _joined[place] = _start_worker()
    return _joined[place]


def scope_and_cluster(listen_everywhere: bool) -> tuple[AbstractContextManager, Cluster]:
    """Returns the scope to make a model in, and the cluster. A caller's own scope comes first."""
    if strategy := current_strategy():
        return nullcontext(), Cluster(place_in(strategy))
    if (cluster := Cluster(configured_place())).is_alone:
        return nullcontext(), cluster
    return join_cluster(listen_everywhere=listen_everywhere).scope(), cluster


def _start_worker() -> tf.distribute.Strategy:
    try:
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
    except (tf.errors.OpError, ValueError) as error:
        cause = getattr(error, "message", error)
        raise InputError(f"cannot join the cluster in TF_CONFIG: {cause!s:.300}") from error
    # TensorFlow has taken SIGTERM for a notice of preemption, which nothing here would act on.
    with suppress(ValueError):  # Only the main thread may set a handler.
        signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM) or signal.SIG_DFL)
    return strategy


def current_strategy() -> tf.distribute.Strategy | None:
    """Returns the strategy in whose scope this is called. Refuses a kind that cannot train."""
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


@contextmanager
def outside_strategies() -> Iterator[None]:
    """Leaves the strategy's scope. Keras would split a block by rows, and ours split by columns."""
    if not tf.distribute.has_strategy():
        yield
        return
    # A scope belongs to the default graph, so a new graph is the only way to leave one early.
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
    """Whether this process is one of several workers, by its scope or by TF_CONFIG."""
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
