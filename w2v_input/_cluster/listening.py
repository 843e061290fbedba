"""Keeps a worker's port to the network interface of its own address.

TensorFlow's server runs code for whoever reaches it. It listens on every interface, and has no
setting for that. So its socket is tied to one interface, as soon as Python runs again: TensorFlow
holds the GIL until all workers have joined. Until then, sockets of ours hold the port on every
other address, and Linux prefers those to one that listens on all.
"""

import ctypes
import ipaddress
import os
import socket
import struct
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

import psutil

from .._io.errors import InputError

_SHARE_PORT = "TF_GRPC_REUSE_PORT"
_SO_ATTACH_FILTER = 26
_DROP_EVERY_PACKET = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0))  # BPF: return 0.


@contextmanager
def listening_only_at(address: str, cluster: Sequence[str]) -> Iterator[None]:
    """Confines the server that starts inside the `with`. `cluster` has all workers' addresses."""
    port = _port_of(address)
    interface = _interface_of(address, cluster)
    _check_can_confine(interface, port)
    with _sharing_the_port(), _block_other_addresses(interface, port):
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


def _port_of(address: str) -> int:
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 1 << 16):
        raise InputError(f"an address in TF_CONFIG must be like host:2222, got {address!r:.60}")
    return int(port)


def _resolved(address: str) -> set[str]:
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
    before, os.environ[_SHARE_PORT] = os.getenv(_SHARE_PORT), "true"
    try:
        yield
    finally:
        del os.environ[_SHARE_PORT]
        os.environ.update({} if before is None else {_SHARE_PORT: before})


def _block_other_addresses(interface: str, port: int) -> ExitStack:
    blockers, program = ExitStack(), struct.pack("HP", 1, ctypes.addressof(_DROP_EVERY_PACKET))
    for number in (number for number, name in _local_addresses() if name != interface):
        family, *_, address = socket.getaddrinfo(number, port, type=socket.SOCK_STREAM)[0]
        blocker = blockers.enter_context(socket.socket(family))
        blocker.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        with suppress(OSError):  # Without it a caller gets through, to a socket that never reads.
            blocker.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)
        with suppress(OSError):  # An address that cannot be bound cannot be reached either.
            blocker.bind(address)
            blocker.listen()
    return blockers


def _confine_server(interface: str, port: int) -> bool:
    """Returns whether the server has a socket to confine."""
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
