"""Finds this worker's strategy and rank, and joins the cluster with its port confined.

TensorFlow's server runs code for whoever reaches it. It listens on every interface, and has no
setting for that. So its socket is tied to one interface, as soon as Python runs again: TensorFlow
holds the GIL until all workers have joined. Until then, sockets of ours hold the port on every
other address, and Linux prefers those to one that listens on all.
"""

import ctypes
import ipaddress
import json
import os
import signal
import socket
import struct
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress

import psutil
import tensorflow as tf

from .._io.errors import InputError
from .._io.progress import logger
from .cluster import Cluster, Place

_JOBS = ("chief", "worker")  # In the order of their ranks.
_joined: dict[Place, tf.distribute.Strategy] = {}  # A process can join only once.
_SHARE_PORT = "TF_GRPC_REUSE_PORT"
_SO_ATTACH_FILTER = 26
_DROP_EVERY_PACKET = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0))  # BPF: return 0.


def join_cluster(*, listen_everywhere: bool = False) -> tf.distribute.Strategy:
    """Starts this worker of the cluster in `TF_CONFIG`, and returns the strategy to train under.

        with join_cluster().scope():
            model = Word2Vec.for_shards("staged")

    It is a `MultiWorkerMirroredStrategy` whose port is open only on the network interface of the
    worker's own address. Call it before any other TensorFlow work; it waits for all workers.
    Without a cluster, it returns TensorFlow's default strategy.

    In a cluster, `restore_best_weights` acts on one worker alone. If `fit` fails, the other
    workers' rows are rounded, and up to 16 steps old.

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
    mirrored = tf.distribute.MirroredStrategy, tf.distribute.MultiWorkerMirroredStrategy
    if isinstance(strategy, mirrored):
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


@contextmanager
def listening_only_at(address: str, cluster: Sequence[str]) -> Iterator[None]:
    """Confines the server that starts inside the `with`. `cluster` has all workers' addresses."""
    host, _, digits = address.rpartition(":")
    if not (host and digits.isdecimal() and 0 < int(digits) < 1 << 16):
        raise InputError(f"an address in TF_CONFIG must be like host:2222, got {address!r:.60}")
    interface, port = _interface_of(address, cluster), int(digits)
    _check_can_confine(interface, port)
    with _sharing_the_port(), ExitStack() as blockers:
        for number, name in _local_addresses():
            if name != interface:
                blockers.enter_context(_blocker(number, port))
        try:
            yield
        finally:
            is_confined = _confine_server(interface, port)
    if not is_confined:
        raise _cannot_confine(f"TensorFlow has no socket on port {port}")


def _cannot_confine(cause: str) -> InputError:
    return InputError(
        f"this worker's port cannot be kept to one network interface: {cause}. Whoever reaches "
        "that port can run code here; behind a firewall, give --listen-everywhere "
        "(listen_everywhere=True)"
    )


def _resolved(address: str) -> set[str]:
    """Returns the IP addresses of the host in `host:port`."""
    with suppress(OSError, UnicodeError):
        found = socket.getaddrinfo(address.rpartition(":")[0].strip("[]"), None)
        return {str(each[4][0]) for each in found}
    return set()


def _is_loopback(address: str) -> bool:
    numbers = _resolved(address)
    return bool(numbers) and all(ipaddress.ip_address(each).is_loopback for each in numbers)


def _local_addresses() -> list[tuple[str, str]]:
    """Returns each IP address of this machine, with its interface."""
    return [
        (each.address, name.partition(":")[0])  # An alias is named like "eth0:1".
        for name, addresses in psutil.net_if_addrs().items()
        for each in addresses
        if each.family in (socket.AF_INET, socket.AF_INET6)
    ]


def _interface_of(address: str, cluster: Sequence[str]) -> str:
    if sys.platform != "linux":
        raise _cannot_confine("that needs Linux")
    if _is_loopback(address):
        if remote := next((each for each in cluster if not _is_loopback(each)), None):
            raise _cannot_confine(
                f"{address!r} is a loopback address here, which {remote!r} could not reach; "
                "put its network address in TF_CONFIG"
            )
        return "lo"
    numbers = _resolved(address)
    interfaces = {name for number, name in _local_addresses() if number in numbers}
    if len(interfaces) != 1:
        raise _cannot_confine(f"{address!r} is the address of {len(interfaces)} interfaces here")
    return interfaces.pop()


def _check_can_confine(interface: str, port: int) -> None:
    with socket.socket() as probe:
        try:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, interface.encode())
        except OSError as error:
            raise _cannot_confine(f"the system refuses ({error.strerror})") from error
    try:  # TensorFlow will not notice, since it shares the port.
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise InputError(f"cannot use port {port} of TF_CONFIG: {error.strerror}") from error


@contextmanager
def _sharing_the_port() -> Iterator[None]:
    """Lets TensorFlow's server start on a port that the blockers hold."""
    before, os.environ[_SHARE_PORT] = os.getenv(_SHARE_PORT), "true"
    try:
        yield
    finally:
        del os.environ[_SHARE_PORT]
        os.environ.update({} if before is None else {_SHARE_PORT: before})


def _blocker(number: str, port: int) -> socket.socket:
    """Returns a socket that holds the port at this IP address, and answers no one."""
    family, *_, address = socket.getaddrinfo(number, port, type=socket.SOCK_STREAM)[0]
    blocker = socket.socket(family)
    blocker.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    with suppress(OSError):  # Without it a caller gets through, to a socket that never reads.
        program = struct.pack("HP", 1, ctypes.addressof(_DROP_EVERY_PACKET))
        blocker.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)
    with suppress(OSError):  # An address that cannot be bound cannot be reached either.
        blocker.bind(address)
        blocker.listen()
    return blocker


def _confine_server(interface: str, port: int) -> bool:
    """Ties the server's sockets to the interface, and returns whether it has any."""
    servers = [
        each
        for each in psutil.Process().net_connections("tcp")
        if each.status == psutil.CONN_LISTEN and each.laddr.port == port
        if ipaddress.ip_address(each.laddr.ip).is_unspecified
    ]
    for server in servers:
        with socket.fromfd(server.fd, server.family, server.type) as copy:
            copy.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, interface.encode())
            copy.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 0)
    return bool(servers)
