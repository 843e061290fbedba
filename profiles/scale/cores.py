"""Times staging and the kernel's steps on 1 to `--cores` cores, beside gensim on all of them.

It needs no TensorFlow. With `--pairs`, it also scores the vectors.
"""

from functools import partial
from statistics import median
from typing import Annotated

from ..common.options import Corpus, Pairs, Rounds
from ..common.processes import Process, core_count, scratch_folder
from ..common.report import Report, Table
from ..common.scoring import load_vectors, score
from ..word2vec import peer_trainers
from ..word2vec.phase_timers import in_a_process, time_without_tensorflow

SHARE_OF_LINEAR = 10 / 16


def run(
    corpus: Corpus,
    pairs: Pairs = (),
    vector_size: Annotated[int, "of both trainers"] = 100,
    rounds: Rounds = 3,
    no_gensim: Annotated[bool, "leave it out, as it takes the longest"] = False,
) -> Report:
    most = core_count()
    counts = sorted({most, *(1 << n for n in range(most.bit_length()))})
    timed = partial(in_a_process, time_without_tensorflow, given=corpus, more=[vector_size])
    scores = Table("Trainer", "Similarity", "Analogy")
    with scratch_folder() as folder:
        # The first run compiles the kernels, and leaves the vectors that all runs give.
        phases = timed(most, folder=folder)
        if pairs:
            scores.add("w2v_input", *score(load_vectors(folder), pairs).cells())
        runs = [{cores: timed(cores) for cores in counts} for _ in range(rounds)]
        table = Table("Trainer", "Cores", *phases, "All, s", "Speed-up")
        totals = {cores: median(sum(each[cores].values()) for each in runs) for cores in counts}
        for cores, total in totals.items():
            seconds = [median(each[cores][phase] for each in runs) for phase in phases]
            cells = (f"{x:.1f}" for x in (*seconds, total, totals[1] / total))
            table.add("w2v_input", str(cores), *cells)
        if not no_gensim:
            job = peer_trainers.SKIP_GRAM, corpus, folder, 1, vector_size, 5
            total = Process(peer_trainers.__name__, *job).wait().seconds
            table.add(job[0], str(most), *[""] * len(phases), f"{total:.1f}", "")
            if pairs:
                scores.add(job[0], *score(load_vectors(folder), pairs).cells())
    tables = {"times": table} | ({"scores": scores} if pairs else {})
    goal = SHARE_OF_LINEAR * most
    return Report(tables, {f"{goal:g} times one core": totals[1] >= goal * totals[most]})
