"""Joins the cluster that TF_CONFIG describes, if there is one."""

import signal
from contextlib import AbstractContextManager, nullcontext

import tensorflow as tf

from .._cluster.cluster import Cluster
from .._cluster.strategies import configured_place
from .._util.errors import InputError
from .output import report


def join_cluster() -> tuple[AbstractContextManager, Cluster]:
    """Also returns the scope to make the model in."""
    if (cluster := Cluster(configured_place())).is_alone:
        return nullcontext(), cluster
    # Python's handlers cannot run while TensorFlow waits for a worker. A kill harms nothing.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    report(
        "worker {} of {}: waiting for the others; its port is open on every network interface, "
        "with no password".format(*cluster.place)
    )
    try:
        return tf.distribute.MultiWorkerMirroredStrategy().scope(), cluster
    except (tf.errors.OpError, ValueError) as error:
        cause = getattr(error, "message", error)
        raise InputError(f"cannot join the cluster in TF_CONFIG: {cause!s:.300}") from error
