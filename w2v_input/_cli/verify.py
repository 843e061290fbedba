"""`w2v-input verify`."""

import sys

from .._shards.contents import file_problems, read_vocabulary
from .._shards.manifest import VERSION, Matrix, read_manifest
from .._util.errors import InputError
from .._util.storage.names import SHARD
from .._util.storage.paths import entries, folder_name


def run(path: str) -> None:
    folder = folder_name(path)
    manifest = read_manifest(folder)
    problems = file_problems(folder, manifest.shards, progress=sys.stderr.isatty())
    try:
        vocabulary, _ = read_vocabulary(folder, manifest)
    except InputError as error:
        problems.append(str(error))
    if problems:
        for problem in problems[1:]:
            print(problem, file=sys.stderr)
        raise InputError(problems[0] + f", and the {len(problems) - 1} above" * (len(problems) > 1))

    listed = {shard.name for shard in manifest.shards}
    tokens = f", from {vocabulary.counts.sum():,} tokens" * manifest.is_text
    facts = {
        "format": f"version {VERSION}",
        "words": f"{manifest.vocab_size:,}{tokens}",
        "context ids": manifest.context_size and f"{manifest.context_size:,}",
        "positive": _describe(manifest.positive),
        "negative": _describe(manifest.negative),
        "settings": ", ".join(f"{name}={value}" for name, value in manifest.settings.items()),
        "not listed": ", ".join(sorted({*filter(SHARD.fullmatch, entries(folder))} - listed)),
    }
    for label, fact in facts.items():
        if fact:
            print(f"{label:<12}{fact}")
    print(f"all {len(listed) + 2:,} files match their checksums")


def _describe(matrix: Matrix) -> str:
    (rows, columns), count = matrix.shape, len(matrix.shards)
    size = sum(shard.size for shard in matrix.shards)
    shards = f"{count:,} shard{'s' * (count > 1)}"
    return f"{rows:,} x {columns:,} {matrix.dtype}, {size / 1e6:,.1f} MB in {shards}"
