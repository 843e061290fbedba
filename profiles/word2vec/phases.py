"""Times each phase of a default run on one core and on two, and derives its serial seconds."""

from statistics import median

from ..common.options import Corpus, Rounds
from ..common.report import Report, Table
from .phase_timers import IMPORTS, in_a_process, time_phases

MAX_SERIAL_SHARE = 0.1


def run(corpus: Corpus, rounds: Rounds = 3) -> Report:
    in_a_process(time_phases, 2, corpus)  # Compiles the kernels, and caches the corpus.
    runs = [[in_a_process(time_phases, cores, corpus) for cores in (1, 2)] for _ in range(rounds)]
    seconds = {}
    for phase in runs[0][0]:
        one, two = (median(each[phase] for each in side) for side in zip(*runs, strict=True))
        seconds[phase] = one, two, min(one, max(0, 2 * two - one))  # By Amdahl's law.
    past_imports = (each for phase, each in seconds.items() if phase != IMPORTS)
    one, _, serial = seconds["All past the imports"] = tuple(
        map(sum, zip(*past_imports, strict=True))
    )
    table = Table("Phase", "1 core, s", "2 cores, s", "Serial, s")
    for phase, each in seconds.items():
        table.add(phase, *(f"{x:.1f}" for x in each))
    target = f"serial work past the imports under {MAX_SERIAL_SHARE:.0%} of the time on one core"
    return Report({"phases": table}, {target: serial < MAX_SERIAL_SHARE * one})
