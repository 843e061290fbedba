"""`w2v-input stage`."""

import sys
from typing import Any

from .._shards.manifest import read_manifest, read_vocabulary
from .._shards.staging import stage
from .._text.corpus import Corpus
from .output import report


def run(corpus: Corpus, output: str, **options: Any) -> None:
    folder = stage(corpus, output, progress=sys.stderr.isatty(), **options)
    manifest = read_manifest(folder)
    vocabulary, _ = read_vocabulary(folder, manifest)
    rows, columns = manifest.positive.shape
    size = sum(shard.size for shard in (*manifest.positive.shards, *manifest.negative.shards))
    report(
        f"staged {vocabulary.counts.sum():,} tokens of {len(vocabulary):,} words "
        f"as {rows:,} x {columns:,} pairs, in {size / 1e6:,.1f} MB"
    )
