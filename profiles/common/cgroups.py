"""A limit on memory that counts the page cache too: a Linux control group's."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# By version of control groups: the limit and the swap's limit.
FILES = {
    2: ("memory.max", "memory.swap.max"),
    1: ("memory.limit_in_bytes", "memory.swappiness"),
}


@contextmanager
def limited_group(parent: Path, size: int) -> Iterator[Path]:
    """Yields the file to join the group by."""
    group = parent / f"w2v_input-{os.getpid()}"
    group.mkdir()
    try:
        limit, swap = FILES[2 if (group / FILES[2][0]).exists() else 1]
        (group / limit).write_text(str(size))
        (group / swap).write_text("0")
        yield group / "cgroup.procs"
    finally:
        group.rmdir()
