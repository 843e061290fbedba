"""Times the step with shared negatives beside a matrix product, and again compiled for AVX2."""

from llvmlite.binding import get_host_cpu_features

from w2v_input import stage

from ..common.options import Corpus
from ..common.processes import core_count, scratch_folder
from ..common.report import Report, Table
from .phase_timers import in_a_process, time_kernel

MAX_SLOWDOWN = 1.6
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}


def run(corpus: Corpus) -> Report:
    features = get_host_cpu_features()
    if has_both := features.get("avx512f"):
        builds = {"AVX-512": {}, "AVX2": AVX2}
    else:
        builds = {"AVX2" if features.get("avx2") else "this processor": {}}
    with scratch_folder() as folder:
        staged = stage(corpus, folder)
        runs = {
            name: in_a_process(time_kernel, core_count(), staged, **v) for name, v in builds.items()
        }
    table = Table("Compiled for", "A step, ms", "GFLOP/s", "A matrix product, GFLOP/s", "Share")
    for name, each in runs.items():
        rates = (f"{each[key] / 1e9:.0f}" for key in ("flops", "peak"))
        table.add(
            name, f"{each['seconds'] * 1e3:.0f}", *rates, f"{each['flops'] / each['peak']:.0%}"
        )
    if not has_both:
        return Report({"rates": table})
    is_close = runs["AVX2"]["seconds"] <= MAX_SLOWDOWN * runs["AVX-512"]["seconds"]
    return Report({"rates": table}, {f"AVX2 within {MAX_SLOWDOWN} times AVX-512's time": is_close})
