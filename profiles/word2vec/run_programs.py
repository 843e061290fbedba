"""Checks and times the XLA programs that `python -m profiles gpu --write FOLDER` wrote.

    python run_programs.py FOLDER/*.npz

It needs JAX alone, and runs on JAX's first device. It exits with 1 if a result is wrong.
"""

import json
import statistics
import sys
import time
from pathlib import Path

import jax
import numpy as np
from jax.extend.backend import get_backend
from jaxlib.xla_client import CompileOptions, DeviceList

TOLERANCE = 0.01  # Some GPUs multiply matrices with 10 bits of precision.
ROUNDS = 3


def run(path: Path) -> bool:
    """Prints a row of the table, and returns whether the program's results are right."""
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
    print(f"| {path.stem} | {max(errors):.0e} | {repeats} | {compiling:.1f} | {seconds:.2f} |")
    return all(error <= TOLERANCE for error in errors)


if __name__ == "__main__":
    print(f"{jax.devices()[0].device_kind}; JAX {jax.__version__}\n")
    print("| Program | Relative error | Repeats byte for byte | Compiling, s | An epoch, s |")
    print("| --- " * 5 + "|")
    are_right = [run(Path(name)) for name in sys.argv[1:]]
    sys.exit(not (are_right and all(are_right)))
