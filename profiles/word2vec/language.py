"""Times and scores `w2v-input train` against gensim in another language, on its own test sets."""

from functools import partial

from ..common.options import Analogies, Corpus, Pairs, Seeds
from ..common.processes import scratch_folder
from ..common.report import Report
from ..common.scoring import score_on_sets
from .peer_trainers import SKIP_GRAM
from .peers import Runner, against, runs_table, sets_table

SPEEDUP, MARGIN = 12, 0.015


def run(corpus: Corpus, analogies: Analogies, pairs: Pairs, seeds: Seeds = (1,)) -> Report:
    with scratch_folder() as work:
        runner = Runner(corpus, work, partial(score_on_sets, pairs=pairs, analogies=analogies))
        cold, defaults = runner.ours(), runner.for_seeds(seeds)
        peer = runner.peer(SKIP_GRAM, seeds[0], like=cold)
    targets = against(SKIP_GRAM, peer, list(defaults.values()), SPEEDUP, MARGIN)
    runs = {SKIP_GRAM: peer} | defaults
    return Report({"runs": runs_table(runs), "sets": sets_table(runs)}, targets)
