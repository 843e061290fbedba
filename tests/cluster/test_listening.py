"""A worker's port is open only on the interface of its own address."""

import json
import os
import socket
import sys
import time
from contextlib import suppress

import pytest

from w2v_input import InputError, join_cluster, train
from w2v_input._cluster import joining as listening

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux confines a port")
JOIN = "import sys, w2v_input; w2v_input.join_cluster(listen_everywhere=len(sys.argv) > 1)"


@pytest.fixture
def outside():
    """An address of this machine that is not on loopback."""
    own = (number for number, name in listening._local_addresses() if name != "lo")
    return next((each for each in own if "." in each), None) or pytest.skip("no second interface")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def answers(host, port):
    with suppress(OSError), socket.create_connection((host, port), timeout=0.05):
        return True
    return False


def test_a_server_is_never_open_elsewhere(outside):
    address = f"127.0.0.1:{(port := free_port())}"
    with listening.listening_only_at(address, [address]):
        server = socket.create_server(("", port), reuse_port=True)  # As TensorFlow's.
        assert answers("127.0.0.1", port) and not answers(outside, port)
    with server:
        assert answers("127.0.0.1", port) and not answers(outside, port)
    assert "TF_GRPC_REUSE_PORT" not in os.environ


def test_a_network_address_shuts_out_loopback(outside):
    address = f"{outside}:{(port := free_port())}"
    with listening.listening_only_at(address, [address]):
        server = socket.create_server(("", port), reuse_port=True)
    with server:
        assert answers(outside, port) and not answers("127.0.0.1", port)


@pytest.mark.slow
@pytest.mark.parametrize("everywhere", [False, True])
def test_a_worker_that_waits_for_the_others(outside, start_cluster, everywhere):
    worker, _ = start_cluster(["-c", JOIN, *["everywhere"] * everywhere], ["-c", ""])
    port, was_open = int(worker.address.rpartition(":")[2]), False
    while not answers("127.0.0.1", port):
        assert worker.poll() is None, worker.communicate()
        was_open |= answers(outside, port)
    for _ in range(20):
        was_open |= answers(outside, port)
        time.sleep(0.02)
    assert was_open == everywhere


@pytest.mark.slow
def test_workers_that_have_joined(outside, start_cluster):
    script = f"{JOIN}; print(flush=True); import time; time.sleep(300)"
    for worker in start_cluster(["-c", script], ["-c", script]):
        assert worker.stdout.readline() == "\n"
        port = int(worker.address.rpartition(":")[2])
        assert answers("127.0.0.1", port) and not answers(outside, port)


@pytest.mark.parametrize(
    ("workers", "platform", "cause"),
    [
        (["127.0.0.1:2222", "127.0.0.1:2223"], "darwin", "needs Linux"),
        (["203.0.113.1:2222", "203.0.113.2:2222"], "linux", "of 0 interfaces"),
        (["localhost:2222", "203.0.113.2:2222"], "linux", "is a loopback address"),
    ],
)
def test_where_it_cannot_be_confined_the_user_must_say_so(
    staged, monkeypatch, workers, platform, cause
):
    config = {"cluster": {"worker": workers}, "task": {"type": "worker", "index": 0}}
    monkeypatch.setenv("TF_CONFIG", json.dumps(config))
    monkeypatch.setattr(listening, "sys", type("System", (), {"platform": platform}))
    for join in (join_cluster, lambda: train(staged)):
        with pytest.raises(InputError, match=f"{cause}.*--listen-everywhere"):
            join()


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(InputError, match="cannot use port"):
            listening.listening_only_at(address, [address]).__enter__()


def test_without_a_cluster_the_strategy_is_the_default():
    assert join_cluster().num_replicas_in_sync == 1
