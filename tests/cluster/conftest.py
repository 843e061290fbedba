import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest


@pytest.fixture
def start_cluster(tmp_path, monkeypatch):
    """Starts a Python process for each list of arguments, on loopback."""
    started = []

    def start(*arguments, has_chief=False):
        monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)  # Importing TensorFlow sets it.
        with ExitStack() as stack:
            sockets = [
                stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in arguments
            ]
            addresses = [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]
        jobs = {"chief": addresses[:1]} if has_chief else {}
        jobs["worker"] = addresses[has_chief:]
        tasks = [{"type": job, "index": i} for job in jobs for i in range(len(jobs[job]))]
        workers = [
            subprocess.Popen(
                [sys.executable, *map(str, each)],
                env=os.environ | {"TF_CONFIG": json.dumps({"cluster": jobs, "task": task})},
                cwd=tmp_path,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
            for each, task in zip(arguments, tasks, strict=True)
        ]
        for worker, address in zip(workers, addresses, strict=True):
            worker.address = address
        started.extend(workers)
        return workers

    yield start
    for worker in started:
        worker.kill()
        worker.communicate()
