"""Works out a default run's time on many cores, from the times of its tasks on one."""

from w2v_input import stage
from w2v_input._data.dataset import parallel_calls

from ..common.options import Corpus
from ..common.processes import scratch_folder
from ..common.report import Report, Table
from ..word2vec.phase_timers import FIT, IMPORTS, in_a_process, time_phases, time_tasks

SPEEDUP, AT_CORES = 10, 16


def run(corpus: Corpus) -> Report:
    with scratch_folder() as folder:
        staged = stage(corpus, folder)
        steps = {n: in_a_process(time_tasks, 1, staged, more=[n]) for n in (1, 8, AT_CORES, 64)}
    phases = in_a_process(time_phases, 1, corpus)
    del phases[IMPORTS]

    step_table = Table("Cores", *steps[1], "A step", "Speed-up")
    seconds = {}
    for cores, each in steps.items():
        tasks, longest_thread, between, dealing, data = each.values()
        # The next blocks are made and dealt meanwhile, on the same cores, by a few threads.
        kernel = between + max(longest_thread, (tasks + dealing + data) / cores)
        seconds[cores] = max(kernel, dealing, data / (parallel_calls(cores) or 1))
        cells = (f"{x * 1e3:.1f}" for x in (*each.values(), seconds[cores]))
        step_table.add(str(cores), *cells, f"{seconds[1] / seconds[cores]:.1f}")

    def on_cores(phase: str, cores: int) -> float:
        whole, serial = phases[phase]
        share = seconds[cores] / seconds[1] if phase == FIT else 1 / cores
        return serial + (whole - serial) * share

    run_table = Table("Phase", *(f"{cores} core{'s' * (cores > 1)}, s" for cores in steps))
    for phase in phases:
        run_table.add(phase, *(f"{on_cores(phase, cores):.1f}" for cores in steps))
    totals = {cores: sum(on_cores(phase, cores) for phase in phases) for cores in steps}
    run_table.add("All past the imports", *(f"{x:.1f}" for x in totals.values()))
    run_table.add("Speed-up", *(f"{totals[1] / x:.1f}" for x in totals.values()))
    target = {f"{SPEEDUP} times one core on {AT_CORES}": totals[1] >= SPEEDUP * totals[AT_CORES]}
    return Report({"step": step_table, "run": run_table}, target)
