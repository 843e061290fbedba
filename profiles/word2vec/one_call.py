"""Compares `w2v_input.train` with the command line, also once TensorFlow is imported."""

import sys
import time
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from statistics import median

from ..common.options import Corpus, Rounds
from ..common.processes import VECTORS, Cost, Process, checksum, run_cli, scratch_folder
from ..common.report import Report, Table


def by_command(corpus: Path, folder: Path) -> Cost:
    return run_cli("train", corpus, "-o", folder)


def by_call(corpus: Path, folder: Path) -> Cost:
    return Process(__name__, corpus, folder / VECTORS).wait()


def after_imports(corpus: Path, folder: Path) -> Cost:
    """As in a notebook: only the call is timed."""
    lines: list[bytes] = []
    cost = Process(__name__, corpus, folder / VECTORS, "tensorflow", "keras").wait(lines.append)
    return replace(cost, seconds=float(lines[-1]))


def run(corpus: Corpus, rounds: Rounds = 3) -> Report:
    programs = {"`w2v-input train`": by_command, "`w2v_input.train()`": by_call}
    programs["the same call, with TensorFlow imported"] = after_imports
    costs: dict[str, list[Cost]] = {name: [] for name in programs}
    checksums = set()
    with scratch_folder() as folder:
        by_command(corpus, folder)  # Compiles the kernels, and caches the corpus.
    for _ in range(rounds):
        for name, program in programs.items():
            with scratch_folder() as folder:
                costs[name].append(program(corpus, folder))
                checksums.add(checksum(folder / VECTORS))
    is_same = len(checksums) == 1
    table = Table("Program", "Seconds", "Peak GB", f"Same `{VECTORS}`")
    for name, runs in costs.items():
        seconds, peak = median(c.seconds for c in runs), median(c.peak_bytes for c in runs)
        table.add(name, f"{seconds:.1f}", f"{peak / 1e9:.2f}", "yes" if is_same else "no")
    return Report({"costs": table}, {"the same vectors, byte for byte": is_same})


if __name__ == "__main__":  # The program of the calls: CORPUS PATH MODULES.
    import w2v_input

    corpus, path, *modules = sys.argv[1:]
    for module in modules:
        import_module(module)
    start = time.perf_counter()
    w2v_input.train(corpus).vectors.save(path)
    print(time.perf_counter() - start)
