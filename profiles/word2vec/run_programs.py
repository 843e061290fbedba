"""Checks and times the XLA programs that `gpu --write` wrote, on JAX's first device.

It needs JAX, and no TensorFlow.
"""

import json
import statistics
import time
from pathlib import Path
from typing import Annotated

import jax
import numpy as np
from jax.extend.backend import get_backend
from jaxlib.xla_client import CompileOptions, DeviceList

from ..common.report import Report, Table

TOLERANCE = 0.01  # Some GPUs multiply matrices with 10 bits of precision.
ROUNDS = 3


def run(folder: Annotated[Path, "that `gpu --write` wrote"]) -> Report:
    header = "Relative error", "Repeats byte for byte", "Compiling, s", "An epoch, s"
    table, errors = Table("Device", "Program", *header), []
    for path in sorted(folder.glob("*.npz")):
        error, *cells = measure(path)
        table.add(jax.devices()[0].device_kind, path.stem, f"{error:.0e}", *cells)
        errors.append(error)
    is_right = bool(errors) and all(error <= TOLERANCE for error in errors)
    return Report({"programs": table}, {f"TensorFlow's numbers, within {TOLERANCE:.0%}": is_right})


def measure(path: Path) -> tuple[float, str, str, str]:
    """Returns the largest error, whether it repeats, and the seconds of compiling and an epoch."""
    stored, device = np.load(path), jax.devices()[0]
    about = json.loads(stored["about"].item())
    # A table is stored as its first rows, which repeat.
    arrays = [np.resize(stored[f"input {i}"], shape) for i, shape in enumerate(about["shapes"])]
    resident = jax.device_put(arrays)

    start = time.perf_counter()
    devices, options = DeviceList((device,)), CompileOptions()
    program = get_backend().compile_and_load(stored["program"].item(), devices, options)
    compiling = time.perf_counter() - start

    def call() -> list[jax.Array]:
        fresh = {i: jax.device_put(arrays[i]) for i in about["fresh"]}  # A step's ids.
        return program.execute([fresh.get(i, each) for i, each in enumerate(resident)])

    def epoch() -> float:
        start = time.perf_counter()
        for _ in range(about["calls"]):
            outputs = call()
        jax.block_until_ready(outputs)
        return time.perf_counter() - start

    found, again = ([np.atleast_1d(each) for each in call()] for _ in range(2))
    errors = []
    for i, output in enumerate(found):
        expected, before = stored[f"output {i}"], stored[f"before {i}"]
        difference = output[:: about["strides"][i]] - expected
        errors.append(np.linalg.norm(difference) / np.linalg.norm(expected - before))
    repeats = "yes" if all(map(np.array_equal, found, again)) else "no"
    seconds = statistics.median(epoch() for _ in range(ROUNDS))
    return np.max(errors), repeats, f"{compiling:.1f}", f"{seconds:.2f}"
