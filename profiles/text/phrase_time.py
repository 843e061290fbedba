"""Times `train` with and without `--phrases`."""

from functools import partial

from ..common.options import Corpus, Rounds
from ..common.processes import run_cli, scratch_folder
from ..common.rates import medians_in_turns
from ..common.report import Report, Table

MORE_TIME = 0.2
PLAIN, JOINED = "`train`", "`train --phrases`"


def run(corpus: Corpus, rounds: Rounds = 3) -> Report:
    with scratch_folder() as work:

        def seconds(*options: str) -> float:
            return run_cli("train", corpus, "-o", work / "out", "--overwrite", *options).seconds

        times = medians_in_turns({PLAIN: seconds, JOINED: partial(seconds, "--phrases")}, rounds)
    table = Table("Command", "Seconds", "Ratio")
    for name, each in times.items():
        table.add(name, f"{each:.1f}", f"{each / times[PLAIN]:.2f}")
    is_quick = times[JOINED] < (1 + MORE_TIME) * times[PLAIN]
    return Report({"times": table}, {f"under {MORE_TIME:.0%} more time": is_quick})
