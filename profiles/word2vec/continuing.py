"""Compares continuing training on new text with training afresh on all of it."""

from collections.abc import Iterator, Sequence
from typing import Annotated

from ..common.options import Corpus, Pairs
from ..common.processes import run_cli, scratch_folder
from ..common.report import Report, Table
from ..common.scoring import Scores, load_vectors, score

MARGIN = 0.02


def take(lines: Iterator[str], tokens: int) -> str:
    taken = []
    while tokens > 0 and (line := next(lines, "")):
        taken.append(line)
        tokens -= len(line.split())
    return "".join(taken)


def run(
    corpus: Corpus,
    pairs: Pairs = (),
    first: Annotated[int, "the tokens of the first model"] = 4_000_000,
    later: Annotated[Sequence[int], "the tokens to continue with"] = (250_000, 4_000_000),
) -> Report:
    table, targets = Table("Trained on", "Words", "Seconds", "Similarity", "Analogy"), {}
    with corpus.open() as lines:
        start, rest = take(lines, first), take(lines, max(later)).splitlines(keepends=True)
    with scratch_folder() as folder:

        def train(label: str, text: str, output: str, *options: object) -> Scores:
            (file := folder / "corpus.txt").write_text(text)
            seconds = run_cli("train", file, "-o", folder / output, "--overwrite", *options).seconds
            scores = score(vectors := load_vectors(folder / output), pairs)
            table.add(label, f"{len(vectors):,}", f"{seconds:.0f}", *scores.cells())
            return scores

        before = train(f"The first {first / 1e6:g}M tokens", start, "first")
        for tokens in later:
            new, size = take(iter(rest), tokens), f"{tokens / 1e6:g}M"
            after = train(f"Then the next {size}", new, "out", "--start-from", folder / "first")
            train("Both at once, afresh", start + new, "out")
            target = f"continuing training with {size} tokens loses at most {MARGIN}"
            targets[target] = after.least_lead(before) >= -MARGIN
    return Report({"scores": table}, targets)
