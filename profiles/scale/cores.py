"""Times staging and the kernel's steps on 1 to `--cores` cores, beside gensim on all of them.

It needs no TensorFlow.
"""

from typing import Annotated

from ..common.options import Corpus, Pairs
from ..common.processes import Process, core_count, scratch_folder
from ..common.report import Report, Table
from ..common.scoring import load_vectors, score
from ..word2vec import peer_trainers
from ..word2vec.phase_timers import in_a_process, time_without_tensorflow

SHARE_OF_LINEAR = 10 / 16


def run(
    corpus: Corpus,
    pairs: Pairs = (),
    no_gensim: Annotated[bool, "leave it out, as it takes the longest"] = False,
) -> Report:
    most = core_count()
    counts = sorted({most, *(1 << n for n in range(most.bit_length()))})
    with scratch_folder() as folder:
        # The first run compiles the kernels, and leaves the vectors that all runs give.
        in_a_process(time_without_tensorflow, most, corpus, folder)
        scores = score(load_vectors(folder), pairs).cells()
        runs = {each: in_a_process(time_without_tensorflow, each, corpus) for each in counts}
        table = Table("Trainer", "Cores", *runs[1], "All, s", "Speed-up", "Similarity", "Analogy")
        totals = {cores: sum(seconds.values()) for cores, seconds in runs.items()}
        for cores, seconds in runs.items():
            times = (f"{x:.1f}" for x in (*seconds.values(), totals[cores]))
            table.add("w2v_input", str(cores), *times, f"{totals[1] / totals[cores]:.1f}", *scores)
        if not no_gensim:
            job = peer_trainers.SKIP_GRAM, corpus, folder, 1, 100, 5
            total = Process(peer_trainers.__name__, *job).wait().seconds
            cells = f"{total:.1f}", f"{totals[1] / total:.1f}"
            cells += (*score(load_vectors(folder), pairs).cells(),)
            table.add(peer_trainers.SKIP_GRAM, str(most), *[""] * len(runs[1]), *cells)
    goal = SHARE_OF_LINEAR * most
    return Report({"times": table}, {f"{goal:g} times one core": totals[1] >= goal * totals[most]})
