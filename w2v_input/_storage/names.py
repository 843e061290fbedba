"""The names in the folders that this package writes."""

import re
from collections.abc import Collection

MANIFEST, VOCABULARY = "manifest.json", "vocabulary.json"
SHARD = re.compile(r"(positive|negative)-[0-9]+-[0-9]+\.tfrecord")
VECTORS, MODEL, STAGED = "vectors.bin", "model.keras", "staged"
PROFILE, CHART = "profile.json", "profile.png"
CHECKPOINT = "checkpoint.npz"
WORK_PREFIX, UNFINISHED = ".partial-", ".unfinished"


def shard_name(matrix: str, row_group: int, band: int) -> str:
    return f"{matrix}-{row_group:05d}-{band:05d}.tfrecord"


def is_staged(names: Collection[str]) -> bool:
    """Whether these are the entries of a staged folder, even one that has lost some."""
    return {MANIFEST, VOCABULARY} <= {*names} or any(map(SHARD.fullmatch, names))


def is_being_written(names: Collection[str]) -> bool:
    return any(name.startswith(WORK_PREFIX) or name == UNFINISHED for name in names)


def is_output(names: Collection[str]) -> bool:
    """Whether these are the entries of any folder of this package, whole or in the making."""
    visible = {name for name in names if not name.startswith(".")}
    if is_being_written(names) and visible <= {VECTORS, STAGED, MANIFEST, VOCABULARY}:
        return True
    results = [{VECTORS, MODEL}, {PROFILE, CHART}]
    return is_staged(names) or visible == {CHECKPOINT} or any(each <= visible for each in results)
