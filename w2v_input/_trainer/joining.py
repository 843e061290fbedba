"""Joins the cluster that TF_CONFIG describes, if there is one."""

import signal
from contextlib import AbstractContextManager, nullcontext, suppress

import tensorflow as tf

from .._io.errors import InputError
from .._io.progress import logger
from .cluster import Cluster
from .listening import listening_only_at
from .place import Place
from .strategies import configured_place, current_strategy, place_in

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
