"""Runs and measures whole processes, from start to exit. Linux only."""

import hashlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

USUAL_CORES = 2
VECTORS = "vectors.bin"
_ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int
    epoch_ends: list[float]  # When each line that starts with "epoch" was printed.

    @property
    def epoch_seconds(self) -> float:
        """The mean over the epochs after the first."""
        return (self.epoch_ends[-1] - self.epoch_ends[0]) / (len(self.epoch_ends) - 1)


class Process:
    """`python -m MODULE ARGUMENTS`, started at once, through the command `launcher` if given."""

    def __init__(
        self, module: str, *arguments: object, launcher: Sequence[object] = (), **variables: str
    ) -> None:
        command = [*launcher, sys.executable, "-m", module, *arguments]
        path = os.pathsep.join(filter(None, [str(_ROOT), os.getenv("PYTHONPATH")]))
        environment = os.environ | {"PYTHONPATH": path} | variables
        self._start = time.perf_counter()
        self._child = subprocess.Popen(
            list(map(str, command)), env=environment, stdout=subprocess.PIPE
        )

    def wait(self, watch: Callable[[bytes], None] = lambda line: None) -> Cost:
        """`watch` gets each line of the output as it comes."""
        child, ends = self._child, []
        assert child.stdout is not None
        with child.stdout as lines:
            for line in lines:
                watch(line)
                if line.startswith(b"epoch"):
                    ends.append(time.perf_counter())
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - self._start
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            raise subprocess.CalledProcessError(child.returncode, child.args)
        return Cost(seconds, usage.ru_maxrss * 1024, ends)


def run_cli(*arguments: object, launcher: Sequence[object] = ()) -> Cost:
    """Runs `w2v-input ARGUMENTS` to its end."""
    return Process("w2v_input", *arguments, launcher=launcher).wait()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


def folder_bytes(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.iterdir())


def checksum(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 24):
            digest.update(block)
    return digest.hexdigest()


def pin_to_cores(count: int) -> None:
    """Child processes inherit the choice."""
    cores = sorted(os.sched_getaffinity(0))
    if not 0 < count <= len(cores):
        sys.exit(f"--cores must be from 1 to {len(cores)} here, got {count}")
    os.sched_setaffinity(0, cores[:count])


def core_count() -> int:
    return len(os.sched_getaffinity(0))


def resident_bytes(peak: bool = False) -> int:
    """Of this process."""
    lines = Path("/proc/self/status").read_text().splitlines()
    status = dict(line.split(":", 1) for line in lines)
    return 1024 * int(status["VmHWM" if peak else "VmRSS"].split()[0])


def processor_name() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else os.uname().machine
