"""`w2v-input stage`."""

import sys
from collections.abc import Sequence
from typing import Any

from .._shards.contents import read_vocabulary
from .._shards.manifest import read_manifest
from .._staging.stage import stage
from .output import report


def run(corpus: Sequence[str], output: str, **options: Any) -> None:
    folder = stage(corpus, output, progress=sys.stderr.isatty(), **options)
    if "part" in options:
        report("staged part {}/{}; join all parts with seal".format(*options["part"]))
    else:
        report_staged(folder)


def report_staged(folder: str) -> None:
    manifest = read_manifest(folder)
    vocabulary, _ = read_vocabulary(folder, manifest)
    rows, columns = manifest.positive.shape
    size = sum(shard.size for shard in manifest.shards)
    report(
        f"staged {vocabulary.counts.sum():,} tokens of {len(vocabulary):,} words "
        f"as {rows:,} x {columns:,} pairs, in {size / 1e6:,.1f} MB"
    )
