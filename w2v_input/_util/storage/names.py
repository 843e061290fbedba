"""The names of the files that this package writes, and tests that recognise its folders."""

import re
from collections.abc import Collection

MANIFEST, VOCABULARY = "manifest.json", "vocabulary.json"
PART = "w2v_input-part.json"
SHARD = re.compile(r"(positive|negative|reverse)-[0-9]+-[0-9]+\.tfrecord")
VECTORS, MODEL, STAGED = "vectors.bin", "model.keras", "staged"
SUBWORDS = "subwords.npy"
PROFILE, CHART = "profile.json", "profile.png"
TRACE = re.compile(r"(generators|memory|shards)-(alone|stock|word2vec)")
CHECKPOINT, RUN = "checkpoint.npz", "run.json"
WORK_PREFIX, UNFINISHED, STAGING = ".partial-", ".unfinished", ".staging"


def shard_name(matrix: str, row_group: int, band: int) -> str:
    return f"{matrix}-{row_group:05d}-{band:05d}.tfrecord"


def is_result_name(name: str) -> bool:
    """Whether some result of this package has an entry of this name."""
    named = MANIFEST, VOCABULARY, PART, VECTORS, MODEL, SUBWORDS, STAGED, PROFILE, CHART
    return name in named or bool(SHARD.fullmatch(name) or TRACE.fullmatch(name))


def is_staged(names: Collection[str]) -> bool:
    """Whether these are the entries of a staged folder, even one that has lost some."""
    return {MANIFEST, VOCABULARY} <= {*names} or PART in names or any(map(SHARD.fullmatch, names))


def is_being_written(names: Collection[str]) -> bool:
    return any(name.startswith(WORK_PREFIX) or name in (UNFINISHED, STAGING) for name in names)


def own_entries(names: Collection[str]) -> set[str]:
    """Returns the entries that this package wrote, judged together since others use the names."""
    visible, is_begun = _visible(names), is_being_written(names)
    if {PROFILE, CHART} <= visible:
        return visible  # A profile's traces are folders of any name.
    own = {PART, *filter(SHARD.fullmatch, visible)} & visible
    if own or is_begun or visible == {MANIFEST, VOCABULARY}:
        own |= {MANIFEST, VOCABULARY}
    if is_begun or {VECTORS, MODEL} <= visible:
        own |= {VECTORS, MODEL, SUBWORDS, STAGED}
    return (own | {CHECKPOINT}) & visible


def is_output(names: Collection[str]) -> bool:
    """Whether a folder holds work of this package, whole or in the making, and nothing else."""
    own = own_entries(names)
    return own == _visible(names) and (bool(own) or is_being_written(names))


def _visible(names: Collection[str]) -> set[str]:
    return {name for name in names if not name.startswith(".")}
