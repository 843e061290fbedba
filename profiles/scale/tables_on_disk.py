"""Trains tables of twice the memory allowed, and compares that with training them in memory.

The limit is a Linux control group's, which counts the page cache too.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

from ..common.cgroups import limited_group
from ..common.options import Cgroup
from ..common.processes import VECTORS, checksum, run_cli, scratch_folder
from ..common.rates import evict
from ..common.report import Report, Table
from ..common.zipf_corpus import write_corpus

LIMIT, WIDTH, ROWS = 2_000_000_000, 512, 8
STEPS_AN_EPOCH = ROWS // 2


class Result(NamedTuple):
    step: float
    whole: float
    similar: float
    checksum: str


def train(staged: Path, query: str, *flags: str, launcher: Sequence[object] = ()) -> Result:
    """A step is timed in the second epoch. The one checkpoint comes after that."""
    options = "--vector-size", WIDTH, "--epochs", 2, "--checkpoint-every", "1e9", *flags
    with scratch_folder() as out:
        evict(staged.iterdir())
        cost = run_cli("train", staged, "-o", out, *options, launcher=launcher)
        evict(out.iterdir())
        similar = run_cli("similar", out, query, launcher=launcher).seconds
        step = cost.epoch_seconds / STEPS_AN_EPOCH
        return Result(step, cost.seconds, similar, checksum(out / VECTORS))


def run(
    cgroup: Cgroup,
    tokens: Annotated[int, "of the made-up corpus"] = 16_000_000,
    words: Annotated[int, "of the made-up corpus"] = 1_000_000,
    query: Annotated[str, "for `similar`; the words are base-36 numbers from 100"] = "zzz",
) -> Report:
    with scratch_folder() as folder, limited_group(cgroup, LIMIT) as members:
        corpus, staged = write_corpus(folder / "corpus", tokens, words), folder / "staged"
        run_cli("stage", corpus, "-o", staged, "--min-count", 1, "--rows", ROWS)
        in_group = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', members]
        results = {
            "in memory": train(staged, query),
            "on disk, no limit": train(staged, query, "--tables-on-disk"),
            f"on disk, in {LIMIT / 1e9:.0f} GB": train(
                staged, query, "--tables-on-disk", launcher=in_group
            ),
        }
    table = Table("Tables", "Seconds a step", "Slowdown", "All of `train`", "`similar`")
    for label, (step, whole, similar, _) in results.items():
        slowdown = step / results["in memory"].step
        table.add(label, *(f"{each:.1f}" for each in (step, slowdown, whole, similar)))
    targets = {
        "the same vectors": len({result.checksum for result in results.values()}) == 1,
        "tables of twice the limit": 2 * 4 * words * WIDTH >= 2 * LIMIT,
    }
    return Report({"runs": table}, targets)
