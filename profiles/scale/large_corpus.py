"""Stages a corpus of the usual size and one ten times as large, under one limit on memory."""

from pathlib import Path
from typing import Annotated, NamedTuple

from ..common.processes import Cost, folder_bytes, run_cli, scratch_folder
from ..common.report import Report, Table
from ..common.zipf_corpus import write_corpus

LIMIT, LIMIT_BYTES = "2G", 2_000_000_000


class Run(NamedTuple):
    cost: Cost
    text_bytes: int
    shard_bytes: int
    manifest: bytes  # It has the shards' checksums.


def stage(corpus: Path, limit: str | None) -> Run:
    with scratch_folder() as folder:
        options = ["--memory", limit] if limit else []
        cost = run_cli("stage", corpus, "--min-count", 1, "-o", folder, *options)
        manifest = (folder / "manifest.json").read_bytes()
        return Run(cost, corpus.stat().st_size, folder_bytes(folder), manifest)


def run(
    tokens: Annotated[int, "of the smaller corpus"] = 16_000_000,
    words: Annotated[int, "of the smaller corpus"] = 100_000,
) -> Report:
    table = Table("Tokens", "Words", "`--memory`", "Seconds", "Peak GB", "Text GB", "Shards GB")
    runs = []
    with scratch_folder() as folder:
        corpus = write_corpus(folder / "corpus", min(tokens, 1_000_000), min(words, 1000))
        stage(corpus, LIMIT)  # Compiles the kernels.
        for times, limits in ((1, (LIMIT,)), (10, (LIMIT, None))):
            write_corpus(corpus, times * tokens, times * words)
            for limit in limits:
                runs.append(stage(corpus, limit))
                cost, text, shards, _ = runs[-1]
                counts = f"{times * tokens:,}", f"{times * words:,}", limit or "none"
                gigabytes = (f"{size / 1e9:.2f}" for size in (cost.peak_bytes, text, shards))
                table.add(*counts, f"{cost.seconds:.1f}", *gigabytes)
    usual, large, unlimited = runs
    slower = large.cost.seconds / usual.cost.seconds
    larger = (large.text_bytes + large.shard_bytes) / (usual.text_bytes + usual.shard_bytes)
    targets = {
        "within the limit": max(usual.cost.peak_bytes, large.cost.peak_bytes) <= LIMIT_BYTES,
        f"time ({slower:.1f}x) grows no faster than the bytes ({larger:.1f}x)": slower <= larger,
        "the same bytes as with no limit": large.manifest == unlimited.manifest,
    }
    return Report({"runs": table}, targets)
